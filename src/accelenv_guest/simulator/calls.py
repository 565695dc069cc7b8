"""Handles an ordinary call of an operator.

If all operands are in one place, the call runs at once and its result gets that place.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from accelenv_guest.simulator import places, work
from accelenv_guest.simulator.faults import cannot_simulate, refuse
from accelenv_guest.simulator.machine import CPU, KIND, Place, process, thread
from accelenv_guest.simulator.memory import host
from accelenv_guest.simulator.memory.counting import counted
from accelenv_guest.simulator.memory.ledger import UNCOUNTED
from accelenv_guest.simulator.rules import widening
from accelenv_guest.simulator.rules.operators import watch
from accelenv_guest.simulator.rules.support import refuse_float64_on_mps, verdicts
from accelenv_guest.simulator.tags import MIXED, common_place, mark, place_of, recount, storage_of, tag_of, tensors_in

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Handler = Callable[[Any, Arguments, Keywords], Any]
ErrorListener = Callable[[Any, Arguments, Keywords, Exception], None]

_error_listeners: list[ErrorListener] = []


def compute(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """The default handler: find where the operands are, run the call, and tag its result."""
    place = common_place(args)
    if kwargs:
        if kwargs.get("device") is not None or kwargs.get("pin_memory"):
            return create(func, args, kwargs, CPU if place in (None, MIXED) else place)
        place = common_place(kwargs.values(), place)
        if kwargs.get("generator") is not None and place is not MIXED:
            require_generator_for(place or CPU, kwargs["generator"])
    if place is CPU or place is None:
        try:
            return mark(func(*args, **kwargs), CPU)
        except RuntimeError as error:
            host.stop_if_full(error)
            raise
    if place is MIXED:
        return run_on(place, func, args, kwargs, watched=True)
    if process.careful:
        return _run_carefully(place, func, args, kwargs)
    return run_on(place, func, args, kwargs)


def run_on(place: Place, func: Any, args: Arguments, kwargs: Keywords, watched: bool = False) -> Any:
    """Run the call and tag its result with `place`. With `watched`, check each ATen operator behind it."""
    try:
        result = _watch(func, args, kwargs) if watched else counted(place, func, args, kwargs)
    except Exception as error:
        _explain(func, args, kwargs, error)
        if not (isinstance(error, RuntimeError) and widening.is_gap_of_the_cpu(func, error)):
            raise
        result = widening.in_float32(func, args, kwargs, error)
    if not process.has_worked:
        work.notice(func, result, (args, kwargs))
    if watched or "out" in kwargs:
        _recount(result)
    return result if place is MIXED else mark(result, place)


def _watch(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    with UNCOUNTED:  # the watcher also tags what only the CPU's form of the call makes
        return counted(None, watch, (func, args, kwargs), {})


def _recount(result: Any) -> None:
    for tensor in tensors_in(result):
        recount(storage_of(tensor))


def on_error(listener: ErrorListener) -> ErrorListener:
    """Call `listener` when the CPU fails a call that is on the device. It may raise the device's error instead."""
    _error_listeners.append(listener)
    return listener


def _explain(func: Any, args: Arguments, kwargs: Keywords, error: Exception) -> None:
    for listener in _error_listeners:
        listener(func, args, kwargs, error)
    if isinstance(error, RuntimeError) and _has_no_cpu_kernel(func, error):
        name = getattr(getattr(func, "overloadpacket", func), "_qualified_op_name", getattr(func, "__name__", func))
        cannot_simulate(f"{str(name).removeprefix('aten::')}, which has a kernel only for the GPU")


def place_being_computed() -> Place:
    """Return the place of the running operator that has called back into Python.

    It is read from the stack, so that ordinary calls don't pay for recording it.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame and not _is_the_modes(frame):
        if frame.f_code is run_on.__code__:
            found = map(place_of, tensors_in((frame.f_locals["args"], frame.f_locals["kwargs"])))
            return next((place for place in found if place is not CPU), CPU)
        frame = frame.f_back
    return CPU if frame else None


def _is_the_modes(frame: FrameType) -> bool:
    """Tensor subclasses have a method of the same name."""
    return frame.f_code.co_name == "__torch_function__" and frame.f_globals.get("__package__") == __package__


def _has_no_cpu_kernel(func: Any, error: RuntimeError) -> bool:
    problem = str(error)
    if "with arguments from the 'CPU' backend" in problem:
        return "CUDA" in problem or isinstance(func, torch._ops.OperatorBase | torch._ops.OpOverloadPacket)
    return "does not have a kernel registered for cpu" in problem or "is not implemented on the CPU" in problem


def _run_carefully(place: Place, func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Check the ATen operators behind a call, unless a call of the same kind has already passed."""
    if process.in_bad_fork:
        error = RuntimeError(f"{KIND.upper()} error: initialization error")
        refuse("device-in-forked-process", error, fix=places.FORK_FIX)
    kind = (func, torch.is_grad_enabled(), *map(_sort_of, args), *kwargs, *map(_sort_of, kwargs.values()))
    # Don't watch under activation checkpointing: a composite operator can save different tensors when it is watched,
    # and they would not match those of the recomputation.
    if kind in verdicts.passed or thread.saving_hooks:
        return run_on(place, func, args, kwargs)
    refusals = verdicts.refusals
    result = run_on(place, func, args, kwargs, watched=True)
    verdicts.backward_is_new = True
    if verdicts.refusals == refusals:
        verdicts.passed.add(kind)
    return result


