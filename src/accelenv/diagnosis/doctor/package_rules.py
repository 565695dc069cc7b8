"""Findings about the environment's packages."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from accelenv.base.messages import some_of
from accelenv.diagnosis.doctor.facts import AddOn, Build, EnvironmentFacts, Facts
from accelenv.diagnosis.doctor.finding import Finding, Severity
from accelenv.diagnosis.doctor.library_kinds import GPU_SIDE_OF_TORCH, TORCH
from accelenv.diagnosis.doctor.machine_rules import builds_for, vendor_device
from accelenv.knowledge.add_ons import RELEASED_WITH_TORCH, WITH_KERNELS, release_for, torch_for
from accelenv.knowledge.libraries import packages_with
from accelenv.knowledge.names import canonical_name
from accelenv.knowledge.packages import FIRST_FOR_NUMPY_2
from accelenv.knowledge.platforms import version_numbers
from accelenv.model.remedy import remedy
from accelenv.model.targets import BACKENDS

_CORE_PREFIXES = ("nvidia-", "torch", "tensorflow", "jax", "triton", "pytorch", "libtorch", "cudnn", "keras", "numpy")

_NO_GPU_BUILD = "extension-without-gpu-build"
# These go on without their compiled code if it doesn't load, and most of their features still work.
_KERNELS_ARE_OPTIONAL = ("torchao",)
_HEADLESS = {"opencv-python": "opencv-python-headless", "opencv-contrib-python": "opencv-contrib-python-headless"}


def findings(facts: Facts) -> Iterator[Finding]:
    environment = facts.environment
    yield from _overwritten(environment)
    for name, build in builds_for(facts, "cuda", "xpu").items():
        yield from _missing_libraries(name, build, facts)
        yield from _shadowed_libraries(name, build)
    yield from _deleted_libraries(environment)
    yield from _torch_companions(environment)
    yield from _unmet_requirements(environment)
    yield from _numpy(environment)
    yield from _keras(facts)
    tensorflow = environment.builds.get("tensorflow")
    if tensorflow and "tensorflow-metal" in environment.versions and version_numbers(tensorflow.version) >= (2, 19):
        evidence = (
            f"tensorflow-metal {environment.versions['tensorflow-metal']} is beside TensorFlow {tensorflow.version}"
        )
        yield Finding("tensorflow-metal-mismatch", "error", evidence, breaks=["tensorflow"])
    yield from _compiled_packages(facts)


def _overwritten(environment: EnvironmentFacts) -> Iterator[Finding]:
    core = [each for each in environment.overwritten if any(name.startswith(_CORE_PREFIXES) for name in each.packages)]
    majors = "; ".join(f"CUDA {major}: {some_of(names, 2)}" for major, names in environment.cuda_majors.items())
    # Other packages often share a harmless file such as tests/__init__.py, so only their binaries count.
    binary = [each for each in environment.overwritten if any(not path.endswith(".py") for path in each.paths)]
    if groups := core or binary:
        listing = "; ".join(
            f"{' and '.join(each.packages)} share {each.files}, such as {os.path.basename(each.paths[0])}"
            for each in groups
            if each.paths
        )
        evidence = (
            f"{sum(each.files for each in groups)} files belong to two packages with different contents: {listing}"
        )
        yield Finding("overwritten-files", "error" if core else "warning", evidence)
    # If core files were overwritten, the finding above already covers the mix of CUDA versions that caused it.
    if len(environment.cuda_majors) > 1 and not core:
        yield Finding("mixed-cuda-majors", "warning", majors)


def _missing_libraries(name: str, build: Build, facts: Facts) -> Iterator[Finding]:
    missing = [library for library in build.libraries if library.path is None]
    if not missing:
        return
    names, pip = some_of(library.name for library in missing), facts.environment.pip
    if name == "torch":  # torch links to these libraries, so without them it can't even be imported
        fix = f"Run `{pip} install torch=={build.version.partition('+')[0]}`, which brings them back."
        yield Finding("gpu-library-missing", "error", f"torch needs {names}", fix, breaks=[name])
        return
    # Without a GPU the libraries aren't needed. If most are absent, as with plain `tensorflow`, say nothing.
    severity: Severity = "error" if vendor_device(facts) == "cuda" else "note"
    if severity == "note" and len(missing) > len(build.libraries) / 2:
        return
    if all(library.own_copy for library in missing):
        folders = ":".join(dict.fromkeys(os.path.dirname(library.own_copy or "") for library in missing))
        evidence = f"{name} doesn't find {names}, although the environment has them"
        fix = f"Run `export LD_LIBRARY_PATH={shlex.quote(folders)}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}`."
    else:
        extra = "and-cuda" if name == "tensorflow" else f"cuda{build.cuda}"
        evidence = f"{name} {build.version} needs {names}"
        fix = f"Run `{pip} install '{name}[{extra}]=={build.version}'`, or use the cuda target."
        if set(facts.environment.cuda_majors) - {build.cuda[:2]}:
            fix = "Run `accelenv run cuda -- python train.py`. Adding them here would overwrite the other CUDA's files."
    cause = "tf-cannot-dlopen" if name == "tensorflow" else "gpu-library-missing"
    yield Finding(cause, severity, evidence, fix, keeps_on_cpu=[name])


def _shadowed_libraries(name: str, build: Build) -> Iterator[Finding]:
    if shadowed := [library for library in build.libraries if library.own_copy and library.on_library_path]:
        names, folder = some_of(each.name for each in shadowed), os.path.dirname(shadowed[0].path or "")
        evidence = f"{name} takes {names} from {folder}, by LD_LIBRARY_PATH, and not the environment's own"
        yield Finding("ld-library-path-shadowing", "error", evidence)


def _deleted_libraries(environment: EnvironmentFacts) -> Iterator[Finding]:
    if deleted := environment.deleted_libraries:
        owners = sorted(set(deleted.values()))
        pins = " ".join(
            f"{name}=={environment.versions[name]}" if name in environment.versions else name for name in owners
        )
        yield Finding(
            "gpu-library-missing",
            "error",
            f"{some_of(deleted)} of {some_of(owners)} is gone from the disk",
            f"Run `{environment.pip} install --force-reinstall --no-deps {pins}`. "
            "In a target, run `accelenv install --repair`.",
        )


def _torch_companions(environment: EnvironmentFacts) -> Iterator[Finding]:
    torch, vision = environment.builds.get("torch"), environment.builds.get("torchvision")
    if torch is None:
        return
    release = _release(torch.version)
    if (ipex := environment.versions.get("intel-extension-for-pytorch")) and _release(ipex) != release:
        yield Finding(
            "ipex-torch-mismatch", "error", f"intel-extension-for-pytorch {ipex} is beside torch {torch.version}"
        )
    if vision is None:
        return
    built_for = torch_for("torchvision", *_release(vision.version))  # conda's builds declare no requirement
    other_release = built_for and _release(built_for) != release
    other_cuda = vision.device == "cuda" and vision.cuda[:2] != torch.cuda[:2]
    if other_release or other_cuda:
        evidence = f"torchvision {vision.version} is beside torch {torch.version}"
        if other_cuda:
            evidence += " with another CUDA"
        yield Finding("torch-package-mismatch", "error", evidence)


def _unmet_requirements(environment: EnvironmentFacts) -> Iterator[Finding]:
    for name, lines in environment.requirements.items():
        for line in lines:
            try:
                wanted = Requirement(line)
                found = environment.versions.get(other := canonical_name(wanted.name))
                if found is None or wanted.specifier.contains(found, prereleases=True):
                    continue
            except (InvalidRequirement, InvalidVersion):
                continue
            evidence = f"{name} {environment.versions.get(name)} requires {line.strip()}, and {found} is installed"
            if other == "torch":
                yield Finding("torch-package-mismatch", "error", evidence)
            elif other.startswith("jax"):
                yield Finding("jax-package-mismatch", "error", evidence, breaks=["jax"])
            elif other == "numpy" and version_numbers(found) >= (2,) and _wants_numpy_1(wanted):
                yield Finding("numpy2-abi", "error", evidence)


def _wants_numpy_1(wanted: Requirement) -> bool:
    return not wanted.specifier.contains("2.0.0") and any(wanted.specifier.filter(["1.24.0", "1.26.4"]))


def _release(version: str) -> tuple[int, ...]:
    """The major and minor version. A missing number counts as 0."""
    return (*version_numbers(version), 0, 0)[:2]


def _numpy(environment: EnvironmentFacts) -> Iterator[Finding]:
    numpy = environment.versions.get("numpy", "0")
    for name, first in FIRST_FOR_NUMPY_2.items():
        build = environment.builds.get(name)
        if build and version_numbers(numpy) >= (2,) and (0,) < version_numbers(build.version) < version_numbers(first):
            yield Finding(
                "numpy2-abi",
                "error",
                f"{name} {build.version} was built for NumPy 1, and {numpy} is installed",
                f"Run `{environment.pip} install 'numpy<2'`, or upgrade {name}.",
                breaks=[] if name == "torch" else [name],  # torch still runs, but can't convert to or from NumPy
            )


def _keras(facts: Facts) -> Iterator[Finding]:
    environment = facts.environment
    if not environment.has_keras_3:
        return
    backend, origin = environment.keras_backend(facts.variables)
    if backend not in (*environment.builds, "numpy", "openvino"):
        present = next((name for name in BACKENDS if name in environment.builds), None)
        fix = f"Run `export KERAS_BACKEND={present}`." if present else ""
        problem = "is not installed" if backend in BACKENDS else "is no backend"
        evidence = f"{origin} chooses {backend!r}, which {problem}"
        yield Finding("keras-backend-missing", "error", evidence, fix, breaks=["keras"])
    transformers = version_numbers(environment.versions.get("transformers", "5"))
    if transformers < (5,) and "tensorflow" in environment.builds and "tf-keras" not in environment.versions:
        yield Finding(
            "keras3-transformers",
            "warning",
            "transformers 4 and TensorFlow are installed with Keras 3, and without tf-keras",
        )


def _compiled_packages(facts: Facts) -> Iterator[Finding]:
    """torch's add-ons, NumPy's extensions, and the system libraries that they need."""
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
        yield Finding("numpy2-abi", "error", evidence, fix, remedies=[remedy("constrain", evidence, "numpy<2")])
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
    fitting = _release_for(add_on, torch)
    remedies = [remedy("constrain", f"it was built for {beside}", fitting)] if fitting else []
    of_torch = list(filter(TORCH.match, add_on.missing_libraries))
    # What torch itself lacks is reported for torch, with the fix for that.
    reported = {*environment.deleted_libraries, *(each.name for each in torch.libraries if each.path is None)}
    if of_torch:
        kind = f"the {torch.device} build of " if any(map(GPU_SIDE_OF_TORCH.match, of_torch)) else ""
        evidence = f"{name} needs {some_of(of_torch)}, which {kind}{beside} lacks"
        yield Finding("torch-package-mismatch", severity, evidence, fix, remedies=remedies)
    elif add_on.abi_of_torch is not None:
        setting = f"_GLIBCXX_USE_CXX11_ABI={add_on.abi_of_torch}"
        evidence = f"{name} was built with another C++ ABI than {beside}, which has {setting}"
        yield Finding("torch-package-mismatch", severity, evidence, fix, remedies=remedies)
    elif add_on.missing_symbols:
        evidence = f"{name} needs symbols that {beside} lacks, such as {add_on.missing_symbols[0]}"
        yield Finding("torch-package-mismatch", severity, evidence, fix, remedies=remedies)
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
    remedies = [remedy("conda", evidence, *conda.split())] if conda else []
    yield Finding(
        "system-library-missing", "error" if apt else "warning", evidence, fix, without_root, remedies=remedies
    )
