"""The many wordings of each cause, and lines that only look like them. The logs are constructed."""

import io

import pytest

from accelenv.diagnosis.explain import ranking, reading

NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
NO_GPUS = "RuntimeError: No CUDA GPUs are available"
MISSING = "cannot open shared object file: No such file or directory"
IMAGE_WARNING = "UserWarning: Failed to load image Python extension: 'image.so: undefined symbol: _ZN3c104demoEv'"
KERAS_FRAME = 'File "/env/keras/src/utils/module_utils.py", line 3, in load'

FAMILIES = {
    "torch-package-mismatch": [
        "ImportError: /env/ops/_C.so: undefined symbol: _ZNK3c1010TensorImpl4demoEv",
        "ImportError: /env/ops/_C.so: undefined symbol: _ZTIN5torch8autograd4NodeE",
        "OSError: /env/ops/_C.abi3.so: undefined symbol: aoti_torch_abi_version",
        "OSError: dlopen(/env/ops/_C.so, 0x0006): Symbol not found: __ZN2at4_ops4demoEv",
        f"{IMAGE_WARNING}\nImportError: /env/ops/_C.so: undefined symbol: _ZN2at4demoEv",
        f"ImportError: libtorch_cuda_cu.so: {MISSING}",
        "AttributeError: module 'torch.library' has no attribute 'register_fake'",
        "OSError: Could not load this library: /env/torchaudio/lib/libtorchaudio.so",
        "xFormers was built for:\n    PyTorch 2.1.0+cu121 with CUDA 1201 (you have 2.4.0+cu121)",
    ],
    "cuda-lacks-dtype": ["NotImplementedError: \"addmm_cuda\" not implemented for 'Long'"],
    "unsafe-to-autocast": ["RuntimeError: binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast."],
    "nondeterministic-operator": ["RuntimeError: _histc_cuda does not have a deterministic implementation, but you"],
    "rnn-backward-in-eval": ["RuntimeError: cudnn RNN backward can only be called in training mode"],
    "cpu-only-build": ["xFormers was built for:\n    PyTorch 2.1.0+cu121 with CUDA 1201 (you have 2.1.0+cpu)"],
    "mixed-cuda-majors": [f"ImportError: libcudart.so.11.0: {MISSING}"],
    "gpu-library-missing": [
        f'File "/env/torch/__init__.py", line 9, in _load_global_deps\nOSError: libcudart.so.12: {MISSING}',
        f"ImportError: libcupti.so.12: {MISSING}",
        f"ImportError: libcusparseLt.so.0: {MISSING}",
        "RuntimeError: Library libcublas.so.12 is not found or cannot be loaded",
    ],
    "ld-library-path-shadowing": [
        "ImportError: /env/torch/lib/libtorch_cuda.so: undefined symbol: ncclCommDemo",
        "RuntimeError: Outdated cuBLAS installation found.",
    ],
    "numpy2-abi": [
        "RuntimeError: module compiled against API version 0x10 but this version of numpy is 0xe",
        "ValueError: numpy.ndarray size changed, may indicate binary incompatibility. Expected 96, got 88",
    ],
    "jax-package-mismatch": ["RuntimeError: jaxlib version 0.6.0 is newer than and incompatible with jax version 0.5"],
    "keras3-transformers": [
        "ValueError: File format not supported. Keras 3 only supports V3 `.keras` files",
        "AttributeError: `dense` is not available with Keras 3.",
        "ValueError: Unrecognized keyword arguments passed to LSTM: {'batch_input_shape': (1, 2)}",
        "ValueError: Exception in layer 'a' (type KerasLayer).\nA KerasTensor is symbolic: it's a placeholder",
    ],
    "job-request-refused": [
        "sbatch: error: Batch job submission failed: Job dependency problem",
        "sbatch: error: Invalid Trackable RESource (TRES) specification",
        "srun: error: Unable to allocate resources: Invalid qos specification",
    ],
    "c-compiler-missing": [
        "RuntimeError: Compiler: cl is not found.",
        "error: command 'g++' failed: No such file or directory",
    ],
    "julia-cpu-address": [
        "ERROR: Scalar indexing is disallowed.\n [7] conv(x::CuArray{Float32, 4}, w::Array{Float32, 4}, cdims::Dims)"
    ],
    "gpu-too-new": [
        "No operator found for `attention`:\n  but your GPU has capability (12, 0) (too new)",
        "Using RTX 5080\nRuntimeError: FlashAttention only supports Ampere GPUs or newer.",
        f"Using NVIDIA GeForce RTX 5070\n{NO_KERNEL}",
        "GPU0 which is of cuda capability 12.0.\n"
        "Minimum and Maximum cuda capability supported by this version of PyTorch is (5.0) - (9.0)",
    ],
    "gpu-too-old": [f"Using NVIDIA GeForce GTX 1070\n{NO_KERNEL}", f"Using Tesla P100\n{NO_KERNEL}"],
    "no-driver": ["NVRM: The NVIDIA probe routine was not called for 1 device(s)."],
    "cuda-visible-devices": [f"The trainer is running this batch\n{NO_GPUS}"],
    "job-without-gpu": [f"$ srun python train.py\n{NO_GPUS}", f"#SBATCH -p gpu\n{NO_GPUS}"],
    "nccl-failure": [
        "DistStoreError: Timed out after 61 seconds waiting for clients. 1/2 clients joined.",
        "RuntimeError: NCCL communicator was aborted on rank 3.",
    ],
    "gpu-oom": [
        "ValueError: No available memory for the cache blocks.",
        "RuntimeError: CUDA failed with error out of memory",
        "RuntimeError: Triton Error [CUDA]: out of memory",
        "NCCL WARN Cuda failure 2 'out of memory'\nncclUnhandledCudaError: Call to CUDA function failed.",
    ],
    "cpu-oom": ['"OOMKilled": true', "RuntimeError: unable to mmap 99 bytes from file <w.bin>: Cannot allocate memory"],
    "tensors-on-two-devices": [
        "RuntimeError: stft input and window must be on the same device but got self on cuda:0 and window on cpu",
        "RuntimeError: grid_sampler(): expected input and grid to be on same device, but input is on cpu",
    ],
    "input-vs-weight-type": [
        "Expected object of type torch.FloatTensor but found type torch.cuda.FloatTensor for argument #2 'weight'",
        "RuntimeError: Input type (torch.FloatTensor) and weight type (torch.cuda.FloatTensor) should be the same",
        "RuntimeError: Input type (CUDABFloat16Type) and weight type (CPUBFloat16Type) should be the same",
        "RuntimeError: Input type (float) and bias type (c10::Half) should be the same",
    ],
}

