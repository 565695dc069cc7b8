"""Calls that a device refuses even with all operands on it: it lacks the kernel, the dtype or a deterministic form."""

from __future__ import annotations

import functools
import os
import re
import warnings
from typing import Any

import torch

from accelenv_guest.simulator.faults import refuse
from accelenv_guest.simulator.machine import HAS_FP64, KIND, process
from accelenv_guest.simulator.rules import declarations, determinism
from accelenv_guest.simulator.tags import tag_of, tensors_in


class _Verdicts:
    def __init__(self) -> None:
        self.passed: set[Any] = set()  # the kinds of call that have been checked and allowed
        self.refusals = 0
        self.backward_is_new = False  # whether the next backward pass can meet an operator for the first time
        self.device_steps: set[str] = set()  # the kinds of backward step that calls on the device have recorded
        self.device_lost_to = ""  # describes the device-side assert, if there has been one

    def lose_device(self, cause: str) -> None:
        """Refuse every later kernel. After `cudaErrorAssert`, CUDA can't be used until the process restarts."""
        self.device_lost_to = self.device_lost_to or cause
        self.passed.clear()
        process.careful = True


verdicts = _Verdicts()
_WIDE = (torch.float64, torch.complex128)

# Operators that CUDA has for floating point only, each with the kernel name that its error gives.
_NO_INTEGERS_ON_CUDA = {
    "mm": "addmm_cuda",
    "addmm": "addmm_cuda",
    "addbmm": "addmm_cuda",
    "bmm": "baddbmm_cuda",
    "baddbmm": "baddbmm_cuda",
    "_trilinear": "baddbmm_cuda",
    "mv": "addmv_impl_cuda",
    "addmv": "addmv_impl_cuda",
    "dot": "dot",
    "vdot": "dot",
    "convolution": "slow_conv2d_cuda",
    "avg_pool2d": "avg_pool2d_out_cuda_frame",
    "avg_pool3d": "avg_pool3d_out_cuda",
    "max_pool2d_with_indices": "max_pool2d_with_indices_out_cuda_frame",
    "max_pool3d_with_indices": "max_pool3d_with_indices_out_frame",
    "upsample_bilinear2d": "upsample_bilinear2d_out_frame",
    "_upsample_bilinear2d_aa": "upsample_bilinear2d_out_frame",
    "upsample_bicubic2d": "upsample_bicubic2d_out_frame",
    "_upsample_bicubic2d_aa": "upsample_bilinear2d_out_frame",
}
_NOT_ON_CUDA = {"histogram", "_histogramdd_bin_edges", "_histogramdd_from_bin_cts", "_histogramdd_from_bin_tensors"}

# These work on MPS without a declared kernel: through a composite's MPS branch, Python, or a fallback to the CPU.
_SERVED_ON_MPS = re.compile(
    r"native_group_norm|embedding_renorm_|_linalg_svd|_slow_conv|slow_conv|upsample_nearest3d|im2col|col2im|_thnn_"
    r"|native_dropout|_native_multi_head|_transformer_encoder|_transform_bias|_masked_softmax|_fused_|_prelu|_nested"
    r"|_assert_async|_efficientzerotensor|_to_sparse|_convert_indices|_addmm_activation|_weight_norm|_batch_norm"
    r"|batch_norm_|_safe_softmax|_foreach|is_set_to|_empty_affine"
)


def _refuse(kind: str, error: Exception, fix: str, stray: Any = None) -> None:
    verdicts.refusals += 1
    refuse(kind, error, stray, fix)


def check(operator: Any, args: Any, kwargs: dict[str, Any]) -> None:
    if operator.namespace != "aten":
        return
    if verdicts.device_lost_to and not operator.is_view:
        _refuse_on_lost_device()
    if KIND == "mps":
        _check_mps_kernel(operator)
    elif KIND == "cuda":
        _check_cuda_kernel(operator._opname, args)
        if torch.are_deterministic_algorithms_enabled():
            require_determinism(determinism.objection_to_operator(operator, args, kwargs))


def _check_cuda_kernel(name: str, args: Any) -> None:
    if name in _NOT_ON_CUDA:
        problem = f"Could not run 'aten::{name}' with arguments from the 'CUDA' backend."
        _refuse("missing-operator", NotImplementedError(problem), "Compute it on the CPU, after `.cpu()`.")
    if kernel := _NO_INTEGERS_ON_CUDA.get(name.removesuffix("_")):
        first = args[0]
        if not (first.is_floating_point() or first.is_complex()) and all(each.numel() for each in tensors_in(args)):
            error = missing_dtype(kernel, first)
            _refuse("missing-dtype", error, "CUDA has it for floating point only: cast with `.float()`.", first)


