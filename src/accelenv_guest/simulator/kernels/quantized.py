"""bitsandbytes. Its own operators for the CPU give the values, and the handlers here add what CUDA's would allocate."""

from __future__ import annotations

import functools
from typing import Any

import torch

from accelenv_guest.hooks import after_import, around, replace, returning
from accelenv_guest.simulator import faults, mode
from accelenv_guest.simulator.calls import Arguments, Keywords, compute, run_on
from accelenv_guest.simulator.machine import CPU, KIND
from accelenv_guest.simulator.memory.ledger import PARAMETERS
from accelenv_guest.simulator.mode import handles
from accelenv_guest.simulator.rules.layers import argument
from accelenv_guest.simulator.shapes.values import SHAPES_ONLY, is_invented
from accelenv_guest.simulator.tags import give_role, mark, place_of, storage_of, tensors_in

# With more rows than this, no card has a fused 4-bit product (`_gemm_4bit_custom_max_m` in backends/cuda/ops.py).
_MOST_FUSED_ROWS = 1536


@handles("bitsandbytes::gemm_4bit")
def _product_in_4_bits(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    inputs, shape = argument(args, kwargs, 0, "A"), argument(args, kwargs, 2, "shapeB")
    place = place_of(inputs)
    if place is not CPU and inputs.shape[:-1].numel() > _MOST_FUSED_ROWS:
        _unpacked_weight = mark(torch.empty(shape, dtype=inputs.dtype), place)
    return compute(func, args, kwargs)


@handles("bitsandbytes::int8_scaled_mm")
def _product_in_8_bits(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    inputs, weight = argument(args, kwargs, 0, "A"), argument(args, kwargs, 1, "B")
    if (place := place_of(inputs)) is not CPU:
        _unscaled = mark(torch.empty(*inputs.shape[:-1], len(weight), dtype=torch.int32), place)
    return compute(func, args, kwargs)


@handles("bitsandbytes::int8_mixed_scaled_mm")
def _product_with_outliers(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    outliers, bias = argument(args, kwargs, 5, "outlier_cols"), argument(args, kwargs, 6, "bias")
    if outliers is not None and outliers.numel() and not any(map(is_invented, tensors_in(args))):
        return compute(func, args, kwargs)
    with mode.switched_on():
        output = torch.ops.bitsandbytes.int8_scaled_mm.default(*args[1:5], bias=bias, dtype=args[0].dtype)
        return output, args[0].new_empty(0)


@handles("bitsandbytes::int8_vectorwise_quant")
def _quantize_rows(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Without values, no column is an outlier. Real models have a handful among thousands."""
    if not (is_invented(args[0]) and argument(args, kwargs, 1, "threshold")):
        return compute(func, args, kwargs)
    quantized, scales, _ = compute(func, args[:1], {})
    return quantized, scales, mark(torch.empty(0, dtype=torch.int64), place_of(args[0]))


@handles("bitsandbytes::int8_double_quant")
def _quantize_rows_and_columns(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    if not is_invented(args[0]):
        return compute(func, args, kwargs)
    quantize = torch.ops.bitsandbytes.int8_vectorwise_quant.default
    with mode.switched_on():
        rows, row_scales, outliers = quantize(*args, **kwargs)
        return rows, rows.clone(), row_scales, args[0].new_empty(args[0].shape[-1], dtype=torch.float32), outliers


@handles("bitsandbytes::optimizer_update_32bit", "bitsandbytes::optimizer_update_8bit_blockwise")
def _update(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Paged state seems to be on the CPU, as it does beside a real GPU. The library has checked the devices itself."""
    operands = list(tensors_in(args[1:5]))  # the gradient, the parameter and its two states
    if not any(map(is_invented, operands)):
        return run_on(place_of(operands[1]), func, args, kwargs)
    for each in operands[1:]:
        storage_of(each)._invented = True
    return None


def _paged(*shape: int, dtype: Any = torch.float32, device: Any = None) -> Any:
    """The driver moves this memory between the GPU and the CPU as needed. torch's allocator never sees it."""
    _note_paging()
    state = torch.zeros(() if SHAPES_ONLY else shape, dtype=dtype, device=CPU).expand(shape)
    storage_of(state)._invented = SHAPES_ONLY
    state.is_paged, state.page_deviceid = True, getattr(device, "index", 0)
    return state


@functools.cache
def _note_paging() -> None:
    message = (
        "The paged optimizer's state is not counted: it moves to the CPU's memory when the GPU's is full, "
        "which slows the step."
    )
    faults.record(event="note", message=message)


def _change_functions(module: Any) -> None:
    replace(module, get_paged=_paged, prefetch_tensor=returning(None))

    @around(module, "fill")
    def _(fill: Any, tensor: Any, value: float, *args: Any, **kwargs: Any) -> None:
        if not is_invented(tensor):
            tensor.fill_(value)

    @around(module, "quantize_4bit")
    def _(quantize: Any, *args: Any, **kwargs: Any) -> Any:
        packed, state = quantize(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            for each in tensors_in([packed, vars(state), vars(state.state2) if state.nested else ()]):
                give_role(each, PARAMETERS)
        return packed, state


def install() -> None:
    if KIND == "cuda":
        # It then loads its library for the CPU.
        after_import("bitsandbytes.cuda_specs", lambda module: replace(module, get_cuda_specs=returning(None)))
        after_import("bitsandbytes.functional", _change_functions)