NEAR_MISSES = [
    "UserWarning: put_ does not have a deterministic implementation, but you set warn_only=True",
    "RuntimeError: x is wrong\nUserWarning: put_ does not have a deterministic implementation",
    "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation",
    "RuntimeError: 'lengths' argument should be a 1D CPU int64 tensor, but got 2D cpu Long tensor",
    "ValueError: Unrecognized keyword arguments passed to Dense: {'activaton': 'relu'}",
    IMAGE_WARNING,
    "ImportError: /env/geo/_core.so: undefined symbol: _ZN5boost6system4demoEv",
    "RuntimeError: Input type (torch.cuda.ByteTensor) and weight type (torch.cuda.FloatTensor) should be the same",
    "RuntimeError: Input type (double) and bias type (float) should be the same",
    "RuntimeWarning: numpy.ufunc size changed, may indicate binary incompatibility.",
    "Could not find cuda drivers on your machine, GPU will not be used.\nKeyError: 'label'",
    "NOTE: The SHMEM allocation limit is set to the default of 64MB.\nEpoch 1 done",
    "The NVIDIA driver's CUDA version is 12.2 which is older than the PTX compiler version 12.6",
    "GPU0 which is of cuda capability 12.1.\n"
    "Minimum and Maximum cuda capability supported by this version of PyTorch is (7.5) - (12.0)",
    '"OOMKilled": false',
    "RuntimeError: Expected object of type torch.cuda.LongTensor but found type torch.cuda.IntTensor",
    "Expected object of type torch.DoubleTensor but found type torch.FloatTensor for argument #2 'weight'",
    "can't convert meta device type tensor to numpy. Use Tensor.cpu() to copy the tensor to host memory first.",
    "[rank1]: KeyError: 'x'\n[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:5] Connection closed by peer",
    "ValueError: this parser does not support double quotes",
    "Note: the source and the backup must be on the same device.",
    "Using NVIDIA GeForce RTX 5070\nEpoch 1 done",
    "deepspeed: ['train.py'] exits with return code = 1",
]


def causes(log):
    return [match.cause.id for match in ranking.explain(reading.blocks(io.BytesIO(log.encode()))).causes]


@pytest.mark.parametrize("cause", FAMILIES)
def test_each_wording_names_its_cause_first(cause):
    assert {log: causes(log)[:1] for log in FAMILIES[cause]} == {log: [cause] for log in FAMILIES[cause]}


def test_near_misses_get_no_diagnosis():
    assert {log: found for log in NEAR_MISSES if (found := causes(log))} == {}


@pytest.mark.parametrize("module", ["tensorflow_addons", "tensorflow.contrib", "torchvision"])
def test_module_that_only_begins_like_a_backend(module):
    assert "keras-backend-missing" not in causes(f"{KERAS_FRAME}\nModuleNotFoundError: No module named '{module}'")


@pytest.mark.parametrize(
    ("log", "other"),
    [
        ("RuntimeError: FlashAttention only supports Ampere GPUs or newer.", "gpu-too-old"),
        ("RuntimeError: Not compiled with GPU support", "cpu-only-build"),
        ("The detected CUDA version (12.4) mismatches the version that was used to compile", "mixed-cuda-majors"),
        ("AttributeError: `np.Inf` was removed in the NumPy 2.0 release.", "numpy2-abi"),
        ("TypeError: BFloat16 is not supported on MPS", "mps-op-not-implemented"),
        ("ValueError: Bfloat16 is only supported on GPUs with compute capability of at least 8.0.", "gpu-too-old"),
        ("RuntimeError: Current CUDA Device does not support bfloat16.", "gpu-too-old"),
        ("error : Feature '.bf16' requires .target sm_80 or higher", "gpu-too-old"),
        ("Found a GPU which is too old to be supported by the triton GPU compiler", "gpu-too-old"),
    ],
)
def test_line_goes_to_the_more_exact_cause(log, other):
    found = causes(log)
    assert found
    assert other not in found
