"""The simulated GPUs as the driver sees them: all of them, numbered without regard to CUDA_VISIBLE_DEVICES."""

from __future__ import annotations

import os
import uuid
from typing import Any, NamedTuple

from accelenv_guest.simulator import journal, settings

# The driver that goes with the CUDA which the simulated torch claims, if it has none of its own.
DRIVER_VERSION, CUDA_VERSION = "570.86.15", (12, 8)

_SETTINGS = settings.current()
# Without --gpu, the card is like an A100.
_FACTS: dict[str, Any] = _SETTINGS.card or {
    "name": "Simulated CUDA device",
    "capability": (8, 0),
    "megahertz": 1410,
    "bus_bits": 5120,
    "bandwidth": 1560 * 10**9,
}
NAME: str = _FACTS["name"]
CAPABILITY: tuple[int, ...] = tuple(_FACTS["capability"])
MEMORY = _SETTINGS.memory or settings.DEFAULT_MEMORY
MEGAHERTZ: int = _FACTS["megahertz"]
BUS_BITS: int = _FACTS["bus_bits"]
# CUDA states the clock of a memory that moves data twice in each cycle.
MEMORY_MEGAHERTZ: int = round(_FACTS["bandwidth"] / (2 * BUS_BITS / 8) / 1e6)


class Gpu(NamedTuple):
    number: int

    @property
    def uuid(self) -> str:
        return f"GPU-{uuid.UUID(int=self.number)}"

    @property
    def bus_id(self) -> str:
        return f"00000000:{self.number:02X}:00.0"

    def use_by_process(self) -> dict[int, int]:
        """The bytes that each living process of the run holds."""
        states = (each for each in journal.standing() if each["gpu"] == self.number and _is_alive(each["pid"]))
        return {each["pid"]: each["held"] for each in states}

    @property
    def used(self) -> int:
        return min(MEMORY, sum(self.use_by_process().values()))


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _visible() -> list[int]:
    return [int(each) for each in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if each.strip().isdecimal()]


def number_of(index: int) -> int:
    """The driver's number for one of torch's devices."""
    visible = _visible()
    return visible[index] if index < len(visible) else index


def all_gpus() -> list[Gpu]:
    # If the program names its GPUs, assume that the real machine has them.
    count = _SETTINGS.devices or max([settings.local_ranks(), *(each + 1 for each in _visible())])
    return [Gpu(number) for number in range(count)]


def find(name: str) -> Gpu | None:
    """Find a GPU by its number, its UUID or its bus id."""
    return next((each for each in all_gpus() if name in (str(each.number), each.uuid, each.bus_id)), None)
