"""Traces what each ATen operator allocates: temporaries and gradients never reach Python, where tags are given.

The dispatch mode is on only while a call on the device, a backward pass or compiled code runs.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from accelenv_guest.simulator.machine import CPU, Place, thread
from accelenv_guest.simulator.memory import trace, workspaces
from accelenv_guest.simulator.memory.trace import Allocation
from accelenv_guest.simulator.rules.operators import Watcher

# How the GPU runs the operators that the CPU runs one by one.
COMPILED, ONE_KERNEL, DROPOUT = "compiled", "one kernel", "dropout"
# A value that needs a little more than its own size to be recomputed, such as a norm's statistics, isn't stored.
_RECOMPUTED_UP_TO = 1.25
_IMPLICIT = torch._C.DispatchKey.CompositeImplicitAutograd
_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_storage = torch._C.TensorBase.untyped_storage
_next_node = torch._C._autograd._get_sequence_nr
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_MOST_FUSED_SPANS = 20_000
# The autograd nodes that fused code has made, whose backward is fused too: the first, the one after the last, and how.
_fused_spans: list[tuple[int, int, str]] = []


def _storages(values: Any, found: list[Any]) -> list[Any]:
    for value in values:
        if type(value) in _PLAIN:
            if value.is_cpu and value.layout is torch.strided:
                with contextlib.suppress(RuntimeError):
                    found.append(_storage(value))
        elif type(value) in (list, tuple):
            _storages(value, found)
    return found


@functools.cache
def _facts_of(operator: Any) -> tuple[bool, bool, workspaces.Kernel | None]:
    """Whether it allocates nothing, whether it is made of other operators, and the library's kernel behind it."""
    if not isinstance(operator, torch._ops.OpOverload) or operator.namespace in ("prim", "profiler"):
        return True, False, None
    name = operator.name()
    is_composite = operator.namespace == "aten" and torch._C._dispatch_has_kernel(name) and _has_kernel(name, _IMPLICIT)
    is_composite = is_composite and not _has_kernel(name, "CPU")
    return operator.is_view and not is_composite, is_composite, workspaces.kernel_of(operator)


class _Counter(Watcher):
    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and any(each.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for each in types):
            return NotImplemented  # a wrapper such as DTensor comes back with the tensors inside it
        kwargs = kwargs or {}
        is_free, is_composite, kernel = _facts_of(operator)
        with torch._C.DisableTorchFunction():
            # Autograd usually takes composites apart, but not under inference_mode.
            if is_composite and not any(getattr(each, "is_nested", False) for each in args):
                _push(self)
                try:
                    return operator._op_dk(_IMPLICIT, *args, **kwargs)
                finally:
                    _pop(None)
            result = operator(*args, **kwargs)
            if not is_free:
                _count(operator, kernel, args, result)
        return result


_COUNTER = _Counter()
_push, _pop = torch._C._push_on_torch_dispatch_stack, torch._C._pop_torch_dispatch_stack


def _count(operator: Any, kernel: workspaces.Kernel | None, args: Any, result: Any) -> None:
    operands = _storages(args, [])
    read = [each._allocation for each in operands if each._allocation is not None]
    place = read[0].place if read else _place_without_allocations(operands)
    if place is None or place is CPU:
        return
    fusion = thread.fusion or _fusion_of_backward()
    stays_apart = not workspaces.is_compiled_away(kernel) if fusion is COMPILED else workspaces.is_attention(kernel)
    if fusion is DROPOUT or stays_apart:
        fusion = None
    if fusion is None:
        for allocation in read:
            if allocation.sources is not None:
                allocation.make_real()
    for storage in _storages((result,), []):
        tag, known = storage._simulated, storage._allocation
        if tag is not None and tag.place is CPU:
            continue
        if known is not None:
            if known.nbytes != storage.nbytes():
                trace.notice(storage, known.place)
        elif thread.fusion is DROPOUT and operator is torch.ops.aten.empty_like.default:
            storage._allocation = Allocation(place, storage.nbytes(), result.numel())  # CUDA's mask has bytes
        else:
            sources = _sources(read, storage.nbytes(), fusion) if fusion else None
            storage._allocation = Allocation(place, storage.nbytes(), sources=sources)
    if kernel is not None and fusion is None:
        kernel(place, args, result)


def _place_without_allocations(operands: list[Any]) -> Place:
    if thread.counted_place is not None:
        return thread.counted_place
    if not operands:
        return thread.backward_place
    return next((tag.place for each in operands if (tag := each._simulated) and tag.place is not CPU), None)


def _sources(read: list[Allocation], nbytes: int, fusion: str) -> list[Allocation] | None:
    """What a fused result is computed from, or None if a compiler would rather store it."""
    sources = {source for each in read for source in ([each] if each.sources is None else each.sources)}
    if fusion is COMPILED and sum(each.size for each in sources if each.role is None) > nbytes * _RECOMPUTED_UP_TO:
        return None
    return list(sources)


def _fusion_of_backward() -> str | None:
    # With gradients enabled, this is a checkpoint's forward pass, run again.
    if not _fused_spans or torch.is_grad_enabled() or (node := torch._C._current_autograd_node()) is None:
        return None
    number = node._sequence_nr()
    index = bisect.bisect_left(_fused_spans, (number + 1,)) - 1
    return _fused_spans[index][2] if index >= 0 and number < _fused_spans[index][1] else None


@contextlib.contextmanager
def fused(how: str) -> Iterator[None]:
    """Say how the GPU runs the operators of this block, and those of its backward pass."""
    outer, first = thread.fusion, _next_node()
    thread.fusion = how
    if outer is COMPILED:
        _note_span(thread.fused_since, first, outer)
    thread.fused_since = first
    try:
        yield
    finally:
        _note_span(thread.fused_since, _next_node(), how)
        thread.fusion, thread.fused_since = outer, _next_node()


def _note_span(first: int, end: int, how: str) -> None:
    if first < end and how is not DROPOUT:
        bisect.insort(_fused_spans, (first, end, how))
        if len(_fused_spans) > _MOST_FUSED_SPANS:
            del _fused_spans[: _MOST_FUSED_SPANS // 2]


def counted(place: Place, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `function`, and trace its operators. `place` is where they all run, or None to judge by their operands."""
    # A checkpoint is traced even in a pause: under a dispatch mode an operator can save other tensors, and they must
    # match those of the recomputation.
    if not (trace.state.is_on or thread.saving_hooks):
        return function(*args, **kwargs)
    outer, is_outermost = thread.counted_place, not thread.is_counting
    thread.counted_place, thread.is_counting = place, True
    if is_outermost:
        _push(_COUNTER)
    try:
        return function(*args, **kwargs)
    finally:
        if is_outermost:
            _pop(None)
        thread.counted_place, thread.is_counting = outer, not is_outermost


def counted_backward(run: Any, places: list[Place], roots: Any, given: Any, *args: Any, **kwargs: Any) -> Any:
    """Run autograd's engine. Each gradient is where the one before it is, so those that it starts from need a place."""
    with torch._C.DisableTorchFunction():
        for place, gradient in zip(places, given, strict=False):
            if place is not None and place is not CPU:
                for storage in _storages((gradient,), []):
                    trace.notice(storage, place)
    return counted(None, run, (roots, given, *args), kwargs)
