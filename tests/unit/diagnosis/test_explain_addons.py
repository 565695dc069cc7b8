"""Causes in add-ons, builds, versions and other vendors' GPUs: several wordings of each, and near misses."""

import pytest

from accelenv.diagnosis import remedies
from accelenv.diagnosis.causes import catalogue

NO_FILE = "cannot open shared object file: No such file or directory"
IN_LIBRARY = 'Traceback (most recent call last):\n  File "/env/site-packages/tuner/loop.py", line 9, in step\n'
IN_SCRIPT = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'

WORDINGS = {
    "extension-version-range": [
        "ImportError: Requires Flash-Attention version >=2.6.3,<=2.7.2 but got 2.8.3.",
        "AssertionError: MMEngine==0.6.0 is used but incompatible. Please install mmengine>=0.7.1, <1.0.0.",
        "ImportError: tokenizers>=0.19,<0.20 is required for a normal functioning of this module, but found 0.21.0.",
        "ImportError: Numba needs NumPy 2.1 or less. Got NumPy 2.3.",
        "RuntimeError: fastkernels requires triton>=3.1, but you have 2.3.0",
    ],
    "extension-without-gpu-build": [
        "RuntimeError: Not compiled with CUDA support",
        "RuntimeError: roi_align_forward_impl: implementation for device cuda:0 not found.",
        "ModuleNotFoundError: No module named 'mmcv._ext'",
        "ModuleNotFoundError: No module named 'fused_layer_norm_cuda'",
        "ImportError: cannot import name '_C' from 'detectron2' (/src/detectron2/__init__.py)",
        "NameError: name '_C' is not defined",
        "AssertionError: SM89 kernel is not available.",
        "AttributeError: module 'faiss' has no attribute 'StandardGpuResources'",
        "ValueError: This CTranslate2 package was not compiled with CUDA support",
        "NotImplementedError: No operator found\n    xFormers wasn't build with CUDA support",
    ],
    "kernel-needs-newer-gpu": [
        "ERROR: FP8 weights require a GPU with Compute Capability 8.9",
        "RuntimeError: bfloat16 is only supported on sm80 and later",
        "RuntimeError: FlashAttention only supports Ampere GPUs or newer.",
        "ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0.",
        "ValueError: The quantization method awq is not supported for the current GPU. Minimum capability: 75.",
        "ValueError: type fp8e4nv not supported in this architecture.",
        "ptxas k.ptx, line 80; error : Feature '.bf16' requires .target sm_80 or higher",
        "NotImplementedError: requires device with capability > (8, 0) but your GPU has capability (7, 5) (too old)",
    ],
    "build-isolation": [
        "BuildError: Build backend raised error: Showing the last lines\nModuleNotFoundError: No module named 'torch'",
        "PEP517 build of a dependency failed\n | ModuleNotFoundError: No module named 'torch'",
        "setup.py egg_info did not run successfully.\n  ModuleNotFoundError: No module named 'torch'",
        "The build backend returned an error\nModuleNotFoundError: No module named 'numpy'",
        "hint: This error likely indicates that `a` depends on `torch`, but doesn't declare it as a build dependency.",
        "AssertionError: Unable to pre-compile ops without torch installed.",
    ],
    "nvcc-missing": [
        "NameError: name 'bare_metal_version' is not defined",
        '  File "setup.py", line 9, in get_cuda_bare_metal_version\n'
        "TypeError: unsupported operand type(s) for +: 'NoneType' and 'str'",
        "OSError: CUDA_HOME environment variable is not set. Please set it to your CUDA install root.",
        "FileNotFoundError: [Errno 2] No such file or directory: 'nvcc'",
        "MissingCUDAException: CUDA_HOME does not exist, unable to compile CUDA op(s)",
        "/bin/sh: 1: /opt/cuda/bin/nvcc: not found",
        "CMake Error at CMakeLists.txt:3 (project):\n  No CMAKE_CUDA_COMPILER could be found.",
    ],
    "nvcc-torch-mismatch": [
        "RuntimeError: The detected CUDA version (13.0) mismatches the version that was used to compile",
        "RuntimeError: ('The detected CUDA version (%s) mismatches the version that was used to compilePyTorch (%s).",
        "RuntimeError: a version of Cuda that does not match the version used to compile Pytorch binaries.",
        "CUDA version 11.8 does not match the version torch was compiled with 12.1, unable to compile",
    ],
    "wheel-not-on-index": [
        "pytorch-cuda 12.9** does not exist (perhaps a typo or a missing channel).",
        "ERROR: No matching distribution found for torchvision==0.17.0+cu118",
        "ERROR: No matching distribution found for pyg-lib==0.4.0+pt22cu121",
        "ERROR: Could not find a version that satisfies the requirement tensorflow==1.15 (from versions: 2.16.1)",
        "ERROR: mmcv-2.1.0-cp39-cp39-win_amd64.whl is not a supported wheel on this platform.",
        "Because there is no version of torch==2.4.0+cu124 and you require it, your requirements are unsatisfiable.",
        "Because torch==2.1.0 has no wheels with a matching Python ABI tag",
    ],
    "removed-api": [
        "AttributeError: Unrecognized config option: jax_array",
        "AttributeError: 'Config' object has no attribute 'define_bool_state'",
        "ValueError: Unrecognized keyword arguments passed to DepthwiseConv2D: {'groups': 1}",
        "AttributeError: module 'jax.random' has no attribute 'KeyArray'",
        "AttributeError: `np.Inf` was removed in the NumPy 2.0 release. Use `np.inf` instead.",
        "ModuleNotFoundError: No module named 'torchvision.transforms.functional_tensor'",
        "ImportError: cannot import name 'cached_download' from 'huggingface_hub' (/env/huggingface_hub/__init__.py)",
        "ImportError: cannot import name 'triu' from 'scipy.linalg' (/env/scipy/linalg/__init__.py)",
        "TypeError: TrainingArguments.__init__() got an unexpected keyword argument 'evaluation_strategy'",
        f"{IN_LIBRARY}    unwrap(model, keep=True)\nTypeError: unwrap() got an unexpected keyword argument 'keep'",
        f"{IN_LIBRARY}    f()\nAttributeError: module 'torch' has no attribute 'int1'. Did you mean: 'int8'?",
    ],
    "changed-behaviour": [
        "AttributeError: module 'tensorflow' has no attribute 'Session'. Did you mean: 'version'?",
        "AttributeError: 'DynamicCache' object has no attribute 'get_max_length'",
    ],
    "torch-load-weights-only": [
        "_pickle.UnpicklingError: Can only build Tensor, Parameter, OrderedDict or types allowlisted",
        "_pickle.UnpicklingError: Unsupported operand 149",
        "_pickle.UnpicklingError: Weights only load failed. Re-running `torch.load` will likely succeed",
        "Unsupported global: GLOBAL omegaconf.ListConfig was not an allowed global by default.",
        "RuntimeError: Cannot use ``weights_only=True`` with TorchScript archives passed to ``torch.load``.",
    ],
    "mkl-too-new": [
        "ImportError: libtorch_cpu.so: undefined symbol: iJIT_IsProfilingActive",
        f"OSError: libmkl_intel_lp64.so.1: {NO_FILE}",
    ],
    "system-library-missing": [
        f"ImportError: libGL.so.1: {NO_FILE}",
        f"ImportError: libgthread-2.0.so.0: {NO_FILE}",
        f"OSError: libcurl.so.4: {NO_FILE}",
        f"python: error while loading shared libraries: libpython3.9.so.1.0: {NO_FILE}",
        "OSError: sndfile library not found",
        "RuntimeError: No audio I/O backend is available.",
        "Library not loaded: /opt/homebrew/opt/libomp/lib/libomp.dylib",
    ],
    "windows-dll-load": [
        'OSError: [WinError 1114] Error loading "C:\\torch\\lib\\c10.dll" or one of its dependencies.',
        "ImportError: DLL load failed while importing _pywrap_tensorflow_internal: Das Modul wurde nicht gefunden.",
    ],
    "dtype-unsupported-on-device": [
        "TypeError: BFloat16 is not supported on MPS",
        "TypeError: Trying to convert Float8_e5m2 to the MPS backend but it does not have support for that dtype.",
        "RuntimeError: \"LayerNormKernelImpl\" not implemented for 'Half'",
        "ValueError: Type fp16 is not supported on your device.",
    ],
    "julia-cuda-runtime": [
        "┌ Error: CUDA.jl could not find an appropriate CUDA runtime to use.",
        "ERROR: CUDA runtime not found\nStacktrace:\n [1] error(s::String)",
        "┌ Error: You are using CUDA 12.4.0, but CUDA.jl was precompiled for CUDA 11.8.0.",
    ],
    "xpu-engine-failed": [
        "RuntimeError: could not create an engine",
        "Device: xpu\nRuntimeError: could not create a primitive",
    ],
    "rocm-arch-unsupported": [
        "torch.AcceleratorError: HIP error: no kernel image is available for execution on the device",
        '"hipErrorNoBinaryForGpu: Unable to find code object for all current devices!"',
        "rocBLAS error: Cannot read /opt/rocm/library/TensileLibrary.dat: Illegal seek for GPU arch : gfx1032",
    ],
    "rocm-driver-fault": [
        "amdgpu 0000:03:00.0: GPU reset(2) succeeded!",
        "amdgpu 0000:03:00.0: ring comp_1.1.0 timeout",
        "[drm] *ERROR* MES failed to response msg=3",
        "amdgpu: qcm fence wait loop timeout expired",
        "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x7f. Reason: Page not present",
        "HW Exception by GPU node-1 (Agent handle: 0x1) reason :GPU Hang",
        "amdgpu 0000:03:00.0: amdgpu: GPU reset begin!",
    ],
}

