"""Advice for an add-on that doesn't fit torch, the package that calls it, or the GPU."""

from __future__ import annotations

import re

from packaging.version import Version

from accelenv.diagnosis.advice import missing_modules, own_builds
from accelenv.diagnosis.advice.clues import NAME, RELEASE, Clues
from accelenv.diagnosis.advice.installing import PYTORCH_INDEX, command, install, pip, replacing, upgrade
from accelenv.diagnosis.answer import Advice
from accelenv.knowledge.add_ons import COMPILED_ON_INSTALL, PREBUILT, RELEASED_WITH_TORCH, release_for
from accelenv.knowledge.names import canonical_name

_BOUND = rf"[<>=!]=? ?{RELEASE}(?:(?:rc|\.post)[0-9]{{1,3}})?"
_RANGE = rf"{_BOUND}(?:, ?{_BOUND}){{0,4}}"


def for_another_torch(clues: Clues) -> Advice | None:
    add_on, torch = _add_on(clues), clues.version("torch")
    if add_on is None:
        return None
    if add_on in COMPILED_ON_INSTALL.values():
        return _compile_again(clues, add_on)
    if add_on == "vllm":
        own = clues.version(add_on)
        return install(
            clues, "vllm requires its own torch, and this puts that back.", f"vllm=={own}" if own else "vllm"
        )
    if torch is None:
        why = f"The log doesn't give torch's version, so this moves torch and {add_on} to their newest releases."
        keeping = "To keep your torch, put the output of `pip list` in the log, and explain it again."
        if add_on in RELEASED_WITH_TORCH and add_on != "torchtext":  # whose releases have ended
            return upgrade(clues, f"{why} {keeping}", "torch", add_on)
        return Advice(f"Install the {add_on} that was built for your torch, from the same index. {keeping}")
    if not (fitting := release_for(add_on, torch)):
        return Advice(f"No release of {add_on} is known here to fit torch {torch}. Its release notes name their torch.")
    why = f"{fitting} was built for your torch {torch}."
    if add_on in RELEASED_WITH_TORCH and not clues.project and clues.is_from_conda("torch"):
        why += " Your torch is conda's, and PyPI's add-ons don't load beside that."
        conda = [clues.conda or "conda", "install", "-y", "-c", "conda-forge", fitting, f"pytorch=={torch.public}"]
        return Advice(why, command(clues, ["pip", "uninstall", "-y", add_on], conda))
    if not torch.local and re.search(r"lib(torch|c10)_cuda\.so: cannot open", clues.evidence):
        torch = Version(f"{torch}+cpu")
    own = clues.version(add_on)
    options = []
    if torch.local and re.fullmatch(r"cpu|xpu|cu[0-9]+|rocm[0-9.]+", torch.local) and add_on != "torchtext":
        options = ["--index-url", f"{PYTORCH_INDEX}/{torch.local}"] if "intel" not in add_on else []
    if options and own and fitting.endswith(f"=={own.major}.{own.minor}.*"):
        why = f"{add_on} {own} is the right release, but must come from the same index as your torch {torch}."
        options += ["--force-reinstall", "--no-deps"]
        return install(clues, why, f"{add_on}=={own.public}", pip_options=options)
    # Naming torch keeps it as it is, and makes the installer choose the add-on's patch release for it.
    return install(clues, why, fitting, f"torch=={torch.public}", pip_options=options)


def _add_on(clues: Clues) -> str | None:
    """The one that the error's own line names, or else the last one before it."""
    names = {name.replace("-", "_"): name for name in PREBUILT} | COMPILED_ON_INSTALL
    if "Extension for PyTorch" in clues.evidence:
        return "intel-extension-for-pytorch"
    if "custom C++ ops" in clues.evidence:
        return "torchvision"
    if "undefined symbol" in clues.evidence and (library := re.search(r"\S+\.so\b", clues.evidence)):
        texts = [library[0].rpartition("-packages")[2]]  # an unknown library isn't its importer's fault
    else:
        texts = [clues.evidence, clues.before_error[-2000:]]
    found = next(filter(None, (re.findall("|".join(names), text.lower()) for text in texts)), None)
    return names[found[-1]] if found else None


def _compile_again(clues: Clues, add_on: str) -> Advice:
    if clues.project:
        return install(clues, f"accelenv builds {add_on} against the project's own torch.", add_on)
    own = clues.version(add_on)
    no_cache = "--no-cache" if pip(clues)[0] == "uv" else "--no-cache-dir"
    options = ["--force-reinstall", "--no-deps", "--no-build-isolation", no_cache]
    why = f"{add_on} must be built again for the torch that you have now, and not taken from the cache."
    return install(clues, why, f"{add_on}=={own.public}" if own else add_on, pip_options=options)


def outside_its_range(clues: Clues) -> Advice | None:
    found = (
        clues.find(rf"Requires (Flash-Attention) version ({_RANGE})")
        or clues.find(rf"(?<![\w.-])({NAME}?)({_RANGE}) is required")
        or clues.find(rf"Please install ({NAME}?)({_RANGE})")
    )
    if not found:
        return None
    name = canonical_name(found[1]).replace("flash-attention", "flash-attn")
    requirement = name + found[2].replace(" ", "")
    if not re.fullmatch(r"[\w-]+(?:(?:[<>]=?|[=!]=)[\w.]+,?)+", requirement):
        return None
    options = ["--no-build-isolation"] if name in COMPILED_ON_INSTALL.values() else []
    return install(clues, f"The package that complains accepts only {requirement}.", requirement, pip_options=options)


def without_gpu_code(clues: Clues) -> Advice | None:
    if re.search("bitsandbytes|(?i:CUDA SETUP)", clues.evidence):
        why = "Current releases of bitsandbytes bring GPU code for more versions of CUDA. torch must see the GPU too."
        return upgrade(clues, why, "bitsandbytes")
    if "mmcv" not in clues.evidence and (module := missing_modules.module_in(clues.evidence)):
        return missing_modules.missing_module(clues) if clues.known.root else own_builds.not_built(module)
    if advice := own_builds.missing_part(clues):
        return advice
    if not re.search("(CUDA|Tensorrt)ExecutionProvider", clues.evidence):
        return None
    why = "onnxruntime has no GPU code, and overwrites the files of onnxruntime-gpu, which has."
    if clues.project:
        steps = [["accelenv", "lock", "--skip", "onnxruntime"], ["accelenv", "add", "onnxruntime-gpu"]]
        return Advice(why, command(clues, *steps))
    return Advice(why, replacing(clues, ["onnxruntime", "onnxruntime-gpu"], "onnxruntime-gpu"))
