"""Tags record each tensor's place. A tag is on the storage, so views, `.data` and `detach` share it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from accelenv_guest.simulator import frames
from accelenv_guest.simulator.machine import CPU, KIND, Place, thread
from accelenv_guest.simulator.memory import trace
from accelenv_guest.simulator.memory.ledger import DeviceTag as DeviceTag
from accelenv_guest.simulator.uncaught import LIMIT

MIXED: Place = object()

_Tensor, _Parameter = torch.Tensor, torch.nn.Parameter
_NEVER_HOLD_TENSORS = frozenset({int, float, bool, str, type(None), slice, torch.Size, torch.dtype})
_untyped_storage = torch._C.TensorBase.untyped_storage
torch.UntypedStorage._simulated = None


class HostTag:
    __slots__ = ("made_at", "pinned")
    place, size, is_provisional = CPU, 0, False

    def __init__(self, made_at: frames.Site | None) -> None:
        self.made_at, self.pinned = made_at, False


def storage_of(tensor: Any) -> Any:
    """Return the tensor's storage, or None for the few kinds of tensor that have none."""
    try:
        if type(tensor) is _Tensor or type(tensor) is _Parameter:
            return _untyped_storage(tensor)
        with torch._C.DisableTorchFunctionSubclass():
            # A wrapper such as DTensor has a storage that holds nothing. Its values are in the tensors inside it.
            if hasattr(type(tensor), "__tensor_flatten__") and (inner := tensor.__tensor_flatten__()[0]):
                return storage_of(getattr(tensor, inner[0]))
            return _untyped_storage(tensor)
    except RuntimeError:
        return _inner_storage(tensor)


def _inner_storage(tensor: Any) -> Any:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return storage_of(torch._C._functorch.get_unwrapped(tensor))
        if torch._C._functorch.is_legacy_batchedtensor(tensor):
            return _storage_of_batch(tensor)
        if tensor.layout in (torch.strided, torch._mkldnn):
            return None
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return storage_of(tensor._values() if tensor.is_sparse else tensor.values())


def _storage_of_batch(tensor: Any) -> Any:
    """Unwrap a tensor that is batched by torch's older vmap, which `is_grads_batched` uses."""
    depth = torch._C._vmapmode_increment_nesting()
    torch._C._vmapmode_decrement_nesting()
    for level in reversed(range(1, depth)):
        tensor = torch._remove_batch_dim(tensor, level, 1, 0)
    return None if torch._C._functorch.is_legacy_batchedtensor(tensor) else storage_of(tensor)


def tag_of(tensor: Any) -> Any:
    storage = storage_of(tensor)
    return None if storage is None else storage._simulated


def place_of(tensor: Any) -> Place:
    storage = storage_of(tensor)
    if storage is None:
        return CPU
    if (tag := storage._simulated) is not None:
        return tag.place
    if thread.backward_place is not None:  # autograd creates gradients in C++, so they have no tag yet
        return thread.backward_place
    if type(tensor) is _Tensor and storage.device.type == KIND:  # only on a machine that has a real one
        raise RuntimeError(f"{LIMIT} a tensor that was made on the real GPU. This is a limit of the simulator.")
    storage._simulated = HostTag(None)
    return CPU


def common_place(values: Iterable[Any], place: Place = None) -> Place:
    """Return the place of the tensors among `values`: None if there are none, and MIXED if their places differ."""
    for value in values:
        kind = type(value)
        if kind is _Tensor or kind is _Parameter:
            try:  # every call comes through here, so the usual case makes no further call
                found = _untyped_storage(value)._simulated.place
            except (AttributeError, RuntimeError):
                found = place_of(value)
        elif kind in _NEVER_HOLD_TENSORS:
            continue
        elif isinstance(value, _Tensor):
            found = place_of(value)
        else:
            if isinstance(value, (list, tuple)):
                place = common_place(value, place)
            continue
        if found is not place:
            if place is not None:
                return MIXED
            place = found
    return place


def mark(result: Any, place: Place) -> Any:
    """Give `place` to every tensor in `result` that has no tag yet. A storage never changes its place."""
    if isinstance(result, _Tensor):
        storage = storage_of(result)
        if storage is None:
            return result
        if (tag := storage._simulated) is None:
            if place is CPU:
                storage._simulated, storage._allocation = HostTag(frames.users_site()), None
            else:
                storage._simulated = DeviceTag(place, storage.nbytes())
                if not thread.uncounted:
                    trace.notice(storage, place)
        elif tag.is_provisional and not thread.uncounted:
            tag.count(storage.nbytes())
            trace.notice(storage, tag.place)
    elif isinstance(result, (list, tuple)):
        for each in result:
            mark(each, place)
    return result


def recount(storage: Any) -> None:
    """Bring the memory accounts up to date with a storage that may have been resized, or was provisional."""
    tag = None if storage is None else storage._simulated
    if type(tag) is DeviceTag and tag.nbytes != storage.nbytes() and not (tag.is_provisional and thread.uncounted):
        tag.count(storage.nbytes())
        trace.notice(storage, tag.place)


def give_role(tensor: Any, role: str) -> None:
    """Say what a device tensor is for, in the memory accounts. The first role that a storage gets stays."""
    storage = storage_of(tensor)
    if storage is not None and type(tag := storage._simulated) is DeviceTag and tag.role is None:
        if tag.is_provisional:
            tag.count(storage.nbytes())
        tag.assign(role)
        if tag.size:
            if storage._allocation is None:
                trace.notice(storage, tag.place)
            storage._allocation.assign(role)


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, _Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(each)
