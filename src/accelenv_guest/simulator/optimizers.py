"""A short cut for torch's common optimizers, whose steps make most of a small model's calls.

A step is checked call by call until one has passed without adding state. While the same tensors then stay in the same
places, later steps can't be refused, so they run with the mode off and only repeat the checked step's use of memory.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, NamedTuple

import torch

from accelenv_guest.hooks import around
from accelenv_guest.simulator import mode
from accelenv_guest.simulator.machine import CPU, Place, process
from accelenv_guest.simulator.memory import trace
from accelenv_guest.simulator.memory.ledger import DeviceTag, ledgers

_PLAIN_OPTIMIZERS = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)
_NEED_THE_DEVICE = ("fused", "capturable", "differentiable")
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_storage = torch._C.TensorBase.untyped_storage


class _CheckedStep(NamedTuple):
    situation: list[Any]
    place: Place
    temporary_bytes: int


_checked: weakref.WeakKeyDictionary[Any, _CheckedStep] = weakref.WeakKeyDictionary()


def _situation(optimizer: Any) -> list[Any] | None:
    """List all that decides what a step does on the device. Return None for a step that must always be checked."""
    facts: list[Any] = []
    states = optimizer.state
    with torch._C.DisableTorchFunction():
        for group in optimizer.param_groups:
            for name, value in group.items():
                if type(value) is torch.Tensor or (value and name in _NEED_THE_DEVICE):
                    return None
                facts.append(not value)  # an option of 0 switches a part of the step off
            for parameter in group["params"]:
                if (gradient := parameter.grad) is None:
                    continue
                for tensor in (parameter, gradient, *states.get(parameter, {}).values()):
                    if type(tensor) not in _PLAIN_TENSORS or tensor.is_sparse:
                        return None
                    if (tag := _storage(tensor)._simulated) is None:
                        return None
                    facts += tag.place, tag.size
                facts.append(id(parameter))
                if parameter.dtype is not torch.float32:  # the CPU lacks some kernels for other types
                    return None
    return facts


def _step(step: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    has_closure = any(each is not None for each in (*args, *kwargs.values())) if args or kwargs else False
    if has_closure or process.careful or type(optimizer) not in _PLAIN_OPTIMIZERS or not mode.is_the_only_mode():
        return step(optimizer, *args, **kwargs)
    situation, checked = _situation(optimizer), _checked.get(optimizer)
    if checked is not None and situation == checked.situation and not trace.state.is_on:
        temporaries = DeviceTag(checked.place, checked.temporary_bytes)
        mode.call_without_mode(step, optimizer)
        del temporaries
        return None
    devices = {each for each in situation or () if isinstance(each, torch.device)} - {CPU}
    if situation is None or len(devices) != 1:
        return step(optimizer)
    (place,) = devices
    temporary_bytes = ledgers[place.index].most_added_by(functools.partial(step, optimizer))
    if _situation(optimizer) == situation:
        _checked[optimizer] = _CheckedStep(situation, place, temporary_bytes)
    return None


def _zero_grad(zero_grad: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    if not (args or kwargs.get("set_to_none") is False) and optimizer in _checked and mode.is_the_only_mode():
        mode.call_without_mode(zero_grad, optimizer, **kwargs)
    else:
        zero_grad(optimizer, *args, **kwargs)


def install() -> None:
    # torch wraps `step` later with the program's own hooks, which so stay outside of the short cut.
    for kind in _PLAIN_OPTIMIZERS:
        if "step" in vars(kind):
            around(kind, "step")(_step)
    around(torch.optim.Optimizer, "zero_grad")(_zero_grad)
