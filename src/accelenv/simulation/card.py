"""What `--gpu` and `--memory` tell the simulator: the card's facts, and the CUDA build of torch that runs on it."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Any, NamedTuple

from accelenv.base.errors import BadInput, CheckFailed
from accelenv.hardware.cards import Card
from accelenv.knowledge import torch_builds
from accelenv.model.targets import Target
from accelenv.project.locks import Locks
from accelenv.project.projects import Project

# Powers of two, however the unit is spelt: a card that is sold as "24 GB" has 24 GiB.
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_SMALLEST = 1 << 20  # a bare number below this was surely not meant as bytes
_LARGEST = 1 << 50


class AssumedBuild(NamedTuple):
    """The CUDA build that a torch without CUDA stands in for."""

    description: str
    architectures: list[str]


def assumed_build(card: Card, torch: str, own_targets: list[Target], locks: Locks) -> AssumedBuild:
    """Take the project's CUDA target that would be used on this card, or else PyPI's build of this torch."""
    on_cuda = [
        target for target in own_targets if target.cuda and target.cuda.architectures and _torch_in(target, locks)
    ]
    target = next((each for each in on_cuda if _drives(each, card)), next(iter(on_cuda), None))
    if target and target.cuda:
        description = f"torch {_torch_in(target, locks)} in the project's {target.name} target"
        return AssumedBuild(description, target.cuda.architectures)
    release = torch.partition("+")[0]
    return AssumedBuild(f"PyPI's CUDA build of torch {release}", torch_builds.cuda_of(torch).architectures)


def facts(card: Card, torch: str, assumed: AssumedBuild | None, advice: str) -> dict[str, Any]:
    """Return `Simulation.card`. Without `architectures`, the simulator asks its own torch for them."""
    return {
        "name": card.name,
        "capability": [int(part) for part in card.capability.split(".")],
        "memory": card.memory,
        "multiprocessors": card.multiprocessors,
        "l2_cache": int(card.l2_mebibytes * (1 << 20)),
        "megahertz": card.megahertz,
        "bus_bits": card.bus_bits,
        "bandwidth": card.gigabytes_a_second * 10**9,
        "build": assumed.description if assumed else f"torch {torch}",
        "architectures": assumed and [_as_torch_lists_it(each) for each in assumed.architectures],
        "build_advice": advice,
    }


def _as_torch_lists_it(architecture: str) -> str:
    return ("compute_" if architecture.endswith("+") else "sm_") + architecture.rstrip("+").replace(".", "")


def advice_on_a_build(card: Card, torch: str, targets: list[Target], locks: Locks, project: Project | None) -> str:
    """What to do if the build turns out to have no kernels for the card."""
    simulate = f"accelenv simulate --gpu '{card.model}'"
    release = torch_builds.nearest_for(card.capability, torch)
    if target := next((each for each in targets if _drives(each, card) and _torch_in(each, locks)), None):
        return (
            f"The {target.name} target has kernels for it, with torch {_torch_in(target, locks)}. "
            f"Simulate there with `{simulate} --target {target.name} ...`, or give such a torch with --python."
        )
    if release is None:
        return "No release of torch that accelenv knows has kernels for it."
    if project:
        return f"PyPI's torch {release} has kernels for it: run `accelenv lock --torch {release}`, and simulate again."
    return f"PyPI's torch {release} has kernels for it. Install it, and run `{simulate} --python PATH ...`."


def _drives(target: Target, card: Card) -> bool:
    return bool(target.cuda and torch_builds.runs_on(target.cuda.architectures, card.capability))


def _torch_in(target: Target, locks: Locks) -> str | None:
    try:
        return locks.lock(target.name, target.platforms[0]).headline_versions.get("torch") if target.platforms else None
    except (BadInput, CheckFailed):  # a lock that this run doesn't use must not stop it
        return None


def memory_in_bytes(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18}) ?(?:([kmgt])i?)?(b)?", text.strip().lower())
    size = int(Fraction(match[1]) * _UNITS[match[2] or ""]) if match else 0
    if not (match and 0 < size <= _LARGEST):
        raise BadInput(f"{text!r} is not a size of GPU memory.", "Give --memory one such as 4G, 1.5G or 512M.")
    if not (match[2] or match[3]) and size < _SMALLEST:
        raise BadInput(f"--memory {match[1]} has no unit.", f"Write {match[1]}G for GiB, or {match[1]}M for MiB.")
    return size
