"""Weights and checkpoints: large weights are neither kept nor read, and a saved tensor says that it was invented."""

from __future__ import annotations

import contextvars
import math
import os
import zipfile
from typing import Any

import torch

from accelenv_guest.hooks import after_import, around
from accelenv_guest.simulator import frames, mode
from accelenv_guest.simulator.faults import cannot_simulate
from accelenv_guest.simulator.machine import CPU
from accelenv_guest.simulator.shapes import files, hub, values
from accelenv_guest.simulator.tags import place_of, storage_of, tensors_in

_LOADERS = ("from_pretrained", "from_single_file", "load_checkpoint_in_model", "load_pretrained")
_map_location: contextvars.ContextVar[Any] = contextvars.ContextVar("map_location", default=None)


def _is_loading_a_model() -> bool:
    """Other files of tensors may be data sets, which keep their values."""
    return any(frame.f_code.co_name in _LOADERS for frame in frames.stack())


def _forget(tensor: Any) -> None:
    storage = storage_of(tensor)
    with torch._C.DisableTorchFunction():
        if storage is not None and not tensor.is_meta and values.is_large(storage.nbytes(), tensor.dtype):
            values.mark_invented(storage, hollow=True)


def _new_parameter(create: Any, cls: Any, *args: Any, **kwargs: Any) -> Any:
    parameter = create(cls, *args, **kwargs)
    if type(parameter) is not torch.nn.UninitializedParameter:
        _forget(parameter)
    return parameter


def invented_tensor(size: Any, dtype: Any, device: Any = "cpu", requires_grad: bool = False) -> Any:
    """Checkpoints name this function, so none of them loads outside the simulator."""
    wanted = _map_location.get()
    if wanted is not None:
        device = wanted if isinstance(wanted, (str, torch.device)) else "cpu"
    with torch._C.DisableTorchFunction():
        source = values.hollow((), (), dtype, dtype.itemsize).expand(tuple(size))
        tensor = source.clone(memory_format=torch.contiguous_format)
    with mode.switched_on():
        return tensor.to(device).requires_grad_(requires_grad)


def _reduce(reduce: Any, tensor: Any, protocol: Any) -> Any:
    if type(tensor) is not torch.Tensor or not values.is_invented(tensor):
        return reduce(tensor, protocol)
    return invented_tensor, (tuple(tensor.shape), tensor.dtype, str(place_of(tensor)), tensor.requires_grad)


def _load(load: Any, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    if isinstance(f, (str, os.PathLike)):
        f = os.fspath(files.for_reading(f))
        if zipfile.is_zipfile(f) and os.path.getsize(f) > hub.WORTH_READING:
            kwargs["mmap"] = True  # only what is computed with is ever read
    before = _map_location.set(map_location)
    try:
        loaded = load(f, map_location, *args, **kwargs)
    finally:
        _map_location.reset(before)
    if _is_loading_a_model():
        for tensor in tensors_in(loaded):
            _forget(tensor)
    return loaded


class _Slice:
    """Stands in for a tensor of a safetensors file that has not been read yet."""

    def __init__(self, real: Any, dtype: Any, device: Any) -> None:
        self.get_shape, self.get_dtype = real.get_shape, real.get_dtype
        self._dtype, self._device = dtype, device

    def __getitem__(self, index: Any) -> Any:
        with mode.switched_on():
            return invented_tensor(self.get_shape(), self._dtype)[index].to(self._device)


class _WeightsFile:
    """Stands in for `safe_open`."""

    def __init__(self, real: Any, device: Any, is_invented: bool) -> None:
        self._real, self._device, self._is_invented = real, device, is_invented

    def __enter__(self) -> _WeightsFile:
        self._real.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._real.__exit__(*error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def get_slice(self, name: str) -> Any:
        from safetensors.torch import _TYPES

        real = self._real.get_slice(name)
        dtype = _TYPES.get(real.get_dtype())
        if dtype and (self._is_invented or values.is_large(math.prod(real.get_shape()) * dtype.itemsize, dtype)):
            return _Slice(real, dtype, self._device)
        return real

    def get_tensor(self, name: str) -> Any:
        found = self.get_slice(name)
        return found[...] if isinstance(found, _Slice) else self._real.get_tensor(name)

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self._real.keys()}  # noqa: SIM118


def _safe_open(real: Any, filename: Any, framework: str, device: Any = "cpu", **kwargs: Any) -> Any:
    file = real(files.for_reading(filename), framework, device, **kwargs)
    is_invented = hub.MARK.items() <= (file.metadata() or {}).items()
    if framework in ("pt", "torch", "pytorch") and (is_invented or _is_loading_a_model()):
        return _WeightsFile(file, device or CPU, is_invented)
    return file


def _save_only_headers(module: Any) -> None:
    @around(module, "save_file")
    def _(save: Any, tensors: Any, filename: Any, metadata: Any = None) -> None:
        if not any(map(values.is_invented, tensors_in(tensors))):
            save(tensors, filename, metadata)
            return
        names = {dtype: name for name, dtype in module._TYPES.items()}
        header, end = {}, 0
        for name, tensor in tensors.items():
            start, end = end, end + tensor.numel() * tensor.element_size()
            header[name] = {"dtype": names[tensor.dtype], "shape": list(tensor.shape), "data_offsets": [start, end]}
        hub.write_without_values(filename, header, metadata)

    @around(module, "save")
    def _(save: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if any(map(values.is_invented, tensors_in(tensors))):
            cannot_simulate("safetensors.torch.save under --shapes-only, whose values are invented")
        return save(tensors, *args, **kwargs)


def install() -> None:
    around(torch.nn.Parameter, "__new__")(_new_parameter)
    torch.nn.Parameter.__new__ = staticmethod(torch.nn.Parameter.__new__)
    around(torch.Tensor, "__reduce_ex__")(_reduce)
    torch.serialization.add_safe_globals([invented_tensor])
    around(torch, "load")(_load)
    after_import("safetensors", lambda module: around(module, "safe_open")(_safe_open))
    after_import("safetensors.torch", _save_only_headers)
