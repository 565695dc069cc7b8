"""The pretended machine: its devices, and what this process and thread have done with them."""

from __future__ import annotations

import os
import threading
from collections import Counter
from typing import Any

import torch

from accelenv_guest.simulator import settings

SETTINGS = settings.current()
KIND = SETTINGS.device
HAS_FP64 = KIND == "cuda" or (KIND == "xpu" and SETTINGS.fp64)
TOTAL_MEMORY = 24 << 30
RANKS_VARIABLE = "ACCELENV_SIMULATED_RANKS"

# A place is one of these objects, so that `is` compares two.
Place = Any
CPU: Place = torch.device("cpu")
_DEVICES: dict[int, Place] = {}


class _Thread(threading.local):
    device_index = 0
    backward_place: Place = None  # where the backward pass that this thread is in began
    reentered: Any = None
    saving_hooks = 0


class _Process:
    initialised = False
    driver_opened = False
    in_bad_fork = False
    careful = not HAS_FP64  # whether operands that agree can still be refused
    default_place: Place = None  # set by a CUDA default tensor type


thread, process = _Thread(), _Process()
live_bytes: Counter[int] = Counter()
peak_bytes: Counter[int] = Counter()  # as the program sees it, which may reset it
highest_bytes: Counter[int] = Counter()


def device(index: int) -> Place:
    return _DEVICES.get(index) or _DEVICES.setdefault(index, torch.device(KIND, index))


def device_count() -> int:
    if KIND == "mps":
        return 1
    ranks = [os.environ.get(name, "") for name in ("LOCAL_WORLD_SIZE", RANKS_VARIABLE)]
    count = SETTINGS.devices or max([1, *(int(each) for each in ranks if each.isdigit())])
    visible = os.environ.get("CUDA_VISIBLE_DEVICES" if KIND == "cuda" else "ZE_AFFINITY_MASK")
    if visible is None:
        return count
    # A program that names its GPUs is run on a machine that has them.
    named = 0 if visible.strip() in ("", "-1") else len(visible.split(","))
    return min(named, SETTINGS.devices or named)


def _after_fork() -> None:
    # macOS starts workers by spawn, so a fork here says nothing about mps.
    if process.driver_opened and KIND != "mps":
        process.in_bad_fork = process.careful = True


os.register_at_fork(after_in_child=_after_fork)
