"""What NVIDIA's driver says of the simulated cards, through NVML and nvidia-smi. Nothing here imports torch."""

from __future__ import annotations

import importlib

from accelenv_guest.hooks import after_import
from accelenv_guest.simulator import settings


def install() -> None:
    if settings.current().device == "cuda":
        for name in ("pynvml", "py3nvml.py3nvml"):
            # Imported late, because every Python of the run comes through here.
            after_import(name, lambda module: importlib.import_module(f"{__name__}.nvml").simulate(module))
