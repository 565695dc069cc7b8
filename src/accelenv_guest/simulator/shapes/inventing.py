"""Invents the small results of tensors that have no values. They are chosen so that a program goes on working."""

from __future__ import annotations

import math
from typing import Any

import torch

from accelenv_guest.simulator.calls import Arguments, Keywords
from accelenv_guest.simulator.rules.declarations import named_arguments
from accelenv_guest.simulator.shapes import values
from accelenv_guest.simulator.shapes.planning import Layout, Operand
from accelenv_guest.simulator.tags import storage_of, tensors_in

_FIND_POSITIONS = frozenset({"argmax", "argmin", "max", "min", "topk", "sort", "multinomial", "median", "kthvalue"})
_dice = torch.Generator().manual_seed(0)  # the program's own random numbers stay as they would be


def results(planned: Any, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Make the tensors of a plan."""
    if type(planned) in (list, tuple):
        return type(planned)(results(each, operator, args, kwargs) for each in planned)
    if type(planned) is Operand:
        tensor = list(tensors_in((args, kwargs)))[planned.position]
        if tensor.shape != planned.layout.size:  # an `out=` of another size
            tensor.set_(_tensor(planned.layout, operator, args, kwargs))
        return tensor
    return _tensor(planned, operator, args, kwargs) if type(planned) is Layout else planned


def _tensor(layout: Layout, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    if layout.nbytes > values.SMALL_BYTES:
        tensor = values.hollow(*layout)
        if layout.dtype is torch.bool:
            storage_of(tensor)._truth = _truth(operator._opname, args)
        return tensor
    tensor = torch.empty_strided(layout.size, layout.stride, dtype=layout.dtype)
    values.mark_invented(storage_of(tensor))
    if layout.dtype is torch.bool:
        return tensor.fill_(_truth(operator._opname, args))
    if layout.dtype is torch.int64 and tensor.numel():
        return tensor.copy_(_whole_numbers(tensor, operator, args, kwargs))
    return fill(tensor)


def fill(tensor: Any) -> Any:
    """Numbers between 0.5 and 1 are safe for a logarithm, a root, a division and a probability."""
    if not tensor.is_floating_point():
        return tensor.zero_()
    return tensor.copy_(torch.empty(tensor.shape, dtype=torch.float32).uniform_(0.5, 1, generator=_dice))


def _whole_numbers(result: Any, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    name, source = operator._opname, next(tensors_in(args), None)
    if source is None or not source.ndim:
        return torch.tensor(0)
    if name in ("sum", "count_nonzero"):
        return torch.tensor(source.numel() // result.numel() * _truth_of(source))
    if name not in _FIND_POSITIONS or not source.is_floating_point():
        return torch.tensor(0)
    dim = -1 if name == "multinomial" else named_arguments(operator, args, kwargs).get("dim")
    choices = source.numel() if dim is None else source.shape[dim]
    # Spread evenly, and away from the ends of a vocabulary, where the token is that would stop `generate` early.
    return ((torch.arange(result.numel()) + choices // 3) % choices).view(result.shape)


def _truth(name: str, args: Arguments) -> bool:
    """Guess a mask: every number is finite, and whatever else is asked holds everywhere, which is the larger case."""
    if name in ("isnan", "isinf", "isposinf", "isneginf"):
        return False
    if name in ("eq", "ne"):
        first, second = args[:2]
        if first is second or (isinstance(second, float) and math.isinf(second)):
            return (first is second) == (name == "eq")
        return True
    truths = [_truth_of(each) for each in tensors_in(args) if each.dtype is torch.bool]
    if name in ("logical_not", "bitwise_not"):
        return not any(truths) if truths else True
    return any(truths) if truths and name in ("logical_or", "bitwise_or", "add") else all(truths)


def _truth_of(tensor: Any) -> bool:
    storage = storage_of(tensor)
    return bool(storage._truth if storage._hollow else tensor.any())
