"""Storages, through which torch saves, loads, deep-copies and sends tensors to other processes."""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from accelenv_guest.simulator import mode, places
from accelenv_guest.simulator.calls import Arguments, Keywords, compute
from accelenv_guest.simulator.faults import refuse
from accelenv_guest.simulator.machine import CPU, KIND
from accelenv_guest.simulator.shapes import values
from accelenv_guest.simulator.tags import DeviceTag, HostTag, place_of, recount, storage_of

_Base = torch._C.StorageBase


def _device(storage: Any) -> Any:
    tag = storage._simulated
    # Like a tensor, a storage reports its real device when the mode is off.
    return tag.place if type(tag) is DeviceTag and mode.is_active() else _Base.device.__get__(storage)


def _new(cls: Any, *args: Any, **kwargs: Any) -> Any:
    place = CPU
    if kwargs.get("device") is not None:
        with torch._C.DisableTorchFunction():
            place, kwargs["device"] = places.resolve(kwargs["device"])
    storage = _Base.__new__(cls, *args, **kwargs)
    if place is not CPU:
        storage._simulated = DeviceTag(place, storage.nbytes())
    return storage


def _resize(storage: Any, size: int) -> Any:
    """FSDP frees and restores its parameters in this way."""
    with torch._C.DisableTorchFunction():
        values.resize(storage, size)
    recount(storage)
    return storage


@mode.handles("resize_", "resize_as_")
def _resize_tensor(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    result = compute(func, args, kwargs)
    recount(storage_of(result))
    return result


def _pin(storage: Any, device: Any = None) -> Any:
    pinned = storage.clone()
    pinned._simulated = HostTag(None)
    pinned._simulated.pinned = True
    return pinned


def _send_tensor(tensor: Any) -> Any:
    if place_of(tensor) is not CPU and KIND != "cuda":
        fix = f"Only CUDA tensors can go to another process: keep these on the CPU, and move them to {KIND} there."
        refuse("device-in-forked-process", RuntimeError("_share_fd_: only available on CPU"), tensor, fix)
    with torch._C.DisableTorchFunction():
        return reductions.reduce_tensor(tensor)


def _send_storage(storage: Any) -> Any:
    """Send a storage to another process through shared memory, where CUDA would send a handle."""
    tag = storage._simulated
    with torch._C.DisableTorchFunction():
        recipe = reductions.reduce_storage(storage)
    return (_receive_storage, (*recipe, tag.place.index)) if type(tag) is DeviceTag else recipe


def _receive_storage(rebuild: Any, arguments: Any, index: int) -> Any:
    with torch._C.DisableTorchFunction():
        # Get the storage back from a tensor. In torch 2.8, `rebuild` gives a Python object that no tensor returns
        # later, so a tag on it would be lost.
        storage = torch.empty(0, dtype=torch.uint8).set_(rebuild(*arguments)).untyped_storage()
    if storage._simulated is None:
        storage._simulated = DeviceTag(places.on_device(index), 0)  # the memory stays the sender's
    return storage


def install() -> None:
    storage = torch.UntypedStorage
    storage.device = property(_device)
    storage.__new__ = staticmethod(_new)
    storage.resize_ = _resize
    storage.pin_memory = _pin
    storage.is_pinned = lambda self, device=None: bool(self._simulated and self._simulated.pinned)
    ForkingPickler.register(storage, _send_storage)
    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, _send_tensor)
