"""Sizes, dtypes and layouts that a CPU kernel takes and its CUDA counterpart doesn't.

Sources are in aten/src/ATen/native. A limit without `until` is in both torch 2.6 and 2.16. One with it ends at the
newest release in which it was seen, in the source, on a GPU, or in the dtypes of torch's own operator tests.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from accelenv_guest.simulator.calls import Arguments, Handler, Keywords
from accelenv_guest.simulator.faults import refuse
from accelenv_guest.simulator.machine import CPU, KIND
from accelenv_guest.simulator.mode import wrap_handlers
from accelenv_guest.simulator.rules import declarations
from accelenv_guest.simulator.rules.declarations import TORCH_VERSION, Version
from accelenv_guest.simulator.rules.determinism import cudnn_accepts
from accelenv_guest.simulator.rules.layers import RecurrentCall, argument
from accelenv_guest.simulator.rules.support import missing_dtype
from accelenv_guest.simulator.tags import place_of, tensors_in

Check = Callable[[Arguments, Keywords], None]
_HALVES = (torch.float16, torch.bfloat16)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_CAST = "CUDA doesn't have it for this dtype: cast with `.float()`."


def _inputs(args: Arguments, kwargs: Keywords) -> list[Any]:
    return list(tensors_in((args, kwargs)))


def _lacks(kernel: str, *dtypes: Any) -> Check:
    def check(args: Arguments, kwargs: Keywords) -> None:
        inputs = _inputs(args, kwargs)
        promoted = torch.result_type(*inputs) if len(inputs) == 2 else inputs[0].dtype
        if promoted == inputs[0].dtype and promoted in dtypes and all(each.numel() for each in inputs):
            refuse("missing-dtype", missing_dtype(kernel, inputs[0]), fix=_CAST)

    return check


def _refuses(dtype: Any, problem: str) -> Check:
    def check(args: Arguments, kwargs: Keywords) -> None:
        if _inputs(args, kwargs)[0].dtype == dtype:
            refuse("missing-dtype", RuntimeError(problem), fix=_CAST)

    return check


def _scattered_dtypes(args: Arguments, kwargs: Keywords) -> None:
    target, reduction = _inputs(args, kwargs)[0], argument(args, kwargs, 4, "reduce")
    if reduction != "sum" and (target.dtype is torch.bool or target.is_complex()):
        refuse("missing-dtype", missing_dtype("cuda_scatter_gather_base_kernel_func", target), fix=_CAST)


def _sparse_reduction(args: Arguments, kwargs: Keywords) -> None:
    if not argument(args, kwargs, 2, "reduce"):
        return
    declared = declarations.of(torch.ops.aten._sparse_mm_reduce_impl.default)
    if declared and not any("CUDA" in key for key in declared.kernels):
        problem = "Could not run 'aten::_sparse_mm_reduce_impl' with arguments from the 'SparseCsrCUDA' backend."
        refuse("missing-operator", NotImplementedError(problem), fix="Drop `reduce=`, or compute it on the CPU.")


def _coo_product(args: Arguments, kwargs: Keywords) -> None:
    sparse = [each for each in args if isinstance(each, torch.Tensor) and each.is_sparse]
    if len(sparse) == 1 and sparse[0].dtype in _HALVES and sparse[0]._nnz():
        fix = "Multiply in float32 with autocast switched off, or use `.to_sparse_csr()`."
        refuse("missing-dtype", missing_dtype("addmm_sparse_cuda", sparse[0]._values()), fix=fix)


def _int8_product_sizes(args: Arguments, kwargs: Keywords) -> None:
    first, second = _inputs(args, kwargs)[:2]
    if first.ndim != 2 or second.ndim != 2:
        return
    fix = "Pad the matrices: the first needs more than 16 rows, and both need a multiple of 8 columns."
    if len(first) <= 16:
        problem = f"self.size(0) needs to be greater than 16, but got {len(first)}"
        refuse("kernel-limit", RuntimeError(problem), fix=fix)
    for name, columns in (("self", first.shape[1]), ("mat2", second.shape[1])):
        if columns == 0 or columns % 8:
            problem = f"{name}.size(1) needs to be greater than 0 and a multiple of 8, but got {columns}"
            refuse("kernel-limit", RuntimeError(problem), fix=fix)


def _least_squares_driver(args: Arguments, kwargs: Keywords) -> None:
    if str(kwargs.get("driver") or "gels").lower() != "gels":
        error = RuntimeError("torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA")
        refuse("kernel-limit", error, fix="Drop `driver=` if the matrix has full rank. Otherwise solve it on the CPU.")


def _contiguous_state(args: Arguments, kwargs: Keywords) -> None:
    if not (call := RecurrentCall.of(args)) or not cudnn_accepts(args[0]):
        return
    for name, state in zip(("hx", "cx"), tensors_in(call.hidden), strict=False):
        # Autocast's cast makes a copy.
        if not state.is_contiguous() and not torch.is_autocast_enabled(KIND):
            error = RuntimeError(f"rnn: {name} is not contiguous")
            refuse("kernel-limit", error, fix="cuDNN needs a dense initial state: pass it with `.contiguous()`.")


class Limit(NamedTuple):
    functions: str
    source: str
    check: Check
    until: Version = (99, 0)


_LIMITS = [
    Limit("lstm gru rnn_tanh rnn_relu", "cudnn/RNN.cpp", _contiguous_state),
    Limit("_int_mm", "cuda/Blas.cpp", _int8_product_sizes),
    Limit("linalg_lstsq", "BatchLinearAlgebra.cpp", _least_squares_driver),
    Limit("histc", "cuda/SummaryOps.cu", _refuses(torch.float16, "HalfTensor is not supported")),
    Limit("histc", "cuda/SummaryOps.cu", _lacks("histc", torch.bfloat16, torch.bool, torch.complex64)),
    Limit(
        "max_pool1d max_pool1d_with_indices",
        "cuda/DilatedMaxPool2d.cu",
        _lacks("max_pool2d_with_indices_out_cuda_frame", *_INTEGERS),
    ),
    Limit("scatter_reduce scatter_reduce_", "cuda/ScatterGatherKernel.cu", _scattered_dtypes),
    Limit("mm matmul __matmul__ _sparse_mm", "sparse/cuda/SparseCUDATensorMath.cu", _coo_product, until=(2, 11)),
    Limit("_sparse_mm", "native_functions.yaml", _sparse_reduction),
    Limit("igamma igamma_ special_gammainc", "cuda/IGammaKernel.cu", _lacks("igamma_cuda", *_HALVES)),
    Limit("igammac igammac_ special_gammaincc", "cuda/IGammaKernel.cu", _lacks("igammac_cuda", *_HALVES)),
    Limit("angle", "cuda/UnaryComplexKernels.cu", _lacks("angle_cuda", *_HALVES), until=(2, 11)),
    Limit("nextafter nextafter_", "cuda/StepKernel.cu", _lacks("nextafter_cuda", torch.float16), until=(2, 4)),
    Limit(
        "sort argsort msort",
        "cuda/Sort.cpp",
        _refuses(torch.bool, "Sort currently does not support bool dtype on CUDA."),
        until=(2, 4),
    ),
]


def _checked(check: Check, handler: Handler) -> Handler:
    def handle(func: Any, args: Arguments, kwargs: Keywords) -> Any:
        first = next(tensors_in((args, kwargs)), None)
        if first is not None and place_of(first) is not CPU:
            check(args, kwargs)
        return handler(func, args, kwargs)

    return handle


def install() -> None:
    """This must come before autocast's, so that the limits see the dtypes that autocast has chosen."""
    for limit in _LIMITS:
        if KIND == "cuda" and limit.until >= TORCH_VERSION:
            wrap_handlers(limit.functions, functools.partial(_checked, limit.check))
