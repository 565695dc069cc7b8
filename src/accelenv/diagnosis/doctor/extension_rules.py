"""Findings about compiled packages: torch's add-ons, NumPy's extensions, and the system libraries that they need."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence

from packaging.version import Version

from accelenv.base.messages import some_of
from accelenv.diagnosis.doctor.facts import AddOn, Build, EnvironmentFacts, Facts
from accelenv.diagnosis.doctor.finding import Finding, Severity
from accelenv.diagnosis.doctor.library_kinds import GPU_SIDE_OF_TORCH, TORCH
from accelenv.diagnosis.doctor.machine_rules import vendor_device
from accelenv.knowledge.add_ons import RELEASED_WITH_TORCH, WITH_KERNELS, release_for
from accelenv.knowledge.libraries import packages_with
from accelenv.knowledge.platforms import version_numbers

_NO_GPU_BUILD = "extension-without-gpu-build"
# These go on without their compiled code if it doesn't load, and most of their features still work.
_KERNELS_ARE_OPTIONAL = ("torchao",)
_HEADLESS = {"opencv-python": "opencv-python-headless", "opencv-contrib-python": "opencv-contrib-python-headless"}


def findings(facts: Facts) -> Iterator[Finding]:
    environment = facts.environment
    if torch := environment.builds.get("torch"):
        uses_gpu = torch.device == "cuda" == vendor_device(facts)
        for add_on in environment.add_ons:
            if add_on.broken:
                yield from _does_not_link(add_on, torch, environment)
            elif not add_on.binaries:
                yield from _without_code(add_on, torch, environment)
            elif uses_gpu and add_on.name in WITH_KERNELS and not add_on.has_gpu_code:
                evidence = f"{add_on.name} {add_on.version} was built without CUDA, so its operators fail on the GPU"
                yield Finding(_NO_GPU_BUILD, "error", evidence, _reinstall(add_on, torch, environment))
    if old := environment.built_for_numpy_1:
        built = some_of(f"{name} {version}" for name, version in old.items())
        evidence = f"NumPy {environment.versions.get('numpy')} is installed, and these were built for NumPy 1: {built}"
        fix = f"Run `{environment.pip} install 'numpy<2'`, or `{environment.pip} install --upgrade {' '.join(old)}`."
        yield Finding("numpy2-abi", "error", evidence, fix)
    yield from _system_libraries(environment)


def _does_not_link(add_on: AddOn, torch: Build, environment: EnvironmentFacts) -> Iterator[Finding]:
    # A missing symbol shows a build for another torch. A library that few of its files need may be optional.
    severity: Severity = "error" if add_on.missing_symbols or 2 * add_on.broken >= add_on.binaries else "warning"
    name, beside = f"{add_on.name} {add_on.version}", f"torch {torch.version}"
    if severity == "warning":
        name = f"a part of {name}"
    if add_on.name in _KERNELS_ARE_OPTIONAL:
        severity = "note"
    fix = _reinstall(add_on, torch, environment)
    of_torch = list(filter(TORCH.match, add_on.missing_libraries))
    # What torch itself lacks is reported for torch, with the fix for that.
    reported = {*environment.deleted_libraries, *(each.name for each in torch.libraries if each.path is None)}
    if of_torch:
        kind = f"the {torch.device} build of " if any(map(GPU_SIDE_OF_TORCH.match, of_torch)) else ""
        evidence = f"{name} needs {some_of(of_torch)}, which {kind}{beside} lacks"
        yield Finding("torch-package-mismatch", severity, evidence, fix)
    elif add_on.abi_of_torch is not None:
        setting = f"_GLIBCXX_USE_CXX11_ABI={add_on.abi_of_torch}"
        evidence = f"{name} was built with another C++ ABI than {beside}, which has {setting}"
        yield Finding("torch-package-mismatch", severity, evidence, fix)
    elif add_on.missing_symbols:
        evidence = f"{name} needs symbols that {beside} lacks, such as {add_on.missing_symbols[0]}"
        yield Finding("torch-package-mismatch", severity, evidence, fix)
    elif libraries := [each for each in add_on.missing_libraries if each not in reported]:
        evidence = f"{name} needs {some_of(libraries)}, which the environment of {beside} lacks"
        yield Finding("gpu-library-missing", severity, evidence, _add_wheels(libraries, torch, environment) or fix)


def _add_wheels(libraries: Sequence[str], torch: Build, environment: EnvironmentFacts) -> str:
    """Only wheels of torch's own CUDA. An add-on for another CUDA has to be replaced instead."""
    major = next(iter(version_numbers(torch.cuda)), 0)
    wheels = [holder.wheel if (holder := packages_with(library, major)) else None for library in libraries]
    if all(wheel and f"-cu{major}" in wheel for wheel in wheels):
        return f"Run `{environment.pip} install {' '.join(dict.fromkeys(map(repr, wheels)))}`."
    return ""


