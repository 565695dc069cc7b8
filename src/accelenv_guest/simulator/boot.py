"""Switching the simulation on."""

from __future__ import annotations

import importlib
from typing import Any

from accelenv_guest.hooks import after_import
from accelenv_guest.simulator import shapes

# Each registers its handlers on import, and changes torch in `install`, if it has one.
_PARTS = (
    "shapes",  # first, so that its dispatch mode is the lowest, and stands in for the kernels
    "rules.moves",
    "rules.factories",
    "rules.layers",
    "rules.attention",
    "rules.fused_attention",
    "rules.float8",
    "rules.card_features",
    "rules.precisions",
    "rules.kernel_limits",
    "memory.saved",
    "memory.side_effects",
    "rules.autocast",
    "rules.vision",
    "rules.loading",
    "rules.operators",
    "rules.gaps",
    "rules.assertions",
    "rules.fourier",
    "rules.gradients",
    "api.properties",
    "api.devices",
    "rules.card_build",
    "api.memory",
    "api.streams",
    "api.generators",
    "api.legacy_types",
    "api.storage",
    "api.parallel",
    "api.distributed",
    "api.compiled",
    "kernels.quantized",
    "kernels.flash_package",
    "kernels.xformers_attention",
    "models",
    "memory.standing",
    "memory.limit",
    "memory.host",
    "memory.roles",
    "memory.reporting",
    "optimizers",
    "api.old_card_compiling",
    "frames",
    "ending",
    "mode",
)
_asked = False


def simulate() -> None:
    """Start simulating when torch is imported, or now if it already has been."""
    global _asked
    if not _asked:
        _asked = True
        shapes.prepare()
        after_import("torch", _install)
        after_import("_pytest.config", _offer_plugin)


def is_on() -> bool:
    return _asked


def _offer_plugin(config: Any) -> None:
    """Add our plugin to pytest, which can't find it by itself where accelenv isn't installed."""
    config.default_plugins = (*config.default_plugins, "accelenv_guest.simulator.pytest_plugin")


def _install(torch: Any) -> None:
    for name in _PARTS:
        if install := getattr(importlib.import_module(f"accelenv_guest.simulator.{name}"), "install", None):
            install()
