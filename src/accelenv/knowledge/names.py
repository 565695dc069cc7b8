"""What a package's name says about it."""

from __future__ import annotations

import re

_GPU_PACKAGE = r"nvidia-(?!ml-py)|cuda-|cudnn|cudatoolkit|libcu(blas|dnn)|nccl|triton|rocm|hip-|jax-(cuda|rocm)"
_CORE = (
    r"python|(py|lib)?torch(-cuda|-cpu|-gpu|-mutex)?|torchvision|(pytorch-|torch)?triton(-xpu)?|keras|numpy(-base)?"
    r"|tensorflow(-cpu|-gpu|-intel|-macos|-metal|-base|-estimator|-io-gcs-filesystem)?|jax|jaxlib|jax-cuda\d+-\w+"
    r"|nvidia-(?!ml-py|dali).*|intel-extension-for-pytorch"
)


def canonical_name(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()


def package_name(entry: str) -> str:
    """The canonical name at the start of a pip or conda requirement."""
    return canonical_name(re.split(r"[^\w.-]", entry.strip(), maxsplit=1)[0])


def is_core(name: str) -> bool:
    """Whether this is Python, NumPy, a framework or one of its GPU libraries. Those are chosen together."""
    return bool(re.fullmatch(_CORE, name))


def is_gpu_runtime(name: str) -> bool:
    return bool(re.match(_GPU_PACKAGE, name))
