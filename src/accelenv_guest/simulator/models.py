"""Notices where the program's models compute, so that the host can tell if none of them ever reached the device."""

from __future__ import annotations

from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from accelenv_guest.simulator import frames, journal
from accelenv_guest.simulator.calls import Arguments, Handler, Keywords
from accelenv_guest.simulator.machine import CPU, process
from accelenv_guest.simulator.mode import wrap_handlers
from accelenv_guest.simulator.tags import place_of, tensors_in

_LAYERS = "linear conv1d conv2d conv3d conv_transpose2d embedding lstm gru rnn_tanh rnn_relu"
_seen: set[str] = set()


def _note(what: str) -> None:
    if what not in _seen:
        _seen.add(what)
        journal.record(event="model", did=what, at=frames.describe(frames.nearest_site()))
        if what == "ran-on-cpu":
            process.has_worked = False  # so that the host also learns of the first work on the device after this


def _watching_moves(handler: Handler) -> Handler:
    """A layer that is offloaded stays on the CPU, and copies its weights to the device for each call."""

    def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
        result = handler(func, args, kwargs)
        if "on-device" not in _seen and isinstance(args[0], torch.nn.Parameter) and place_of(result) is not CPU:
            _note("on-device")
        return result

    return handle


def _watching_weights(handler: Handler) -> Handler:
    def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
        if "on-device" not in _seen and "ran-on-cpu" not in _seen:
            weight = next((each for each in tensors_in(args) if isinstance(each, torch.nn.Parameter)), None)
            if weight is not None and not weight.is_meta:
                _note("ran-on-cpu" if place_of(weight) is CPU else "on-device")
        return handler(func, args, kwargs)

    return handle


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if "on-device" not in _seen and "trained-on-cpu" not in _seen:
        with torch._C.DisableTorchFunction():
            places = {place_of(each) for group in optimizer.param_groups for each in group["params"]}
        _note("on-device" if places - {CPU} else "trained-on-cpu")


def install() -> None:
    wrap_handlers(_LAYERS, _watching_weights)
    wrap_handlers("to cuda xpu", _watching_moves)
    register_optimizer_step_post_hook(_after_step)
