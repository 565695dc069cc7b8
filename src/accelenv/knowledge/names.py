"""What a package's name says about it. This file is also run alone, on Python 3.9, in other people's images."""

from __future__ import annotations

import re

# What a project may ask for. Each holds the module `tensorflow`, so an environment can have only one.
TENSORFLOWS = ("tensorflow", "tensorflow-cpu", "tensorflow-gpu")
# On Arm and on Macs, some releases of those are empty, and require one of these.
BEHIND_TENSORFLOW = ("tensorflow-macos", "tensorflow-aarch64", "tensorflow-cpu-aws")
ALL_TENSORFLOWS = (*TENSORFLOWS, *BEHIND_TENSORFLOW, "tensorflow-intel", "tensorflow-rocm")
CONDA_TORCH = "pytorch"
CONDA_TORCHES = (CONDA_TORCH, "pytorch-cpu", "pytorch-gpu")
# Naming one of these is naming the framework.
FAMILIES = {
    "torch": ("torch", "torchvision", "torchaudio", "triton-xpu"),
    "tensorflow": TENSORFLOWS,
    "jax": ("jax", "jaxlib"),
    "keras": ("keras",),
}

_GPU_PACKAGE = r"nvidia-(?!ml-py)|cuda-|cudnn|cudatoolkit|libcu(blas|dnn)|nccl|triton|rocm|hip-|jax-(cuda|rocm)"
_CORE = (
    r"python|(py|lib)?torch(-cuda|-cpu|-gpu|-mutex)?|torchvision|(pytorch-|torch)?triton(-xpu)?|keras|numpy(-base)?"
    r"|tensorflow(-cpu|-gpu|-intel|-macos|-metal|-base|-estimator|-io-gcs-filesystem)?|jax|jaxlib|jax-cuda\d+-\w+"
    r"|nvidia-(?!ml-py|dali).*|intel-extension-for-pytorch"
)
_TIED_TO_THEIR_FOLDER = r"torch|tensorflow(-cpu|-gpu)?|jaxlib|intel-.*|mkl|onemkl-.*|oneccl.*"


def canonical_name(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()


def package_name(entry: str) -> str:
    """The canonical name at the start of a pip or conda requirement."""
    return canonical_name(re.split(r"[^\w.-]", entry.strip(), maxsplit=1)[0])


def plain_name(name: str) -> str:
    """`torch`, `tensorflow` or `keras` for any package that is that framework. Other names stay as they are."""
    if name in CONDA_TORCHES:
        return "torch"
    if name.replace("tf-nightly", "tensorflow") in ALL_TENSORFLOWS:
        return "tensorflow"
    return "keras" if name == "keras-nightly" else name


def conda_name(name: str) -> str:
    return {"torch": CONDA_TORCH, "huggingface-hub": "huggingface_hub"}.get(name, name)


def is_core(name: str) -> bool:
    """Whether this is Python, NumPy, a framework or one of its GPU libraries. Those are chosen together."""
    return bool(re.fullmatch(_CORE, name))


def is_gpu_runtime(name: str) -> bool:
    return bool(re.match(_GPU_PACKAGE, name))


def is_tied_to_its_folder(name: str) -> bool:
    """Such wheels find each other's libraries by relative paths, so they work only side by side."""
    return is_gpu_runtime(name) or bool(re.fullmatch(_TIED_TO_THEIR_FOLDER, name))
