"""Runs half-precision calls that a GPU supports and the CPU doesn't, by computing in float32 and rounding back."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from accelenv_guest.simulator.machine import CPU, KIND
from accelenv_guest.simulator.tags import tensors_in

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
_GAP = re.compile(
    r"not implemented for '(Half|BFloat16|ComplexHalf)'|could not create a primitive|Unsupported dtype (Complex)?Half"
    r"|MKL FFT doesn't support tensors of type|mixed dtype \(CPU\)|DNNL does not support"
    r"|sparse_sampled_addmm: Expected self to be a floating-point or complex tensor, but got (Half|BFloat16)"
)
# Builds without MKL, as on a Mac or Arm, use PocketFFT. From any other call, these words are the user's own mistake.
_GAP_OF_POCKETFFT = re.compile(r"expected scalar type (Complex)?Double but found (Complex)?(Half|BFloat16)")
# A GPU has no half precision for these either.
_NOR_ON_A_GPU = re.compile(
    r"linalg_(?!vector_norm|cross|vecdot|norm)|cholesky|svd|qr|inverse|det$|lu_|triangular_solve|cdist|pdist|ctc_loss"
    r"|histogram|polar"
)
_NOR_ON_CUDA = re.compile(r"special_(airy_ai|\w*bessel_|\w*polynomial_|erfcx|log_ndtr|ndtri|zeta)")


def is_gap_of_the_cpu(func: Any, error: RuntimeError) -> bool:
    name = getattr(func, "__name__", "")
    if ("fft" in name or "stft" in name) and _GAP_OF_POCKETFFT.search(str(error)):
        return True
    if _NOR_ON_A_GPU.search(name) or (KIND == "cuda" and _NOR_ON_CUDA.match(name)):
        return False
    return bool(_GAP.search(str(error)))


def in_float32(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], error: RuntimeError) -> Any:
    narrow = next((each.dtype for each in tensors_in((args, kwargs)) if each.dtype in _WIDER), None)
    if narrow is None:
        raise error
    widened: dict[int, Any] = {}

    def widen(tensor: Any) -> Any:
        wide = tensor.to(_WIDER.get(tensor.dtype, tensor.dtype))
        widened[id(wide)] = tensor
        return wide

    def round_back(tensor: Any) -> Any:
        if (original := widened.get(id(tensor))) is not None:  # written in place
            return original if original is tensor else original.copy_(tensor)
        real = torch.float16 if narrow is torch.complex32 else narrow
        return tensor.to({torch.float32: real, torch.complex64: torch.complex32}.get(tensor.dtype, tensor.dtype))

    wide_args, wide_kwargs = tree_map_only(torch.Tensor, widen, (args, kwargs))
    with torch.autocast(CPU.type, enabled=False):
        return tree_map_only(torch.Tensor, round_back, func(*wide_args, **wide_kwargs))
