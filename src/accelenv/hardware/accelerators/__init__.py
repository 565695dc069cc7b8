"""The registry of accelerators. A module here is found by its name, which is the kind of device that it serves.

It defines ACCELERATOR, an `Accelerator`. Nothing else needs to be told about it.
"""

from __future__ import annotations

import functools
import importlib
import os
from typing import TYPE_CHECKING

from accelenv.base import messages
from accelenv.base.errors import BadInput

if TYPE_CHECKING:
    from accelenv.hardware.accelerator import Accelerator
    from accelenv.model.targets import Target


def kinds() -> list[str]:
    return sorted(kind for folder in __path__ for kind in _kinds_in(folder))


@functools.cache
def _kinds_in(folder: str) -> list[str]:
    # Not pkgutil, whose import would add a tenth to the time that `run` takes to start.
    return [name.removesuffix(".py") for name in os.listdir(folder) if name.endswith(".py") and name[0] not in "._"]


def named(kind: str) -> Accelerator:
    if kind not in kinds():
        raise BadInput(f"{kind!r} is not a kind of device.", f"Use {messages.either(kinds())}.")
    accelerator: Accelerator = importlib.import_module(f"{__name__}.{kind}").ACCELERATOR
    return accelerator


def of(target: Target) -> Accelerator:
    try:
        return named(target.device)
    except BadInput as error:
        raise BadInput(
            f"The target {target.name!r} in targets.toml is malformed: {error.problem}", error.remedy
        ) from None


def gpu_kinds() -> list[Accelerator]:
    """All but the CPU, in the order in which `auto` tries them."""
    return sorted((named(kind) for kind in kinds() if kind != "cpu"), key=lambda each: each.rank)
