"""Watches the ATen operators behind one call, because that is the level at which torch checks devices.

Watching makes a call ten times slower. So it is used only when the operands are in different places, and for the first
call of a kind that the device might refuse.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _get_current_dispatch_mode

from accelenv_guest.hooks import around
from accelenv_guest.simulator.machine import CPU, process
from accelenv_guest.simulator.rules import declarations, mismatches, support
from accelenv_guest.simulator.rules.mismatches import Operand
from accelenv_guest.simulator.tags import mark, place_of, storage_of, tag_of, tensors_in

_IMPLICIT = torch._C.DispatchKey.CompositeImplicitAutograd
_EXPLICIT = torch._C.DispatchKey.CompositeExplicitAutograd


class Watcher(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # to skip Dynamo, torch would import it, which takes seconds


class _Forward(Watcher):
    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(operator, torch._ops.OpOverload):
            return operator(*args, **kwargs)
        operands = _operands(operator, args, kwargs)
        found = {operand.place for operand in operands}
        if operands and not types and (key := _defining_key(operator, mixed=len(found) > 1)) is not None:
            with self:
                return operator._op_dk(key, *args, **kwargs)
        place = mismatches.judge(operator, operands) if len(found) > 1 else next(iter(found), None)
        on_device = place is not None and place is not CPU
        if on_device:
            support.check(operator, args, kwargs)
        result = operator(*args, **kwargs)
        if on_device:
            support.check_float64(operator, [operand.tensor for operand in operands if operand.place is place], result)
        if place is not None:
            mark([each for each in tensors_in(result) if not each.is_meta], place)
        return result


def _operands(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Operand]:
    """List the operator's tagged tensors.

    An untagged one was created inside the call, and on a real device it would be wherever it is needed.
    """
    declared = operator._schema.arguments
    given = [
        *zip(declared, args, strict=False),
        *((each, kwargs[each.name]) for each in declared if each.name in kwargs),
    ]
    return [
        Operand(argument, tensor, tag.place)
        for argument, value in given
        for tensor in tensors_in(value)
        if (tag := tag_of(tensor)) is not None and not tensor.is_meta
    ]


def _defining_key(operator: Any, mixed: bool) -> Any:
    """If the operator is only a composite of others, return the dispatch key that runs it as those others."""
    if operator.namespace != "aten" or (mixed and mismatches.has_own_rule(operator)):
        return None
    declaration = declarations.of(operator)
    # A foreach kernel falls back to a plain loop when its operands are on different devices.
    if declaration and "CUDA" in declaration.kernels and not operator.name().startswith("aten::_foreach"):
        return None
    keys = (_IMPLICIT, _EXPLICIT) if mixed else (_IMPLICIT,)
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return next((key for key in keys if declaration and has_kernel(operator.name(), key)), None)


def watch(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    inputs = [(tensor, place_of(tensor)) for tensor in tensors_in((args, kwargs))]
    for tensor, place in inputs:
        mark(tensor, place)
    earlier = last_steps((args, kwargs)) if process.careful else None
    with _Forward():
        result = func(*args, **kwargs)
    leading = (place for tensor, place in inputs if (place is not CPU or tensor.ndim) and not tensor.is_meta)
    place = next(leading, CPU)
    mark([each for each in tensors_in(result) if not each.is_meta], place)
    if earlier is not None and place is not CPU:
        support.verdicts.device_steps.update(node.name() for node in steps_since(earlier, result))
    return result


def last_steps(value: Any) -> set[Any]:
    """Return the autograd nodes that made the tensors in `value`."""
    if not torch.is_grad_enabled():
        return set()
    with torch._C.DisableTorchFunction():
        return {each.grad_fn for each in tensors_in(value)} - {None}


def steps_since(earlier: set[Any], result: Any) -> Iterator[Any]:
    """Yield the autograd nodes that a call has added. `earlier` are the last steps of its inputs."""
    seen, waiting = {None, *earlier}, list(last_steps(result))
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            yield node


class _Tracer(Watcher):
    def __init__(self, note: Callable[..., None]) -> None:
        super().__init__()
        self.note = note

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(operator, torch._ops.OpOverload) and not types:
            if (key := _defining_key(operator, mixed=False)) is not None:
                with self:
                    return operator._op_dk(key, *args, **kwargs)
            self.note(operator, args, kwargs)
        return operator(*args, **kwargs)


def trace(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], note: Callable[..., None]) -> None:
    """Run a call unchecked, and give `note` each ATen operator behind it, with its arguments, before that runs."""
    with _Tracer(note):
        func(*args, **kwargs)


class BackwardWatcher(Watcher):
    """Watches a backward pass for missing or nondeterministic kernels. Gradients are always in the right place."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            if isinstance(operator, torch._ops.OpOverload) and _step_is_on_device(_operands(operator, args, kwargs)):
                support.check(operator, args, kwargs)
            return operator(*args, **kwargs)


def _step_is_on_device(operands: list[Operand]) -> bool:
    """Whether an operator of a backward pass would run on the device. Part of a model may be on the CPU."""
    # A scalar says nothing, nor does its expansion: autograd passes those between devices.
    found = {each.place for each in operands if each.tensor.ndim and not _is_expanded_scalar(each.tensor)}
    if found:
        return CPU not in found
    # Gradients have no tag, so ask where such a step was recorded.
    node = torch._C._current_autograd_node()
    return node is not None and node.name() in support.verdicts.device_steps


def _is_expanded_scalar(tensor: Any) -> bool:
    return bool(storage_of(tensor).nbytes() <= tensor.element_size())


def install() -> None:
    # Until torch 2.6, `as_subclass` fails under a dispatch mode, and so would every watched call on a subclass.
    if declarations.TORCH_VERSION < (2, 6):

        @around(torch.Tensor, "as_subclass")
        def _(convert: Any, tensor: Any, cls: Any) -> Any:
            if not isinstance(_get_current_dispatch_mode(), Watcher):
                return convert(tensor, cls)
            with _disable_current_modes():
                return convert(tensor, cls)
