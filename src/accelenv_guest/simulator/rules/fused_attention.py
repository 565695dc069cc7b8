"""Which of CUDA's fused attention kernels a call could use on the named card.

The conditions are those of ATen's native/transformers/cuda/sdp_utils.cpp. Where they depend on the version of cuDNN,
or changed in a release of torch that isn't known, the call is allowed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from accelenv_guest.hooks import replace, returning
from accelenv_guest.simulator import mode
from accelenv_guest.simulator.calls import Arguments, Handler, Keywords
from accelenv_guest.simulator.card import CAPABILITY, CARD, TORCH, Version, dotted
from accelenv_guest.simulator.faults import refuse
from accelenv_guest.simulator.machine import CPU, KIND, thread
from accelenv_guest.simulator.memory import counting
from accelenv_guest.simulator.memory.ledger import DeviceTag
from accelenv_guest.simulator.rules.attention import place_of_attention
from accelenv_guest.simulator.rules.operators import last_steps, steps_since
from accelenv_guest.simulator.tags import MIXED, mark, place_of

_HALVES = (torch.float16, torch.bfloat16)
# Newer releases also take inputs without a batch, and more ways of sharing heads.
_IS_LENIENT = TORCH > (2, 10)


class _Attention(NamedTuple):
    """A call of `scaled_dot_product_attention`, with its arguments in their order."""

    query: Any
    key: Any
    value: Any
    attn_mask: Any = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    @property
    def inputs(self) -> tuple[Any, ...]:
        return self.query, self.key, self.value

    @property
    def is_dense(self) -> bool:
        return not any(each.is_nested for each in self.inputs)


def _against_all(call: _Attention, groups_heads: bool) -> Iterator[str]:
    if {each.ndim for each in call.inputs} not in ([{3}, {4}] if _IS_LENIENT else [{4}]):
        yield "All fused kernels requires query, key and value to be 4 dimensional."
    elif call.is_dense:
        if call.query.ndim == 4 and len({each.size(0) for each in call.inputs}) > 1:
            yield "For dense inputs, both fused kernels require query, key and value to have the same batch_size."
        is_grouped = call.enable_gqa and (groups_heads or _IS_LENIENT)
        is_shared = _IS_LENIENT and call.key.size(-3) == call.value.size(-3) == 1
        if len({each.size(-3) for each in call.inputs}) > 1 and not (is_grouped or is_shared):
            yield "For dense input, both fused kernels require query, key and value to have the same num_heads."
        if call.query.size(-1) > 1 and any(each.stride(-1) != 1 for each in call.inputs):
            yield "All fused kernels require the last dimension of the input to have stride 1."


def _against_flash(call: _Attention, capability: Version) -> Iterator[str]:
    if capability < (8, 0):
        yield (
            f"Flash attention only supports gpu architectures in the range [sm80, {_newest_architecture()}]. "
            f"Attempting to run on a sm {dotted(capability)} gpu."
        )
    yield from _against_all(call, groups_heads=True)
    # A subclass, such as torch's CausalBias, turns itself into something else first.
    if call.attn_mask is not None and type(call.attn_mask) in (torch.Tensor, torch.nn.Parameter):
        yield "Flash Attention does not support non-null attn_mask."
    head_size = call.query.size(-1)
    if head_size > 256 or any(each.size(-1) != head_size for each in call.inputs):
        yield "Flash attention requires q,k,v to have the same last dimension and to be less than or equal to 256."
    is_training = torch.is_grad_enabled() and any(each.requires_grad for each in call.inputs)
    has_little_shared_memory = (8, 6) <= capability <= (8, 9) or capability[0] == 12
    if is_training and has_little_shared_memory and head_size > 192 and (head_size <= 224 or call.dropout_p > 0):
        yield (
            "Flash attention currently doesn't support training with head_dim ∈ (192, 224] or (head_dim ∈ (224, 256] "
            "and dropout > 0.0) on gpu architectures in the range[sm86, sm89]."
        )
    if call.is_causal and call.is_dense and call.query.size(-2) != call.key.size(-2):
        yield "Flash attention does not support the is_causal flag when seqlen_q != seqlen_k."
    if call.query.dtype not in _HALVES and not (capability[0] == 9 and call.query.dtype is torch.float8_e4m3fn):
        yield _wrong_dtype("Half, BFloat16", call)


def _against_efficient(call: _Attention, capability: Version) -> Iterator[str]:
    yield from _against_all(call, groups_heads=False)
    dtype = call.query.dtype
    if dtype not in (torch.float16, torch.float32) and not (dtype is torch.bfloat16 and capability >= (8, 0)):
        yield _wrong_dtype("Half, Float, BFloat16" if capability >= (8, 0) else "Half, Float", call)
    alignment = 8 if dtype in _HALVES and capability >= (7, 0) else 4 if capability >= (8, 0) else 1
    if any(each.size(-1) % alignment for each in call.inputs):
        yield f"Mem efficient attention requires last dimension of inputs to be divisible by {alignment}."


def _against_cudnn(call: _Attention, capability: Version) -> Iterator[str]:
    if capability < (8, 0):
        yield (
            f"cuDNN MHA only supports gpu architectures in the range [sm80, {_newest_architecture()}]. "
            f"Attempting to run on a sm {dotted(capability)} gpu."
        )
    yield from _against_all(call, groups_heads=True)
    if call.query.dtype not in _HALVES:
        yield _wrong_dtype("Half, BFloat16", call)
    limit = 256 if capability[0] in (9, 10) else 128
    if any(each.size(-1) > limit for each in call.inputs):
        yield f"head_dim should be no more than {limit}"
    if any(each.size(-1) % 8 for each in call.inputs):
        yield "head_dim should be a multiple of 8"


def _newest_architecture() -> str:
    return "sm121" if TORCH >= (2, 7) else "sm90"


def _wrong_dtype(allowed: str, call: _Attention) -> str:
    return f"Expected query, key and value to all be of dtype: {{{allowed}}}. Got Query dtype: {call.query.dtype}."


class _FusedKernel(NamedTuple):
    title: str
    is_enabled: Callable[[], bool]
    objections: Callable[[_Attention, Version], Iterator[str]]

    def obstacle(self, call: _Attention) -> str | None:
        if not self.is_enabled():
            return f"{self.title} has been runtime disabled."
        return next(self.objections(call, CAPABILITY), None)

    def can_use(self, params: Any, debug: bool = False) -> bool:
        # With the mode off, torch's own code is asking, and it would go on to call a kernel that only a GPU has.
        if not mode.is_active():
            return False
        call = _Attention(params.query, params.key, params.value, params.attn_mask, params.dropout, params.is_causal)
        with mode.suspended():
            obstacle = self.obstacle(call._replace(enable_gqa=getattr(params, "enable_gqa", False)))
            if any(place_of(each) is CPU for each in call.inputs):
                obstacle = "All tensors need to be on cuda device."
            elif len({each.dtype for each in call.inputs}) > 1:
                obstacle = "Expected query, key and value to all be of the same dtype."
        if obstacle and debug:
            print(f"Warning: {obstacle}", file=sys.stderr)  # torch prints it from C++, past Python's warnings
        return obstacle is None


_FLASH = _FusedKernel("Flash attention", torch.backends.cuda.flash_sdp_enabled, _against_flash)
_EFFICIENT = _FusedKernel("Memory Efficient attention", torch._C._get_mem_efficient_sdp_enabled, _against_efficient)
_CUDNN = _FusedKernel("cuDNN attention", torch._C._get_cudnn_sdp_enabled, _against_cudnn)


def _require_a_kernel(call: _Attention) -> None:
    # Leave malformed calls to torch's own checks. An empty one runs no kernel.
    if len({each.dtype for each in call.inputs}) > 1 or any(each.ndim < 2 or not each.numel() for each in call.inputs):
        return
    obstacles = [(each, each.obstacle(call)) for each in (_FLASH, _EFFICIENT, _CUDNN) if each.is_enabled()]
    if any(obstacle is None for _, obstacle in obstacles):
        return
    reasons = "".join(f"{kernel.title} is ruled out: {str(obstacle).rstrip('.')}. " for kernel, obstacle in obstacles)
    problem = (
        "No available kernel. Aborting execution."
        if obstacles
        else "No viable backend for scaled_dot_product_attention was found. This is likely due to turning off both "
        "the math kernel and the fused kernels."
    )
    fix = f"The card is the {CARD}. {reasons}Allow `SDPBackend.MATH` too, or leave the choice of kernel to torch."
    refuse("no-attention-kernel", RuntimeError(problem), fix=fix)


def _checking(handler: Handler) -> Handler:
    def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
        # The math kernel takes everything, and torch falls back to it in silence.
        if not torch._C._get_math_sdp_enabled() and place_of_attention(args, kwargs) not in (CPU, MIXED, None):
            try:
                call = _Attention(*args, **kwargs)
            except TypeError:  # an argument of a later torch, whose effect on the choice is unknown
                return handler(func, args, kwargs)
            _require_a_kernel(call)
        return handler(func, args, kwargs)

    return handle


def _counting(handler: Handler) -> Handler:
    """Count the memory of the kernel that the GPU would choose, which is often not the CPU's choice."""

    def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
        try:
            call = _Attention(*args, **kwargs)
        except TypeError:
            return handler(func, args, kwargs)
        is_plain = all(isinstance(each, torch.Tensor) and each.ndim > 1 for each in call.inputs) and call.is_dense
        if not is_plain or place_of_attention(args, kwargs) in (CPU, MIXED, None):
            return handler(func, args, kwargs)
        # Before Hopper, torch tries cuDNN only after the math kernel, unless the program changes that order.
        may_use_cudnn = _CUDNN.obstacle(call) is None
        uses_cudnn = may_use_cudnn and (CAPABILITY >= (9, 0) or not torch._C._get_math_sdp_enabled())
        if uses_cudnn or any(kernel.obstacle(call) is None for kernel in (_FLASH, _EFFICIENT)):
            with counting.fused(counting.ONE_KERNEL):
                return handler(func, args, kwargs)
        earlier, has_flash = last_steps((args, kwargs)), _FLASH.is_enabled()
        torch._C._set_sdp_use_flash(False)  # the CPU's own fused kernel takes more than the GPU's do
        try:
            result = handler(func, args, kwargs)
        finally:
            torch._C._set_sdp_use_flash(has_flash)
        if type(result) is torch.Tensor and not (thread.uncounted or may_use_cudnn):
            _count_scores(call, result, earlier)
        return result

    return handle


def _count_scores(call: _Attention, result: Any, earlier: set[Any]) -> None:
    """The math kernel holds a score for each query and key, and keeps their softmax for the backward pass."""
    place = place_of(result)
    if not thread.saving_hooks:  # under checkpointing, reading a saved tensor would compute it again
        for node in steps_since(earlier, result):
            if "Softmax" in node.name():
                mark(node._saved_result, place)
                return
    DeviceTag(place, result.shape[:-1].numel() * call.key.size(-2) * result.element_size())


def install() -> None:
    """This must come before autocast's, so that the rules see the dtypes that autocast has chosen."""
    if KIND == "cuda":
        mode.wrap_handlers("scaled_dot_product_attention", _counting)
    if CARD is None:
        return
    mode.wrap_handlers("scaled_dot_product_attention", _checking)
    replace(
        torch._C,
        _is_flash_attention_available=returning(True),  # this describes the build, whatever the card
        _can_use_flash_attention=_FLASH.can_use,
        _can_use_mem_efficient_attention=_EFFICIENT.can_use,
        _can_use_cudnn_attention=_CUDNN.can_use,
    )
