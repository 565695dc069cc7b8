"""Which package holds a shared library, from libraries.toml."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import NamedTuple

from accelenv.knowledge.tables import table

# The versions in the names of the libraries that TensorFlow and JAX open, for each CUDA.
OPENED = {
    "11": ("cudart.so.11.0", "cublas.so.11", "cublasLt.so.11", "cufft.so.10", "cusolver.so.11", "cusparse.so.11"),
    "12": ("cudart.so.12", "cublas.so.12", "cublasLt.so.12", "cufft.so.11", "cusolver.so.11", "cusparse.so.12"),
    "13": ("cudart.so.13", "cublas.so.13", "cublasLt.so.13", "cufft.so.12", "cusolver.so.12", "cusparse.so.12"),
}


class LibraryPackages(NamedTuple):
    apt: str | None = None  # on Debian and Ubuntu
    conda: str | None = None  # on conda-forge
    wheel: str | None = None  # a requirement for one of NVIDIA's wheels


def packages_with(library: str, cuda: int = 12) -> LibraryPackages | None:
    """`library` is the loader's name for it, such as libGL.so.1. `cuda` chooses where that name doesn't tell."""
    if row := table("libraries")["system"].get(library):
        return LibraryPackages(**row)
    for pattern, wheel in table("libraries")["nvidia"].items():
        if fnmatchcase(library, pattern):
            return LibraryPackages(wheel=wheel.format(cuda=cuda))
    return None
