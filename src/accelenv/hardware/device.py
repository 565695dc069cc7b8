"""`--device`: one choice, put to each framework in its own terms."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from accelenv.base import messages
from accelenv.base.errors import BadInput
from accelenv.hardware import accelerators
from accelenv.hardware.gpus import Gpus
from accelenv.model.targets import Target


class Device(NamedTuple):
    kind: str
    number: int | None = None

    @classmethod
    def parse(cls, text: str) -> Device:
        match = re.fullmatch(r"(\w+)(?::([0-9]{1,3}))?", text.strip().lower())
        if match and match[1] in accelerators.kinds():
            if match[2] and accelerators.named(match[1]).is_numbered:
                return cls(match[1], int(match[2]))
            if match[2] in (None, "0"):
                return cls(match[1])
        forms = ["cpu"]
        for each in accelerators.gpu_kinds():
            forms += [each.kind, f"{each.kind}:N"] if each.is_numbered else [each.kind]
        raise BadInput(f"{text!r} is not a device.", f"Use {messages.either(forms)}.")


def require_served(device: Device, target: Target) -> None:
    if device.kind not in ("cpu", target.device):
        raise BadInput(
            f"The {target.name} target can't compute on {device.kind}.",
            f"Use the {device.kind} target, or leave the target out.",
        )


def variables(device: Device, target: Target, gpus: Gpus, environ: Mapping[str, str]) -> dict[str, str]:
    """A numbered GPU becomes the only visible one, which every framework then calls number 0."""
    accelerator = accelerators.of(target)
    chosen = {"ACCELENV_DEVICE": device.kind, "KERAS_TORCH_DEVICE": device.kind, "JAX_PLATFORMS": "cpu"}
    if device.kind == "cpu":
        # CUDA is hidden in every target, because many packages bring a CUDA build of their own.
        return {**chosen, "CUDA_VISIBLE_DEVICES": "", **accelerator.hiding_variables}
    return chosen | accelerator.choosing_variables(device.number, target, gpus, environ)
