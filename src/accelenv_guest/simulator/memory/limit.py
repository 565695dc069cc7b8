"""Running out of memory: on the simulated device, which is a fault, or on this machine, which is a limit."""

from __future__ import annotations

import traceback
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from accelenv_guest.simulator import calls
from accelenv_guest.simulator.calls import Arguments, Keywords
from accelenv_guest.simulator.faults import refuse
from accelenv_guest.simulator.machine import CPU, KIND, TOTAL_MEMORY, Place, thread
from accelenv_guest.simulator.memory import host, reporting
from accelenv_guest.simulator.memory.ledger import Ledger, ledgers
from accelenv_guest.simulator.tags import place_of, storage_of, tensors_in

_FIX = (
    "Activations shrink with a smaller batch, autocast or checkpointing, and vanish under `torch.no_grad()`. "
    "The rest shrinks only with a smaller model, a smaller dtype or sharding."
)


def _as_torch_prints(size: int) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if size > unit:
            return f"{size / unit:.2f} {name}"
    return f"{size} bytes"


def _run_out(ledger: Ledger, size: int) -> None:
    wanted, held, total, free = map(_as_torch_prints, (size, ledger.live, TOTAL_MEMORY, TOTAL_MEMORY - ledger.live))
    if KIND == "mps":
        error = RuntimeError(
            f"MPS backend out of memory (MPS allocated: {held}, other allocations: 0 bytes, max allowed: {total}). "
            f"Tried to allocate {wanted} on private pool."
        )
    else:
        error = torch.cuda.OutOfMemoryError(
            f"{KIND.upper()} out of memory. Tried to allocate {wanted}. GPU {ledger.place.index} has a total capacity "
            f"of {total} of which {free} is free. Of the allocated memory {held} is allocated by PyTorch, and 0 bytes "
            "is reserved by PyTorch but unallocated."
        )
    reporting.record_peaks()
    try:
        refuse("out-of-memory", error, fix=_FIX)
    except RuntimeError:
        # No frame in the traceback may refer to the error. That cycle would keep the program's tensors alive.
        traceback.clear_frames(error.__traceback__)
        del error
        raise
    ledger.capacity = None  # under --keep-going, the run goes on to find out how much it needs


def require_room_for_result(place: Place, func: Any, args: Arguments, kwargs: Keywords) -> None:
    """Refuse a call whose result can't fit, without computing it: this machine may not have the memory either."""
    ledger = ledgers[place.index]
    if ledger.capacity is None or thread.uncounted:
        return
    try:
        with torch.no_grad():
            args, kwargs = tree_map_only(torch.Tensor, lambda each: each.to("meta"), (args, kwargs))
            result = func(*args, **kwargs | {"device": "meta"} if "device" in kwargs else kwargs)
    except (RuntimeError, TypeError):  # the size depends on the values
        return
    inputs = [storage_of(each) for each in tensors_in((args, kwargs))]
    storages = {storage_of(each) for each in tensors_in(result)} - {None, *inputs}
    ledger.require_room(sum(each.nbytes() for each in storages))


@calls.on_error
def _when_this_machine_is_full(func: Any, args: Arguments, kwargs: Keywords, error: Exception) -> None:
    if "DefaultCPUAllocator" not in str(error):
        return
    for place in {place_of(each) for each in tensors_in((args, kwargs))} - {CPU}:
        require_room_for_result(place, func, args, kwargs)
    host.stop("a call")


def install() -> None:
    Ledger.when_full = _run_out
