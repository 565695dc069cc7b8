"""`--device`: one choice, put to each framework in its own terms."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from accelenv.errors import BadInput, MachineCannot
from accelenv.machine.gpus import Gpus
from accelenv.machine.obstacles import visible_cuda_devices
from accelenv.targets import Target


class Device(NamedTuple):
    kind: str
    number: int | None = None

    @classmethod
    def parse(cls, text: str) -> Device:
        match = re.fullmatch(r"(cpu|mps)(?::0)?|(cuda|xpu)(?::([0-9]{1,3}))?", text.strip().lower())
        if not match:
            raise BadInput(f"{text!r} is not a device.", "Use cpu, cuda, cuda:N, xpu, xpu:N or mps.")
        return cls(match[1] or match[2], int(match[3]) if match[3] else None)


def require_served(device: Device, target: Target) -> None:
    if device.kind not in ("cpu", target.device):
        raise BadInput(
            f"The {target.name} target can't compute on {device.kind}.",
            f"Use the {device.kind} target, or leave the target out.",
        )


def variables(device: Device, target: Target, gpus: Gpus, environ: Mapping[str, str]) -> dict[str, str]:
    """A numbered GPU becomes the only visible one, which every framework then calls number 0."""
    jax_on_gpu = device.kind == "cuda" and "jax" in target.on_device
    chosen = {
        "ACCELENV_DEVICE": device.kind,
        "KERAS_TORCH_DEVICE": device.kind,
        # Naming cuda makes JAX fail when it can't start it, rather than carry on with the CPU.
        "JAX_PLATFORMS": "cuda,cpu" if jax_on_gpu else "cpu",
    }
    if device.kind == "cpu":
        chosen["CUDA_VISIBLE_DEVICES"] = ""
        if target.device == "xpu":
            chosen["ONEAPI_DEVICE_SELECTOR"] = "*:cpu"
    elif device.number is not None and device.kind == "cuda":
        chosen["CUDA_VISIBLE_DEVICES"] = _pick(device, visible_cuda_devices(gpus))
        if "CUDA_VISIBLE_DEVICES" not in environ and "CUDA_DEVICE_ORDER" not in environ:
            chosen["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # the numbering of nvidia-smi
    elif device.number is not None:
        granted = environ.get("ZE_AFFINITY_MASK")
        chosen["ZE_AFFINITY_MASK"] = _pick(device, granted.split(",")) if granted else str(device.number)
    return chosen


def _pick(device: Device, granted: list[str]) -> str:
    """The number counts within what a scheduler granted, so that it never reaches another job's GPU."""
    assert device.number is not None
    if device.number >= len(granted):
        raise MachineCannot(
            f"There is no {device.kind}:{device.number}: this process may use {len(granted)} GPU(s), numbered from 0.",
            "Take a lower number, or ask the scheduler for more GPUs.",
        )
    return granted[device.number].strip()
