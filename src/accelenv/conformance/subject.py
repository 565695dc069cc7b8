"""What the suite is told about the environment under test, including what inspecting its files found."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from accelenv.conformance import dependencies
from accelenv.environments.inspection import files, gpu_libraries, left_out, packages, versions
from accelenv.environments.inspection.packages import Package
from accelenv.environments.store import Environment
from accelenv.hardware import accelerators
from accelenv.knowledge.names import is_core, is_gpu_runtime
from accelenv.model.lock import Lock

# Distributions that hold the same module under another name.
_OTHER_SPELLINGS = re.compile(r"(?<=^tensorflow)-(cpu|gpu|macos|aarch64|intel)$|(?<=^nvidia-cuda-nvcc)-cu\d+$")
# What TensorFlow and JAX open with every CUDA from 10 on. The rest of their lists came and went with releases.
_ALWAYS_OPENED = re.compile(r"lib(cudart|cublas|cufft|cusolver|cusparse|cudnn)\.so")


def describe(lock: Lock, prefix: Path, library_path: str, *, in_image: bool, project: Path | None) -> dict[str, Any]:
    """`library_path` is the LD_LIBRARY_PATH of a plain `run`, and `project` the project's root."""
    target, installed = lock.target, packages.installed(prefix)
    direct = dependencies.of_project(lock, installed, project)
    return {
        "target": target.name,
        "fitted": lock.fitted,
        "foreign": False,  # whether someone else made it
        "left_out": [],  # what it has, and the user asked not to check
        "device": target.device,
        "simulated": None,  # or the device that is simulated
        "borrowed": False,  # whether the simulation runs on another target's packages
        "backends": target.backends,
        "on_device": target.on_device,
        "extensions": target.extensions,
        "cuda": target.cuda and target.cuda._asdict(),
        "cuda_describes_torch": bool(target.cuda and target.cuda.torch),
        "known_gaps": known_gaps(lock),
        "prefix": str(prefix),
        "base": str(_base_or_self(prefix)),  # the site environment, if this is a layer over one
        "versions": lock.headline_versions,
        "distributions": {_OTHER_SPELLINGS.sub("", name): version for name, version in lock.distributions.items()},
        "locked_gpu_packages": _locked_gpu_packages(lock),
        "direct": {name: importable._asdict() for name, importable in direct.items()},
        "inspection": _inspect(lock, prefix, installed, library_path, in_image),
    }


def _base_or_self(prefix: Path) -> Path:
    return (Environment(prefix).base() or Environment(prefix)).prefix


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    """Return the variables that differ, with None for a removed one. The others can hold the user's tokens."""
    return {name: after.get(name) for name in {*before, *after} if after.get(name) != before.get(name)}


def known_gaps(lock: Lock) -> dict[str, dict[str, str]]:
    """For each framework, the target's architectures that it is known not to serve, each with the reason."""
    cuda = lock.target.cuda
    found: dict[str, dict[str, str]] = {}
    architectures = [each.rstrip("+") for each in cuda.architectures] if cuda else []
    for gap in lock.gaps:
        for architecture in filter(gap.includes, architectures):
            found.setdefault(gap.framework, {})[architecture] = gap.problem
    return found


def _locked_gpu_packages(lock: Lock) -> list[str]:
    names = [each.name for each in lock.conda if is_gpu_runtime(each.name) or "cuda" in each.build]
    for wheel in lock.wheels:
        # PyPI's torch for x86-64 is always a CUDA build, even an old one that needs no nvidia-* package.
        is_cuda_torch = wheel.name == "torch" and "+" not in wheel.version and lock.platform.name == "linux-64"
        if is_cuda_torch:
            names.insert(0, "PyPI's CUDA build of torch")
        elif is_gpu_runtime(wheel.name):
            names.append(wheel.name)
    return names


def _inspect(lock: Lock, prefix: Path, installed: list[Package], library_path: str, in_image: bool) -> dict[str, Any]:
    target, site = lock.target, packages.site_packages(_base_or_self(prefix))
    damaged = files.damaged(prefix, installed, read_contents=True)
    if in_image:
        excused = left_out.pattern()
        damaged = [each for each in damaged if not (each.problem == "missing" and excused.match(each.path))]
    folders = list(filter(None, library_path.split(":")))
    libraries = {}
    for name in target.on_device:
        if (opened := _opened_libraries(lock, name)) is not None:
            found = gpu_libraries.resolve(name, site, _base_or_self(prefix), folders, opened)
            libraries[name] = [asdict(each) for each in gpu_libraries.without_plain_names(found)]
    collisions = files.collisions(installed)
    return {
        "differences": [asdict(each) for each in versions.differences(lock, installed)],
        "damaged": [asdict(each) for each in damaged],
        "collisions": [asdict(each) | {"tolerated": _is_tolerated(each, lock)} for each in collisions],
        "gpu_packages": versions.gpu_packages(installed),
        "cuda_majors": versions.cuda_majors(installed),
        "gpu_library_pattern": gpu_libraries.GPU_LIBRARY.pattern,
        "gpu_libraries": libraries,
        "has_cudnn_library": any("/libcudnn" in file.path for package in installed for file in package.files),
    }


def _opened_libraries(lock: Lock, framework: str) -> list[str] | None:
    """Return the libraries that a framework opens by name. The accelerator lists those of the shipped versions."""
    opened = accelerators.of(lock.target).opened_libraries(framework)
    if not (opened and lock.fitted and lock.target.cuda):
        return opened
    # Every torch links to the libraries that it can't do without, or has them built in.
    return [] if framework == "torch" else list(filter(_ALWAYS_OPENED.match, opened))


def _is_tolerated(collision: files.Collision, lock: Lock) -> bool:
    """Real projects often have two packages that share a file, such as a stray tests/__init__.py."""
    return lock.fitted and not any(is_core(name) or is_gpu_runtime(name) for name in collision.packages)
