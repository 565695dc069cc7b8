"""The memory that cuBLAS, cuDNN and the attention kernels take from torch's allocator, beside their results."""

from __future__ import annotations

import functools
import os
import re
import threading
from collections.abc import Callable
from typing import Any

import torch

from accelenv_guest.simulator.card import CAPABILITY, TORCH
from accelenv_guest.simulator.machine import Place
from accelenv_guest.simulator.memory import trace

# Called with an operator's place, arguments and result.
Kernel = Callable[[Place, Any, Any], None]

_KIB, _MIB = 1 << 10, 1 << 20
_kept: dict[tuple[Any, ...], trace.Allocation] = {}


@functools.cache
def _cublas_bytes() -> int:
    """As parseChosenWorkspaceSize in ATen's CublasHandlePool.cpp."""
    if chosen := re.findall(r":([0-9]+):([0-9]+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", "")):
        return sum(int(size) * int(count) for size, count in chosen) * _KIB
    is_large = CAPABILITY[0] == 9 or (CAPABILITY[0] > 9 and TORCH >= (2, 10))
    return 32 * _MIB if is_large else 8 * _MIB + 128 * _KIB


def _keep(library: str, place: Place, size: int) -> None:
    """Each thread has a handle with a workspace, for good. A GPU's backward pass has a thread of its own."""
    owner = library, place, "backward" if torch._C._current_graph_task_id() >= 0 else threading.current_thread().name
    if owner not in _kept:
        _kept[owner] = trace.workspace(place, size)


def _product(place: Place, args: Any, result: Any) -> None:
    _keep("cuBLAS", place, _cublas_bytes())


def _product_with_bias(place: Place, args: Any, result: Any) -> None:
    _product(place, args, result)
    if args[0].ndim == 1:
        _keep("cuBLASLt", place, _MIB)


def _transposed_copies(place: Place, image: Any, weight: Any, output: Any, groups: int) -> None:
    """Tensor cores want channels last, so cuDNN transposes other operands into its workspace.

    Which algorithm it picks isn't known here. Others need less, or for Winograd and FFT more.
    """
    if image.dtype is torch.float32:
        # Asking `allow_tf32` raises an error in a program that has used the newer switch.
        conv = getattr(torch.backends.cudnn, "conv", None)
        is_tf32 = conv.fp32_precision == "tf32" if conv else torch.backends.cudnn.allow_tf32
        has_tensor_cores = CAPABILITY >= (8, 0) and is_tf32
    else:
        has_tensor_cores = CAPABILITY >= (7, 0) and image.element_size() == 2
    is_depthwise = groups == image.size(1)
    is_product = weight.shape[2:].numel() == 1
    is_channels_last = any(each.stride(1) == 1 for each in (image, weight))
    if has_tensor_cores and not (is_depthwise or is_product or is_channels_last):
        trace.workspace(place, sum(each.numel() for each in (image, weight, output)) * image.element_size())


def _convolution(place: Place, args: Any, result: Any) -> None:
    _transposed_copies(place, args[0], args[1], result, args[8])


def _convolution_backward(place: Place, args: Any, result: Any) -> None:
    _transposed_copies(place, args[1], args[2], args[0], args[9])


def _attention(place: Place, args: Any, result: Any) -> None:
    """Its results are all that it needs."""


def _attention_backward(place: Place, args: Any, result: Any) -> None:
    """Flash attention adds up the query's gradient in float32, and gives shared keys and values one for each head."""
    query, key = args[1:3]
    groups = query.size(1) // max(key.size(1), 1)
    trace.workspace(place, 4 * query.numel() + (2 * groups * key.nbytes if groups > 1 else 0))


def _softmax_backward(place: Place, args: Any, result: Any) -> None:
    """SoftMax.cu first multiplies the gradient by the output."""
    trace.workspace(place, args[1].nbytes)


def _of_another_library(place: Place, args: Any, result: Any) -> None:
    """What it needs isn't known."""


_KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "addmv", "baddbmm", "addbmm", "_int_mm", "_scaled_mm"), _product),
    **dict.fromkeys(("addmm", "_addmm_activation"), _product_with_bias),
    "_softmax_backward_data": _softmax_backward,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
}


def kernel_of(operator: Any) -> Kernel | None:
    """What takes the operator's workspace, if a library runs it or it has a temporary."""
    return _KERNELS.get(operator.overloadpacket.__name__) if operator.namespace == "aten" else _of_another_library


def is_compiled_away(kernel: Kernel | None) -> bool:
    """torch.compile calls a library's kernels as they are, and fuses all others."""
    return kernel in (None, _softmax_backward)


def is_attention(kernel: Kernel | None) -> bool:
    return kernel in (_attention, _attention_backward)
