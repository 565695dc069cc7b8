"""The settings of a simulation. They are passed in one environment variable, so child processes inherit them."""

from __future__ import annotations

import json
import os
from typing import Any, NamedTuple

VARIABLE = "ACCELENV_SIMULATION"
RANKS_VARIABLE = "ACCELENV_SIMULATED_RANKS"
DEFAULT_MEMORY = 24 << 30  # what a device says that it has, if it never runs out


class Settings(NamedTuple):
    device: str = "cuda"
    # None means one device for each local rank.
    devices: int | None = None
    fp64: bool = False  # whether a simulated xpu can compute in float64
    keep_going: bool = False
    max_steps: int | None = None
    events: str | None = None  # the file from which the host makes its report
    strict: bool = False
    card: dict[str, Any] | None = None  # the facts of the card that --gpu names
    memory: int | None = None  # the bytes of each device; None means that it never runs out
    shapes_only: bool = False  # whether large tensors have no values
    plot: str | None = None  # the file in which the host draws the memory of a step


def local_ranks() -> int:
    counts = [os.environ.get(name, "") for name in ("LOCAL_WORLD_SIZE", RANKS_VARIABLE)]
    return max([1, *(int(each) for each in counts if each.isdigit())])


def current() -> Settings:
    return Settings(**json.loads(os.environ.get(VARIABLE, "{}")))
