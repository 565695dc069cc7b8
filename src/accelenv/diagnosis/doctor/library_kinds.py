"""Telling from a shared library's name who should supply it."""

from __future__ import annotations

import re

TORCH = re.compile(r"lib(c10|torch)(_(cpu|python|cuda|xpu|hip)(_cu|_cpp)?)?\.so")
GPU_SIDE_OF_TORCH = re.compile(r"lib(c10|torch)_(cuda|xpu|hip)")
GPU_RUNTIME = re.compile(
    r"lib(cu(dart|blas|dnn|fft|file|pti|rand|solver|sparse|tensor)|nccl|npp|nv(rtc|jpeg|JitLink|shmem|ToolsExt|vm)"
    r"|sycl|ur_|mkl_sycl|ccl|pti_view|amdhip|hip(blas|fft|rand|rtc|solver|sparse)|roc(blas|fft|rand|solver|sparse))"
)
# The rules about the machine judge the driver. Without a GPU, nothing that needs these is loaded.
DRIVER = re.compile(r"lib(cuda\.so|nvidia-|nvcuvid|nvoptix|ze_|OpenCL|hsa-)")
# Packages look for these only when the feature is used: MPI and its fabrics, TensorRT, FFmpeg, SoX and Java.
ON_DEMAND = re.compile(
    r"lib(mpi|pmi|uc[cmpst]\.|fabric|ibverbs|rdmacm|mlx5|nv(infer|onnxparser|parsers)"
    r"|av(codec|device|filter|format|util)\.|sw(resample|scale)\.|sox\.|jvm\.)"
)
