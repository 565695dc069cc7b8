"""Which tensors have no values, and which have invented ones. Like a tensor's place, that is noted on its storage.

A hollow storage has a size and no values. A small result of a hollow tensor has values, but they are invented.
"""

from __future__ import annotations

import itertools
import mmap
import os
import sys
from typing import Any

import torch

from accelenv_guest.simulator.faults import cannot_simulate
from accelenv_guest.simulator.machine import CPU, SETTINGS
from accelenv_guest.simulator.shapes import scratch
from accelenv_guest.simulator.tags import storage_of

SHAPES_ONLY = SETTINGS.shapes_only
SMALL_BYTES = int(os.environ.get("ACCELENV_SMALL_BYTES", 256 << 10))
# Tokens, labels and masks decide what a program does, and cost little to compute.
_SMALL_INDEX_BYTES = 32 << 20
_INDEX_TYPES = (torch.int64, torch.int32, torch.bool)
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # the mmap module names it only from Python 3.13
_NOWHERE = 1 << 60  # no memory is ever at this address
_Base = torch._C.StorageBase

torch.UntypedStorage._invented = torch.UntypedStorage._hollow = False
torch.UntypedStorage._truth = True  # what every element of a hollow mask is taken to be
torch.UntypedStorage._resized_to = None


def is_invented(tensor: Any) -> bool:
    """Whether the tensor has no values, or has values that come from such a tensor. No check may rest on them."""
    return SHAPES_ONLY and (storage := storage_of(tensor)) is not None and storage._invented


def is_hollow(tensor: Any) -> bool:
    return SHAPES_ONLY and (storage := storage_of(tensor)) is not None and storage._hollow


def is_large(nbytes: int, dtype: Any) -> bool:
    return nbytes > (_SMALL_INDEX_BYTES if dtype in _INDEX_TYPES else SMALL_BYTES)


def mark_invented(storage: Any, hollow: bool = False) -> None:
    scratch.note_invention()
    storage._invented = True
    if hollow:
        storage._hollow = True


class _Addresses:
    """Hollow storages overlap in memory that is never touched, so code that reads one directly finds zeros."""

    def __init__(self) -> None:
        self._mappings: list[Any] = []
        self._start = self._size = 0
        # Libraries take weights at one address to be tied.
        self._offsets = itertools.count(0, 64)

    def take(self, nbytes: int) -> int:
        offset = next(self._offsets) % (1 << 28)
        if offset + nbytes > self._size:
            size = 2 * (offset + nbytes)
            try:
                mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
            except (OSError, OverflowError):  # as under `ulimit -v`. No operator will read it
                return _NOWHERE + offset
            self._mappings.append(mapping)
            self._start, self._size = _address_of(mapping), size
        return self._start + offset


def _address_of(mapping: Any) -> int:
    import ctypes

    return ctypes.addressof(ctypes.c_char.from_buffer(mapping))


_addresses = _Addresses()


def hollow_storage(nbytes: int) -> Any:
    storage = torch._C._construct_storage_from_data_pointer(_addresses.take(nbytes), CPU, nbytes)
    mark_invented(storage, hollow=True)
    return storage


def hollow(size: Any, stride: Any, dtype: Any, nbytes: int) -> Any:
    """Make a tensor without values. Call it where no mode is on."""
    return torch.empty(0, dtype=dtype, device=CPU).set_(hollow_storage(nbytes), 0, size, stride)


def resize(storage: Any, nbytes: int) -> None:
    """torch can't resize memory that isn't its own, so a hollow storage only reports another size."""
    if not storage._hollow or _Base.resizable(storage):
        _Base.resize_(storage, nbytes)
    elif nbytes > _Base.nbytes(storage):
        cannot_simulate("a storage without values that grows beyond its first size")
    else:
        storage._resized_to = nbytes


def _nbytes(storage: Any) -> int:
    return int(_Base.nbytes(storage) if storage._resized_to is None else storage._resized_to)


def install() -> None:
    torch.UntypedStorage.nbytes = torch.UntypedStorage.size = _nbytes
    torch.UntypedStorage.resizable = lambda storage: storage._hollow or _Base.resizable(storage)
