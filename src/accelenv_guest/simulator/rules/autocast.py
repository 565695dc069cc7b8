"""Autocast. torch's own switches work, but it never casts a CPU tensor for a GPU, so the casts are made here.

The lists come from ATen/autocast_mode.h. They also name the composite and Python operators that call those operators.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import torch

from accelenv_guest.hooks import around
from accelenv_guest.simulator.calls import Arguments, Handler, Keywords
from accelenv_guest.simulator.faults import refuse
from accelenv_guest.simulator.machine import CPU, KIND
from accelenv_guest.simulator.memory.ledger import UNCOUNTED
from accelenv_guest.simulator.mode import wrap_handlers
from accelenv_guest.simulator.tags import mark, place_of, tensors_in

_LOWER = """_convolution convolution conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    prelu addmm addmv addr matmul __matmul__ linalg_matmul einsum mm mv linalg_vecdot linear addbmm baddbmm bmm
    chain_matmul linalg_multi_dot lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell scaled_dot_product_attention"""
_THROUGH_CUDNN = "lstm gru rnn_tanh rnn_relu"
_FLOAT32 = """acos arccos asin arcsin cosh erfinv special_erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh
    tan pow square softplus layer_norm native_layer_norm group_norm frobenius_norm nuclear_norm cosine_similarity
    poisson_nll_loss cosine_embedding_loss nll_loss nll_loss2d nll_loss_nd hinge_embedding_loss
    kl_div l1_loss smooth_l1_loss huber_loss mse_loss margin_ranking_loss multilabel_margin_loss soft_margin_loss
    triplet_margin_loss multi_margin_loss binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp
    pairwise_distance upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d _upsample_bilinear2d_aa
    upsample_trilinear3d upsample_bicubic2d _upsample_bicubic2d_aa"""
_FLOAT32_UNLESS_TOLD = """prod softmax log_softmax special_softmax special_log_softmax cumprod cumsum sum norm
    linalg_norm linalg_vector_norm linalg_matrix_norm trace trapezoid trapz cumulative_trapezoid mvlgamma"""
_END_IN_A_PRODUCT = "cov corrcoef linalg_pinv pinverse"
_WIDEST = "addcdiv addcmul atan2 arctan2 bilinear cross dot vdot grid_sampler index_put tensordot inner scatter_add"

Policy = Callable[[Arguments, Keywords], Any]  # gives the dtype to cast to, or None

# For a weight's id: the weight, its state, and its cast. They are kept until the outermost region of autocast ends.
_weights_cast: dict[int, tuple[weakref.ref[Any], tuple[Any, ...], Any]] = {}


def _is_eligible(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() and tensor.dtype != torch.float64 and place_of(tensor) is not CPU)


def _cast_of_weight(weight: Any, dtype: Any) -> Any:
    """Cast a weight once in a region, as torch does. Unlike torch's, the copy is never reused when it is stale."""
    state = dtype, weight._version, torch.is_grad_enabled(), place_of(weight)
    kept = _weights_cast.pop(id(weight), None)
    if kept is None or kept[0]() is not weight or kept[1] != state:
        kept = None  # frees the stale copy before the next is counted
        kept = weakref.ref(weight), state, mark(weight.to(dtype), place_of(weight))
    _weights_cast[id(weight)] = kept
    return kept[2]


def _is_cacheable(tensor: Any) -> bool:
    is_weight = tensor.requires_grad and tensor.is_leaf and tensor.dtype is torch.float32 and not tensor._is_view()
    is_caching = torch.is_autocast_cache_enabled() and not torch.is_inference_mode_enabled()
    return bool(is_weight and is_caching and not tensor.is_inference())


def cast(value: Any, dtype: Any) -> Any:
    """Cast those tensors in `value` that autocast would."""
    if isinstance(value, torch.Tensor):
        if not _is_eligible(value):
            return value
        if dtype is not value.dtype and _is_cacheable(value):
            return _cast_of_weight(value, dtype)
        return mark(value.to(dtype), place_of(value))
    return type(value)(cast(each, dtype) for each in value) if type(value) in (list, tuple) else value


def _lower(args: Arguments, kwargs: Keywords) -> Any:
    return torch.get_autocast_dtype(KIND)


def _float32_unless_told(args: Arguments, kwargs: Keywords) -> Any:
    return None if any(isinstance(each, torch.dtype) for each in (*args, *kwargs.values())) else torch.float32


def _widest(args: Arguments, kwargs: Keywords) -> Any:
    dtypes = {each.dtype for each in tensors_in((args, kwargs)) if _is_eligible(each)}
    return torch.float32 if len(dtypes) > 1 else None


def _banned(args: Arguments, kwargs: Keywords) -> Any:
    problem = "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast."
    refuse("unsafe-autocast", RuntimeError(problem), fix="Drop the sigmoid, and use `BCEWithLogitsLoss`.")
    return torch.float32


def _casting(policy: Policy, copies: bool = True) -> Callable[[Handler], Handler]:
    """Without `copies`, a GPU's kernel widens its input as it reads it, so the cast takes no memory."""
    accounting = contextlib.nullcontext() if copies else UNCOUNTED
    is_enabled = torch.is_autocast_enabled
    has_autocast = torch.amp.is_autocast_available(KIND)  # mps has none before torch 2.5

    def wrap(handler: Handler) -> Handler:
        def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
            on_device, on_cpu = has_autocast and is_enabled(KIND), is_enabled("cpu")
            if not (on_device or on_cpu) or all(place_of(each) is CPU for each in tensors_in((args, kwargs))):
                return handler(func, args, kwargs)
            if on_device and kwargs.get("out") is None and (dtype := policy(args, kwargs)):
                with accounting:
                    args, kwargs = cast(args, dtype), {name: cast(value, dtype) for name, value in kwargs.items()}
            # On a real device, the CPU's autocast would not touch these tensors.
            torch.set_autocast_enabled("cpu", False)
            try:
                return handler(func, args, kwargs)
            finally:
                torch.set_autocast_enabled("cpu", on_cpu)

        return handle

    return wrap


def _with_result_lowered(handler: Handler) -> Handler:
    """For composites that work in their input's dtype until a last matrix product, which autocast lowers."""

    def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
        result = handler(func, args, kwargs)
        if torch.is_autocast_enabled(KIND) and kwargs.get("out") is None:
            return cast(result, _lower(args, kwargs))
        return result

    return handle


def _lower_if_multiplied(args: Arguments, kwargs: Keywords) -> Any:
    power = args[1] if len(args) > 1 else kwargs.get("n", 0)
    return _lower(args, kwargs) if power > 1 else None


def install() -> None:
    wrap_handlers(_LOWER, _casting(_lower))
    wrap_handlers(_FLOAT32, _casting(lambda args, kwargs: torch.float32))
    wrap_handlers(_FLOAT32_UNLESS_TOLD, _casting(_float32_unless_told, copies=False))
    wrap_handlers("cross_entropy_loss", _casting(lambda args, kwargs: torch.float32, copies=False))
    wrap_handlers(_WIDEST, _casting(_widest))
    wrap_handlers(_THROUGH_CUDNN, _casting(lambda args, kwargs: torch.float16) if KIND == "cuda" else _casting(_widest))
    if KIND == "cuda":
        wrap_handlers(_END_IN_A_PRODUCT, _with_result_lowered)
        wrap_handlers("matrix_power linalg_matrix_power", _casting(_lower_if_multiplied))
    if KIND != "mps":
        wrap_handlers("binary_cross_entropy", _casting(_banned))

    @around(torch, "clear_autocast_cache")
    def _(clear: Any) -> None:
        _weights_cast.clear()
        clear()
