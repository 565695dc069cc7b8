"""Functions that create tensors. A tensor among their arguments is only a size or data, so it may be anywhere."""

from __future__ import annotations

from typing import Any

import torch

from accelenv_guest.hooks import around
from accelenv_guest.simulator import mode, places
from accelenv_guest.simulator.calls import Arguments, Keywords, create
from accelenv_guest.simulator.machine import CPU, SETTINGS, process
from accelenv_guest.simulator.memory.limit import require_room_for_result
from accelenv_guest.simulator.mode import handles
from accelenv_guest.simulator.rules.layers import require_together
from accelenv_guest.simulator.rules.mismatches import two_devices
from accelenv_guest.simulator.tags import MIXED, common_place, mark, place_of, tensors_in


@handles(
    *"""empty empty_strided empty_permuted zeros ones full eye arange range linspace logspace rand randn randint
    randperm scalar_tensor tril_indices triu_indices bartlett_window blackman_window hamming_window hann_window
    kaiser_window fft_fftfreq fft_rfftfreq""".split()  # noqa: SIM905
)
def _from_nothing(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    out = kwargs.get("out")
    default = (process.default_place or CPU) if out is None else place_of(out)
    if SETTINGS.memory and out is None:
        place = default if kwargs.get("device") is None else places.resolve(kwargs["device"])[0]
        if place is not CPU:
            require_room_for_result(place, func, args, {**kwargs, "device": None})
    return create(func, args, kwargs, default)


@handles("tensor", "as_tensor", "asarray")
def _from_data(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    data = args[0] if args else kwargs.get("data", kwargs.get("obj"))
    default = place_of(data) if isinstance(data, torch.Tensor) else (process.default_place or CPU)
    return create(func, args, kwargs, default)


@handles(*(f"sparse_{layout}_tensor" for layout in ("coo", "csr", "csc", "bsr", "bsc", "compressed")))
def _from_parts(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """A sparse tensor goes where its values are. Only `device=` also brings COO's indices there."""
    parts = [each for each in (*args, kwargs.get("values")) if isinstance(each, torch.Tensor)]
    is_moved = kwargs.get("device") is not None or process.default_place is not None
    if func.__name__ == "sparse_coo_tensor" and len(parts) == 2 and not is_moved:
        require_together(parts[0], parts[1], two_devices("{}", "{}"))
    place = common_place(parts[-1:])
    return create(func, args, kwargs, CPU if place in (None, MIXED) else place)


def install() -> None:
    # These functions don't go through the mode. `from_numpy` is wrapped only so that a fault can name its line.
    @around(torch, "from_numpy")
    def _(convert: Any, array: Any) -> Any:
        return mark(convert(array), CPU)

    @around(torch._C._nested, "nested_tensor")
    def _(build: Any, *args: Any, **kwargs: Any) -> Any:
        if not mode.is_active():
            return build(*args, **kwargs)
        with mode.suspended():
            first = next(tensors_in(args), None)
            return create(build, args, kwargs, CPU if first is None else place_of(first))

    for owner in (torch, torch.utils.dlpack):

        @around(owner, "from_dlpack")
        def _(convert: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
            with torch._C.DisableTorchFunction():
                place = place_of(source) if isinstance(source, torch.Tensor) else CPU
                return mark(convert(source, *args, **kwargs), place)

    for name in ("_wrap_functional_tensor", "_unwrap_functional_tensor"):

        @around(torch._functorch.eager_transforms, name)
        def _(convert: Any, tensor: Any, *args: Any) -> Any:
            return mark(convert(tensor, *args), place_of(tensor))
