"""The simulated machine: its devices, and what this process and thread have done with them."""

from __future__ import annotations

import os
import threading
from typing import Any

import torch

from accelenv_guest.simulator import settings

SETTINGS = settings.current()
KIND = SETTINGS.device
HAS_FP64 = KIND == "cuda" or (KIND == "xpu" and SETTINGS.fp64)
TOTAL_MEMORY = SETTINGS.memory or settings.DEFAULT_MEMORY
ACCELERATOR_MODULE = getattr(torch, "accelerator", None)  # new in torch 2.6
RANKS_VARIABLE = settings.RANKS_VARIABLE

# A place is the device that a tensor pretends to be on. There is one object for each, so `is` compares them.
Place = Any
CPU: Place = torch.device("cpu")
_DEVICES: dict[int, Place] = {}


class _Thread(threading.local):
    device_index = 0
    backward_place: Place = None  # during a backward pass, the place where that pass began
    reentered: Any = None  # the Python function of torch that is now running with the mode on
    saving_hooks = 0  # how many pairs of saved-tensor hooks are active
    uncounted = 0  # how many blocks are open in which new tensors take no memory
    is_counting = False  # whether the dispatch mode of memory/counting.py is on
    counted_place: Place = None  # where its operators run, if all run in one place
    fusion: str | None = None  # how the GPU would run them, if not one by one
    fused_since = 0  # the number of the first autograd node that was made so
    mode_awaits_backward = False  # the mode is off only until autograd's engine starts


class _Process:
    initialised = False
    driver_opened = False
    has_worked = False
    in_bad_fork = False
    careful = not HAS_FP64  # whether a call can be refused even if its operands are all on one device
    default_place: Place = None  # set by a CUDA default tensor type


thread, process = _Thread(), _Process()


def device(index: int) -> Place:
    return _DEVICES.get(index) or _DEVICES.setdefault(index, torch.device(KIND, index))


def device_count() -> int:
    if KIND == "mps":
        return 1
    count = SETTINGS.devices or settings.local_ranks()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES" if KIND == "cuda" else "ZE_AFFINITY_MASK")
    if visible is None:
        return count
    # If the program names its GPUs, assume that the real machine has that many.
    named = 0 if visible.strip() in ("", "-1") else len(visible.split(","))
    return min(named, SETTINGS.devices or named)


def _after_fork() -> None:
    # macOS starts workers by spawn, so a fork here says nothing about mps.
    if process.driver_opened and KIND != "mps":
        process.in_bad_fork = process.careful = True


os.register_at_fork(after_in_child=_after_fork)