def _sort_of(value: Any) -> Any:
    """Reduce an argument to the properties that can decide which kernels a call uses."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.ndim, value.requires_grad
    if isinstance(value, (list, tuple)):
        return frozenset(map(_sort_of, value))
    if type(value) is int:
        return value if 0 <= value <= 2 else int  # small numbers choose kernels: a size of 1, or a kind of reduction
    return value if isinstance(value, (str, bool, torch.dtype)) else type(value)


def create(func: Any, args: Arguments, kwargs: Keywords, default: Place) -> Any:
    """Run a call whose `device=` argument, or else `default`, places the result. Its inputs may be anywhere."""
    place, kwargs = default, dict(kwargs)
    if kwargs.get("device") is not None:
        place, kwargs["device"] = places.resolve(kwargs["device"])
        # A dispatch mode that repeats one of autograd's calls passes on the real device, which says nothing.
        if place is CPU and thread.backward_place is not None and isinstance(func, torch._ops.OpOverload):
            place = thread.backward_place if default is CPU else default
    pinned = kwargs.pop("pin_memory", False)
    if pinned and place is not CPU:
        fix = "Only the CPU's memory can be pinned: drop `pin_memory=True`."
        refuse("pinned-device-tensor", RuntimeError("Only dense CPU tensors can be pinned"), fix=fix)
    if kwargs.get("generator") is not None:
        require_generator_for(place, kwargs["generator"])
    try:
        result = func(*args, **kwargs)
    except Exception as error:
        if place is not CPU:
            _explain(func, args, kwargs, error)
        host.stop_if_full(error)
        raise
    if "out" in kwargs:
        _recount(result)
    if isinstance(result, torch.Tensor):
        if place is not CPU:
            refuse_float64_on_mps(result)
        if getattr(func, "__name__", "") in _MAY_SHARE_MEMORY and _shares_across(result, place, args, kwargs):
            result = _own_copy(result)
    if place is not CPU and not process.has_worked:
        work.notice(func, result, (args, kwargs))
    mark(result, place)
    if pinned and place is CPU:
        tag_of(result).pinned = True
    return result


_MAY_SHARE_MEMORY = {"as_tensor", "asarray", "new", "to"} | {
    f"{hidden}sparse_{layout}_tensor{unsafe}"
    for layout in ("coo", "csr", "csc", "bsr", "bsc", "compressed")
    for hidden, unsafe in (("", ""), ("_", "_unsafe"))
}


def _shares_across(result: Any, place: Place, args: Arguments, kwargs: Keywords) -> bool:
    """Whether `result` shares memory with something in another place, where a real device would have copied it."""
    if (tag := tag_of(result)) is not None:
        return tag.place is not place
    storage = storage_of(result)
    if any(storage_of(each) is storage for each in tensors_in((args[:3], kwargs))):
        return place is not CPU
    return place is not CPU and not storage.resizable()  # it is NumPy's memory


def _own_copy(tensor: Any) -> Any:
    if tensor.is_leaf and tensor.requires_grad and type(tensor) is torch.Tensor and tag_of(tensor) is None:
        return tensor.detach().clone().requires_grad_()
    return tensor.clone()


def require_generator_for(place: Place, generator: Any) -> None:
    if generator.device.type != place.type:
        problem = f"Expected a '{place.type}' device type for generator but found '{generator.device.type}'"
        fix = (
            f'Use `torch.Generator(device="{place.type}")`. A DataLoader or `random_split` needs one as `generator=` '
            "while the default device isn't the CPU."
        )
        refuse("generator-on-wrong-device", RuntimeError(problem), fix=fix)