NEAR_MISSES = [
    "_pickle.UnpicklingError: Weights only load failed. WeightsUnpickler error: Unsupported operand 118",
    "TypeError: unsupported operand type(s) for +: 'NoneType' and 'str'",
    "AttributeError: Unrecognized config option: jax_enable_x46",
    "ValueError: Unrecognized keyword arguments passed to Dense: {'unit': 3}",
    "amdgpu 0000:03:00.0: ring gfx_0.0.0 uses VM inv eng 0\nusb 1-1: timeout",
    "ValueError: bf16 requires an adapter",
    f"{IN_SCRIPT}    f()\nAttributeError: module 'torch' has no attribute 'tesnor'. Did you mean: 'tensor'?",
    f"{IN_SCRIPT}    f()\nAttributeError: module 'torch.nn' has no attribute 'relu'. Did you mean: 'ReLU'?",
    f"{IN_SCRIPT}    f(epohcs=1)\nTypeError: train() got an unexpected keyword argument 'epohcs'",
    f"{IN_LIBRARY}    cls(**kwargs)\nTypeError: Net.__init__() got an unexpected keyword argument 'dpeth'",
    f"{IN_LIBRARY}    model(x, y=y)\nTypeError: Net.forward() got an unexpected keyword argument 'y'",
    "AttributeError: module 'torch_helpers' has no attribute 'seed'",
    "AttributeError: partially initialized module 'numpy' has no attribute 'array'",
    "AttributeError: 'NoneType' object has no attribute 'shape'",
    "ImportError: cannot import name 'Net' from 'models' (/src/models.py)",
    "ImportError: cannot import name 'Datset' from 'datasets' (/env/datasets.py). Did you mean: 'Dataset'?",
    "ModuleNotFoundError: No module named 'datasets.coco'; 'datasets' is not a package",
    "ModuleNotFoundError: No module named 'datasets.coco'",
    "NameError: name 'c' is not defined",
    "Getting requirements to build wheel ... done\nModuleNotFoundError: No module named 'torch'",
    "Retrying after connection broken by 'NewConnectionError'\nERROR: No matching distribution found for torch",
    "DeprecationWarning: `np.int` is a deprecated alias for the builtin `int`.",
    "FutureWarning: You are using `torch.load` with `weights_only=False` (the current default value)",
    "UserWarning: The detected CUDA version (12.4) has a minor version mismatch with the version that was used"
    " to compile PyTorch (12.1).",
    "Installed CUDA version 12.4 does not match the version torch was compiled with 12.1 but since the APIs",
    "RuntimeError: \"nll_loss_forward_reduce_cuda_kernel_2d_index\" not implemented for 'Int'",
    "RuntimeError: could not create a primitive descriptor for a convolution forward propagation primitive",
    f"UserWarning: Failed to load image Python extension: 'libjpeg.so.9: {NO_FILE}'",
    f"Could not load dynamic library 'libhdfs.so'; dlerror: libhdfs.so: {NO_FILE}",
    f"ImportError: libcudart.so.11.0: {NO_FILE}",
    f"ImportError: libtorch_cuda_cu.so: {NO_FILE}",
    "AssertionError: Torch not compiled with CUDA enabled",
    "AttributeError: module 'torch._C' has no attribute '_cuda_setDevice'",
    "TypeError: Trying to convert Double to the MPS backend but it does not have support for that dtype.",
    'OSError: [WinError 1455] The paging file is too small. Error loading "cudnn.dll" or one of its dependencies.',
    "RuntimeError: CUDA error: unspecified launch failure",
]


def ids(log):
    return [match.cause.id for match in remedies.with_advice(remedies.read(log.encode()), remedies.Evidence()).causes]


@pytest.mark.parametrize("cause", WORDINGS)
def test_each_wording_gives_its_cause_first(cause):
    assert {log: ids(log)[:1] for log in WORDINGS[cause]} == {log: [cause] for log in WORDINGS[cause]}


def test_near_misses_get_none_of_these_causes():
    assert set(WORDINGS) <= set(catalogue())
    assert {log: wrong for log in NEAR_MISSES if (wrong := set(ids(log)) & set(WORDINGS))} == {}