def dtype_name(tensor: Any) -> str:
    """The name that torch's C++ errors use, such as Half."""
    return str(tensor.type().rpartition(".")[2].removesuffix("Tensor"))


def missing_dtype(kernel: str, tensor: Any) -> Exception:
    return _missing_dtype_error()(f"\"{kernel}\" not implemented for '{dtype_name(tensor)}'")


@functools.cache
def _missing_dtype_error() -> type[Exception]:
    """Provoke the same error on the CPU, as its class differs between releases."""
    try:
        torch.zeros(1, dtype=torch.int64, device="cpu").softmax(0)
    except RuntimeError as error:
        return type(error)
    return RuntimeError


@functools.cache
def is_missing_on_mps(operator: Any) -> bool:
    declaration = declarations.of(operator)
    return bool(
        declaration
        and {"CPU", "CUDA"} <= declaration.kernels
        and not any(key == "MPS" or key.startswith("Composite") for key in declaration.kernels)
        and not _SERVED_ON_MPS.match(operator._opname)
    )


# Read once, as torch reads it when it is loaded.
_MPS_FALLS_BACK = os.environ.get("PYTORCH_ENABLE_MPS_FALLBACK", "0") != "0"


def _check_mps_kernel(operator: Any) -> None:
    if is_missing_on_mps(operator) and not _MPS_FALLS_BACK:
        problem = (
            f"The operator '{operator.name()}' is not currently implemented for the MPS device. As a temporary fix, "
            "you can set the environment variable `PYTORCH_ENABLE_MPS_FALLBACK=1` to use the CPU as a fallback."
        )
        fix = "Compute it on the CPU, after `.cpu()`, or set PYTORCH_ENABLE_MPS_FALLBACK=1 before torch is imported."
        _refuse("missing-operator", NotImplementedError(problem), fix)


def require_determinism(objection: determinism.Objection | None) -> None:
    if objection is None or not torch.are_deterministic_algorithms_enabled():
        return
    if torch.is_deterministic_algorithms_warn_only_enabled():
        warnings.warn(objection.problem, stacklevel=2)
    else:
        _refuse("nondeterministic-operator", RuntimeError(objection.problem), objection.fix)


def device_side_assert() -> Exception:
    error: Exception = getattr(torch, "AcceleratorError", RuntimeError)("CUDA error: device-side assert triggered")
    error.__suppress_context__ = True  # a GPU never raises the CPU's error
    return error


def _refuse_on_lost_device() -> None:
    verdicts.refusals += 1
    fix = f"A GPU is unusable after an assert, even one that is caught. Correct the first: {verdicts.device_lost_to}"
    refuse("device-side-assert", device_side_assert(), fix=fix, repairable=False)


_FLOAT64_FIX = "Cast before the move, as in `x.float().to(device)`. NumPy's default is float64."
# These operators only copy or fill memory, so they work on float64 without FP64 arithmetic.
_COPIES = {"clone", "empty_like", "new_empty", "_local_scalar_dense", "set_", "resize_", "zero_", "zeros_like"}


def refuse_float64_on_mps(tensor: Any, source: Any = None) -> None:
    if KIND == "mps" and tensor.dtype in _WIDE:
        problem = (
            "Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64. "
            "Please use float32 instead."
        )
        _refuse("no-float64", TypeError(problem), _FLOAT64_FIX, source)


def refuse_float64_kernel(tensors: list[Any]) -> None:
    """An Intel GPU without FP64 can store and copy float64, but fails at the first kernel that computes with it."""
    if KIND == "xpu" and not HAS_FP64 and (wide := [each for each in tensors if each.dtype in _WIDE]):
        error = RuntimeError("Required aspect fp64 is not supported on the device")
        _refuse(
            "no-float64",
            error,
            f"{_FLOAT64_FIX} `--fp64` simulates a GPU that has it.",
            next(filter(tag_of, wide), None),
        )


def check_float64(operator: Any, inputs: list[Any], result: Any) -> None:
    if HAS_FP64 or operator.is_view:
        return
    outputs = list(tensors_in(result))
    # A float64 input has already been reported, and was let through by --keep-going.
    if not any(each.dtype in _WIDE for each in inputs):
        for each in outputs:
            refuse_float64_on_mps(each)
    converts = len({each.dtype for each in inputs + outputs}) > 1
    if operator._opname not in _COPIES and (converts or operator._opname not in ("copy_", "_to_copy")):
        refuse_float64_kernel(inputs + outputs)
