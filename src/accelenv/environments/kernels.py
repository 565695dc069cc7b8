"""Whether an extension that was built here has its CUDA kernels, and the user's consent to one that hasn't.

Such a wheel is marked in its file name, so that the mark goes with it into the cache and into a pack.
"""

from __future__ import annotations

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from accelenv.base import messages
from accelenv.base.errors import MachineCannot
from accelenv.knowledge.names import canonical_name
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel

VARIABLE = "ACCELENV_WITHOUT_KERNELS"
_BUILD_TAG = "0withoutkernels"
# nvcc's section of device code, and the libraries that load or compile kernels at run time.
_SIGN_OF_KERNELS = re.compile(rb"\.nv_fatbin|__nv_relfatbin|libnvrtc\.so|libcuda\.so")
_BLOCK, _OVERLAP = 1 << 24, 32


class Lack(NamedTuple):
    reason: str
    remedy: str


NOT_IN_PACK = Lack("the pack was made without them", "Ask for a pack that has them.")
LEFT_OUT = Lack(
    "its build left them out, although it had nvcc and FORCE_CUDA=1",
    "Its setup.py may want to see a GPU, or have a variable of its own: install on a machine with a GPU, or set that.",
)


def no_nvcc(cuda: str) -> Lack:
    return Lack(
        f"conda-forge has no nvcc for torch's CUDA {cuda}",
        f"Take torch 2.1 or later, or outside an image set CUDA_HOME to a CUDA {cuda.partition('.')[0]} toolkit.",
    )


def has_consent(package: Wheel, environ: Mapping[str, str]) -> bool:
    return package.name in map(canonical_name, re.findall(r"[\w.-]+", environ.get(VARIABLE, "")))


def require_consent(package: Wheel, environ: Mapping[str, str], lack: Lack) -> None:
    if not has_consent(package, environ):
        raise MachineCannot(
            f"{package.pin} would have no CUDA kernels: {lack.reason}.",
            f"{lack.remedy} To install it without its kernels, set {VARIABLE}={package.name}.",
        )


def warn(package: Wheel, lock: Lock) -> None:
    messages.warn(
        f"{package.name} has no CUDA kernels, as {VARIABLE} allows. To build it with them later, unset that, run "
        f"`accelenv envs remove {lock.target.name}`, and install again."
    )


def marked(file_name: str) -> str:
    name, version, *rest = file_name.split("-")
    return "-".join([name, version, _BUILD_TAG, *rest[-3:]])


def is_marked(wheel: Path) -> bool:
    return f"-{_BUILD_TAG}-" in wheel.name


def are_missing(wheel: Path, source: Path) -> bool:
    """Of a package whose source has CUDA files. Many fall back to the CPU, or to Python, when they see no GPU."""
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        libraries = [name for name in names if re.search(r"\.so(\.\d+)*$", name) and _is_elf(archive, name)]
        if any(name.endswith((".ptx", ".cubin", ".fatbin")) for name in names):
            return False
        if libraries:
            return not any(_has_kernels(archive, name) for name in libraries)
    compiles_at_run_time = any(name.endswith(".cu") for name in names)
    script = source / "setup.py"
    return not compiles_at_run_time and script.is_file() and b"CUDAExtension" in script.read_bytes()


def _is_elf(archive: zipfile.ZipFile, name: str) -> bool:
    with archive.open(name) as file:
        return file.read(4) == b"\x7fELF"


def _has_kernels(archive: zipfile.ZipFile, name: str) -> bool:
    window = b""
    with archive.open(name) as file:
        while block := file.read(_BLOCK):
            window = window[-_OVERLAP:] + block
            if _SIGN_OF_KERNELS.search(window):
                return True
    return False
