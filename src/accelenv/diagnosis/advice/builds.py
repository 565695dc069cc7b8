"""Advice for a package that can't be found or built, or whose build has no code for the user's GPU."""

from __future__ import annotations

import os
import re

from packaging.version import Version

from accelenv.diagnosis.advice import wheels
from accelenv.diagnosis.advice.clues import NAME, RELEASE, VERSION, Clues
from accelenv.diagnosis.advice.installing import PYTORCH_INDEX, advice_from, by_hand, command, install, pip
from accelenv.diagnosis.answer import Advice
from accelenv.knowledge import torch_builds
from accelenv.knowledge.add_ons import RELEASED_WITH_TORCH, release_for
from accelenv.knowledge.cuda import OLDEST_GPU
from accelenv.knowledge.names import canonical_name, package_name
from accelenv.model.remedy import remedy

# Only these are advised: a module's name is often not its package's, and a guess could install a stranger's code.
_BUILD_TOOLS = {name: name for name in ("torch", "numpy", "packaging", "psutil", "ninja", "pybind11", "pip")} | {
    "Cython": "cython",
    "pkg_resources": "setuptools<82",
    "wheel": "wheel",
}
_ALSO_NEEDED = {"flash-attn": ["torch", "packaging", "psutil", "ninja"]}  # from its README
_FROM_PYTORCH = ("torch", *RELEASED_WITH_TORCH)
_FIRST_CUDA_ON_CONDA_FORGE = Version("12")
_CAPABILITY = (
    r"(?:with CUDA capability sm_|which is of (?:cuda|compute) capability (?:\(?CC\)? )?)"
    r"([0-9]{1,2})\.?([0-9])(?![0-9])"
)


def isolated_build(clues: Clues) -> Advice | None:
    source, module = clues.being_built, clues.find(r"No module named '?(\w{1,60})")
    if source is None and module and module[1] != "torch" and module[1] in _BUILD_TOOLS:
        why = f"The build imports {module[1]}. Install it first, and then build with `--no-build-isolation`."
        return install(clues, why, _BUILD_TOOLS[module[1]])
    if source is None:
        return _without_isolation(clues) if module and module[1] == "torch" else None
    needed = _ALSO_NEEDED.get(package_name(source), [])
    if module and module[1] not in _BUILD_TOOLS:
        return Advice(f"Install the package that has `{module[1]}`, then install {source} with --no-build-isolation.")
    needed = list(dict.fromkeys([_BUILD_TOOLS[module[1]] if module else "torch", *needed]))
    if clues.project and "torch" in needed:
        return install(clues, f"accelenv builds {source} against the project's own torch.", source)
    why = f"The build of {source} imports {module[1] if module else 'torch'}, so it must run in your own environment."
    if clues.tool() == "pixi":
        edit = "list its name under `no-build-isolation` in the manifest's `pypi-options`"
        return Advice(f"{why} Add {', '.join(needed)} and setuptools to the workspace, and {edit}.")
    tools = dict.fromkeys([*needed, *([] if "setuptools<82" in needed else ["setuptools"]), "wheel"])
    program = ["accelenv", "run", "--", "pip"] if clues.project else pip(clues)
    editable = ["-e"] if clues.find(r"Obtaining file://|build_editable") and source.startswith("/") else []
    building = [*program, "install", "--no-build-isolation", *editable, source]
    return Advice(why, command(clues, [*program, "install", *tools], building))


def _without_isolation(clues: Clues) -> Advice | None:
    """uv doesn't name a folder that it was told to install, so the user's own command has to be run again."""
    if not clues.tool().startswith("uv") or clues.is_windows:
        return None
    why = "The build imports torch, so it must run in your own environment. Repeat your command after this one."
    return Advice(why, "uv pip install torch setuptools wheel && export UV_NO_BUILD_ISOLATION=1")


def not_on_index(clues: Clues) -> Advice | None:
    found = clues.find(rf"(?:found for|the requirement|no version of) ({NAME})==({VERSION})")
    if not found:
        return wheels.not_found(clues)
    name, version = canonical_name(found[1]), Version(found[2])
    tag = version.local or ""
    if advice := wheels.of_another_system(clues, name):
        return advice
    if clues.project and name in _FROM_PYTORCH:
        why = f"Each target takes its own build of {name} {version.public}, so leave the installing to accelenv."
        if name == "torch":
            return Advice(why, command(clues, ["accelenv", "lock", "--torch", version.public]))
        return install(clues, why, f"{name}=={version.public}")
    index = f"{PYTORCH_INDEX}/{tag}"
    if name in _FROM_PYTORCH and re.fullmatch(r"cpu|xpu|cu[0-9]+|rocm[0-9.]+", tag) and index not in clues.log:
        return _from_pytorch_index(clues, f"{name}=={version}", tag)
    listed = clues.find(r"\(from versions: ([^)]{1,8000})\)")
    offered = [Version(each) for each in re.split(r",\s+", listed[1]) if re.fullmatch(VERSION, each)] if listed else []
    later = [each for each in offered if each > version and (each.local or "") == tag]
    if not later:
        return wheels.not_found(clues)
    why = f"The index has no {name} {version} for your Python and platform, and the next that it has is {min(later)}."
    for_pythons, remedies = wheels.with_wheels(clues, name, f"=={version.public}")
    older = [each for each in remedies if each.changes[0].kind == "python"]
    moved = remedy("constrain", f"the index has no {name} {version} for this Python", f"{name}=={min(later)}")
    return advice_from(clues, f"{why} {for_pythons or 'Change the pin, or use an older Python.'}", moved, *older)


