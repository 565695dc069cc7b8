"""Decides whether an operator on real values is computed. On the device only small ones are. On the CPU a data set
keeps its values, and a model's weights don't."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import torch

from accelenv_guest.simulator.calls import Arguments, Keywords
from accelenv_guest.simulator.machine import CPU, thread
from accelenv_guest.simulator.shapes import planning, values
from accelenv_guest.simulator.tags import DeviceTag, tag_of

_LARGEST_NOISE = 256 << 20  # random numbers tell a program nothing, and a batch of them can be huge
_BUILDERS = ("__init__", "_apply")
# The results of these are never much larger than their operands.
_NEVER_GROW = frozenset({"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "resize_"})


def is_too_costly(operator: Any, args: Arguments, kwargs: Keywords, operands: list[Any], reads_operands: bool) -> bool:
    if operator._opname in _NEVER_GROW:
        return False
    is_noise = not operands and torch.Tag.nondeterministic_seeded in operator.tags
    is_data = not (thread.backward_place or any(map(is_on_device, operands)) or _is_for_a_device_or_a_model())
    # What is made in the likeness of a weight, such as an optimizer's state on the CPU, is no data either.
    is_data = is_data and not any(map(values.is_hollow, operands))
    if is_data and not is_noise:
        return False
    try:
        layouts = planning.layouts_in(planning.plan(operator, args, kwargs))
    except Exception:  # the real kernel knows better, and raises the error that the program would see
        return False
    if is_data:
        return any(each.dtype.is_floating_point and each.nbytes > _LARGEST_NOISE for each in layouts)
    read = operands if reads_operands else []
    return any(values.is_large(each.nbytes, each.dtype) for each in layouts) or any(map(is_large, read))


def is_large(tensor: Any) -> bool:
    return values.is_large(tensor.numel() * tensor.element_size(), tensor.dtype)


def is_on_device(tensor: Any) -> bool:
    return isinstance(tag_of(tensor), DeviceTag)


def _is_for_a_device_or_a_model() -> bool:
    """At this level every tensor is on the CPU. Where the result will be is known to the handler on the stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        if "place" in code.co_varnames and frame.f_globals.get("__name__", "").startswith("accelenv_guest."):
            if isinstance(place := frame.f_locals.get("place"), torch.device) and place is not CPU:
                return True
        elif code.co_name in _BUILDERS and isinstance(frame.f_locals.get("self"), torch.nn.Module):
            return True
        frame = frame.f_back
    return False
