"""--shapes-only: large tensors have a shape and a size, and no values."""

from __future__ import annotations

import importlib

from accelenv_guest.simulator import settings

_BEFORE_TORCH = ("files", "services", "hub", "launching")  # a launcher may never import torch
_WITH_TORCH = ("values", "kernels", "decisions", "weights")


def prepare() -> None:
    _install(_BEFORE_TORCH)


def install() -> None:
    _install(_WITH_TORCH)


def _install(parts: tuple[str, ...]) -> None:
    if settings.current().shapes_only:
        for name in parts:
            importlib.import_module(f"{__name__}.{name}").install()