def _release_for(add_on: AddOn, torch: Build) -> str | None:
    """The requirement for a release that was built for this torch, unless that release is the one that fails."""
    major, minor, patch = (*version_numbers(torch.version.partition("+")[0]), 0, 0, 0)[:3]
    wanted = release_for(add_on.name, Version(f"{major}.{minor}.{patch}"))
    if wanted and add_on.name in RELEASED_WITH_TORCH:  # another index may have another build of the same release
        return wanted.replace("*", str(patch)) if (major, minor) >= (2, 1) else wanted
    return None if wanted == f"{add_on.name}=={add_on.version}" else wanted


def _reinstall(add_on: AddOn, torch: Build, environment: EnvironmentFacts) -> str:
    install = f"{environment.pip} install --force-reinstall --no-deps"
    wanted = _release_for(add_on, torch)
    if wanted and add_on.name in RELEASED_WITH_TORCH:
        flavour = torch.version.partition("+")[2] or (
            f"cu{torch.cuda.replace('.', '')}" if torch.cuda else torch.device
        )
        return f"Run `{install} {shlex.quote(wanted)} --index-url https://download.pytorch.org/whl/{flavour}`."
    if wanted and torch.device == "cuda":  # PyPI's builds are for CUDA
        return f"Run `{install} {shlex.quote(wanted)}`."
    build = f"{install} --no-cache-dir --no-build-isolation --no-binary {add_on.name} {add_on.name}"
    how = f"where nvcc is on PATH, run `FORCE_CUDA=1 {build}`" if torch.device == "cuda" else f"here, run `{build}`"
    return f"Install a build of {add_on.name} for torch {torch.version}. To compile one {how}."


def _without_code(add_on: AddOn, torch: Build, environment: EnvironmentFacts) -> Iterator[Finding]:
    evidence, pip = f"{add_on.name} {add_on.version} has no compiled code", environment.pip
    if add_on.needed_by:
        evidence += f", and mmcv.ops is imported by {some_of(add_on.needed_by)}"
        fix = f"Run `{pip} uninstall -y {add_on.name} && {pip} install --no-build-isolation --no-cache-dir "
        full = "mmcv" if version_numbers(add_on.version) >= (2,) else "mmcv-full"
        yield Finding(_NO_GPU_BUILD, "error", evidence, f"{fix}{full}=={add_on.version}`.")
    elif add_on.name == "xformers" and version_numbers(add_on.version) >= (0, 0, 36):
        fix = "Install mslk from PyTorch's index for your CUDA. The one on PyPI is empty."
        if (older := _release_for(add_on, torch)) and "==" in older:
            fix = f"Run `{pip} install --no-deps {older}`."
        yield Finding(_NO_GPU_BUILD, "warning", f"{evidence}, and no mslk with its kernels is installed", fix)
    elif add_on.name not in ("mmcv-lite", "mmcv"):  # mmcv 1 was the lite one
        yield Finding(_NO_GPU_BUILD, "warning", evidence, _reinstall(add_on, torch, environment))


def _system_libraries(environment: EnvironmentFacts) -> Iterator[Finding]:
    needs = environment.missing_system_libraries
    if not needs:
        return
    evidence = "; ".join(f"{package} needs {some_of(libraries)}" for package, libraries in needs.items())
    holders = list(filter(None, (packages_with(library) for libraries in needs.values() for library in libraries)))
    apt = " ".join(dict.fromkeys(each.apt for each in holders if each.apt))
    conda = " ".join(dict.fromkeys(each.conda for each in holders if each.conda))
    without_root = f"in a conda environment, run `conda install -c conda-forge {conda}`." if conda else ""
    if len(needs) == 1 and (headless := _HEADLESS.get(name := next(iter(needs)))):
        pip = environment.pip
        without_root = f"run `{pip} uninstall -y {name} && {pip} install --force-reinstall --no-deps {headless}`."
    fix = f"On Debian or Ubuntu, run `sudo apt install {apt}`." if apt else ""
    # A library that no table knows may be one that the package's own code finds, so that is only a warning.
    yield Finding("system-library-missing", "error" if apt else "warning", evidence, fix, without_root)
