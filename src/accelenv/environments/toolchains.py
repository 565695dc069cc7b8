"""Compilers from conda-forge, for packages that are built from source. They live in the cache, not in environments."""

from __future__ import annotations

import hashlib
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from accelenv.base import messages, progress
from accelenv.base.errors import MachineCannot, Unsolvable
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel
from accelenv.tools.conda import Conda

_GCC = "12"  # every nvcc of CUDA 12 and 13 accepts it, and so does every torch
_OLDEST_NVCC = 12  # conda-forge has none before it
_OLDEST_ARCHITECTURE = 5.0


def variables(package: Wheel, lock: Lock, site: Path, conda: Conda) -> dict[str, str]:
    """What a build needs to find its compilers. No GPU has to be present."""
    environ, platform = conda.sources.environ, lock.platform
    # The system's compiler sees the system's headers, which a plain C extension may need. A Mac has only its own.
    if package.build in ("", "python") or platform.is_mac or (package.build == "compiler" and shutil.which("c++")):
        return {}
    compilers = [f"gcc={_GCC}", f"gxx={_GCC}", f"sysroot_{platform.name}=2.28"]
    cuda = cuda_of_torch(site) if package.build == "cuda" and lock.target.cuda else ""
    if not cuda:
        return _of_compilers(_installed([compilers], lock, conda), environ) | {"FORCE_ONLY_CPU": "1"}
    major = cuda.partition(".")[0]
    if int(major) >= _OLDEST_NVCC:
        choices = [[*compilers, f"cuda-nvcc={each}", "cuda-cudart-dev", "cuda-cccl"] for each in (cuda, major)]
        toolkit = _installed(choices, lock, conda)
        found = _of_compilers(toolkit, environ)
    elif environ.get("CUDA_HOME"):
        toolkit, found = Path(environ["CUDA_HOME"]), {}
    else:
        messages.warn(
            f"{package.name} is built WITHOUT ITS CUDA KERNELS: conda-forge has no nvcc for torch's CUDA {cuda}. If it "
            f"needs them, set CUDA_HOME to a CUDA {major} toolkit, run `accelenv envs remove "
            f"{lock.target.name}`, and install again."
        )
        return _of_compilers(_installed([compilers], lock, conda), environ) | {"FORCE_ONLY_CPU": "1"}
    # torch's headers include those of cuBLAS and others, which its own nvidia-* wheels have brought.
    own = list(toolkit.glob("targets/*"))
    return found | {
        "CUDA_HOME": str(toolkit),
        "FORCE_CUDA": "1",
        "TORCH_CUDA_ARCH_LIST": architectures(lock, environ),
        "CPATH": ":".join(
            str(each) for each in (*(folder / "include" for folder in own), *site.glob("nvidia/*/include"))
        ),
        "LIBRARY_PATH": ":".join(str(folder / name) for folder in own for name in ("lib", "lib/stubs")),
    }


def architectures(lock: Lock, environ: Mapping[str, str]) -> str:
    """All that the target serves, so that the build works on any node. The user's own list wins."""
    cuda = lock.target.cuda
    served = [each for each in cuda.architectures if float(each) >= _OLDEST_ARCHITECTURE] if cuda else []
    return environ.get("TORCH_CUDA_ARCH_LIST") or ";".join(served)


def cuda_of_torch(site: Path) -> str:
    path = site / "torch/version.py"
    found = re.search(r"^cuda\b.*= '(\d+\.\d+)", path.read_text(), re.MULTILINE) if path.exists() else None
    return found[1] if found else ""


def _of_compilers(prefix: Path, environ: Mapping[str, str]) -> dict[str, str]:
    programs = prefix / "bin"
    return {"CC": str(programs / "gcc"), "CXX": str(programs / "g++"), "PATH": f"{programs}:{environ.get('PATH', '')}"}


def _installed(choices: list[list[str]], lock: Lock, conda: Conda) -> Path:
    """The first of these lists of specs that the channel can meet."""
    prefix = conda.lease.home.source_cache / "tools" / hashlib.sha256(repr(choices).encode()).hexdigest()[:12]
    if (prefix / "complete").exists():
        return prefix
    for specs in choices:
        try:
            packages = conda.solve(lock.platform, ["conda-forge"], specs)
        except Unsolvable:
            continue
        shutil.rmtree(prefix, ignore_errors=True)
        with progress.step(f"installing {', '.join(specs)}") as update:
            conda.install_packages(packages, lock.platform, prefix, update)
        (prefix / "complete").touch()
        return prefix
    raise MachineCannot(
        f"conda-forge doesn't serve {', '.join(choices[-1])} here.", "Ask your mirror's owner for them."
    )