def _from_pytorch_index(clues: Clues, pin: str, tag: str) -> Advice:
    why, index = f"{pin} is only on PyTorch's own index.", f"{PYTORCH_INDEX}/{tag}"
    if clues.find("CondaEnvException"):
        return Advice(f"{why} Add the line `- --extra-index-url {index}` under `pip:` in the environment's file.")
    steps = {
        "uv": [["uv", "add", pin, "--index", f"pytorch-{tag}={index}"]],
        "poetry": [
            ["poetry", "source", "add", "--priority=explicit", f"pytorch-{tag}", index],
            ["poetry", "add", "--source", f"pytorch-{tag}", pin],
        ],
    }.get(clues.tool(), [[*pip(clues), "install", pin, "--extra-index-url", index]])
    return Advice(f"{why} A requirements file needs the line `--extra-index-url {index}`.", command(clues, *steps))


def fitting_nvcc(clues: Clues) -> Advice | None:
    cuda = _cuda_of_torch(clues)
    is_on_conda_forge = cuda is not None and cuda >= _FIRST_CUDA_ON_CONDA_FORGE
    if clues.project and (is_on_conda_forge or cuda is None) and (source := clues.being_built):
        return install(clues, f"accelenv builds {source} with the nvcc that fits the project's torch.", source)
    if cuda is None or clues.is_windows:
        return None
    why, folder = f"Your torch was built with CUDA {cuda}, so it needs that toolkit's nvcc.", f"/usr/local/cuda-{cuda}"
    if os.path.isfile(f"{folder}/bin/nvcc"):
        return Advice(f"{why} This machine has it.", f"export CUDA_HOME={folder}")
    if clues.conda and is_on_conda_forge and not clues.project:
        installing = command(clues, [clues.conda, "install", "-c", "conda-forge", f"cuda-toolkit={cuda}"])
        return Advice(why, f'{installing} && export CUDA_HOME="$CONDA_PREFIX"')
    package = f"cuda-toolkit-{cuda.major}-{cuda.minor}"
    return Advice(f"{why} Install {package} from NVIDIA's repository, and set CUDA_HOME={folder}.")


def _cuda_of_torch(clues: Clues) -> Version | None:
    if found := clues.find(
        rf"(?:used to compile\s+PyTorch \(|torch was compiled with |torch cuda version \.+ )({RELEASE})"
    ):
        return Version(found[1])
    torch = clues.version("torch")
    if torch and (tag := re.fullmatch(r"cu([0-9]{1,2})([0-9])", torch.local or "")):
        return Version(f"{tag[1]}.{tag[2]}")
    runtime = clues.version("nvidia-cuda-runtime") or clues.version("nvidia-cuda-runtime-cu12")
    return Version(f"{runtime.major}.{runtime.minor}") if runtime else None


def torch_for_this_gpu(clues: Clues) -> Advice | None:
    found = clues.find(_CAPABILITY)
    if not found:
        return None
    capability, own = f"{found[1]}.{found[2]}", clues.version("torch")
    # Without the user's version, take the newest that still has an old card, or the first that has a new one.
    start = own.base_version if own else "99" if Version(capability) < Version(OLDEST_GPU[13]) else "2.1"
    if own and torch_builds.runs_on(torch_builds.cuda_of(start).architectures, capability):
        release = f"{own.major}.{own.minor}"  # PyPI's build has it, so theirs came from elsewhere
    elif not (release := torch_builds.nearest_for(capability, start) or "") or release == "0":
        return None
    why = f"PyPI's torch {release} for x86-64 Linux has code for your GPU, of compute capability {capability}."
    if clues.project:
        return Advice(why, command(clues, ["accelenv", "lock", "--torch", release]))
    add_ons = [release_for(each, Version(release)) for each in RELEASED_WITH_TORCH if clues.uses(each)]
    options = ["--force-reinstall"] if own and f"{own.major}.{own.minor}" == release else []
    if clues.is_windows:  # where PyPI has only CPU builds
        if not (tag := {"2.7": "cu126", "2.8": "cu128"}.get(release)):
            return None
        why = f"torch {release}+{tag} has code for your GPU, of compute capability {capability}."
        options += ["--index-url", f"{PYTORCH_INDEX}/{tag}"]
    why += " Compiled add-ons must move with it."
    return install(clues, why, f"torch=={release}.*", *filter(None, add_ons), pip_options=options)


def torch_without_gpu(clues: Clues) -> Advice | None:
    if "Torch not compiled with CUDA" not in clues.evidence or clues.project:
        return None
    if clues.is_mac:
        return by_hand(
            "A Mac has no CUDA. Use the device `mps` or `cpu` where the code has `cuda` or `.cuda()`.", "machine"
        )
    index = ["--force-reinstall", "--index-url", f"{PYTORCH_INDEX}/cu128"]
    why = (
        "This torch is a CPU build. With an NVIDIA GPU, replace it by the CUDA build, using the pip of the Python that"
        " failed. Without one, use the device `cpu`."
    )
    line = command(clues, [*pip(clues), "install", *index, "torch", *filter(clues.uses, RELEASED_WITH_TORCH)])
    return None if clues.version("torch") else Advice(why, line)
