"""Advice for a torch that has no code for the user's GPU."""

from __future__ import annotations

from packaging.version import Version

from accelenv.diagnosis.advice.clues import Clues
from accelenv.diagnosis.advice.installing import PYTORCH_INDEX, Advice, command, install
from accelenv.knowledge import torch_builds
from accelenv.knowledge.add_ons import RELEASED_WITH_TORCH, release_for
from accelenv.knowledge.cuda import OLDEST_GPU

_CAPABILITY = (
    r"(?:with CUDA capability sm_|which is of (?:cuda|compute) capability (?:\(?CC\)? )?)"
    r"([0-9]{1,2})\.?([0-9])(?![0-9])"
)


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
