"""The card that --gpu names. Without one, the simulated GPU lacks nothing, and no rule about cards is installed."""

from __future__ import annotations

from typing import NamedTuple

import torch

from accelenv_guest.simulator.machine import SETTINGS

Version = tuple[int, ...]
TORCH: Version = tuple(map(int, torch.__version__.split(".")[:2]))


class NamedCard(NamedTuple):
    """The facts that the host's simulation/card.py passes."""

    name: str
    capability: Version
    memory: int
    multiprocessors: int
    l2_cache: int
    megahertz: int
    bus_bits: int
    bandwidth: int  # of the memory, in bytes a second
    build: str  # the build of torch that would run on it, in words
    architectures: list[str] | None  # of that build, unless the installed torch has CUDA and knows its own
    build_advice: str

    def __str__(self) -> str:
        return f"{self.name} (compute capability {dotted(self.capability)})"


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


_FACTS = SETTINGS.card
CARD = NamedCard(**{**_FACTS, "capability": tuple(_FACTS["capability"])}) if _FACTS else None
CAPABILITY: Version = CARD.capability if CARD else (9, 0)  # for estimates, which need some card
