"""What is simulated. It travels in one variable, so that child processes inherit it."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

VARIABLE = "ACCELENV_SIMULATION"


class Settings(NamedTuple):
    device: str = "cuda"
    devices: int | None = None  # None gives each local rank one
    fp64: bool = False  # of xpu
    keep_going: bool = False
    max_steps: int | None = None
    events: str | None = None  # the file from which the host makes its report


def current() -> Settings:
    return Settings(**json.loads(os.environ.get(VARIABLE, "{}")))
