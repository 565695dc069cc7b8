"""Pure rules: whether a target's device is usable here, and which target `auto` means."""

from __future__ import annotations

from collections.abc import Iterable

from accelenv.errors import MachineCannot
from accelenv.machine.gpus import Gpus
from accelenv.machine.obstacles import Obstacle, cuda_obstacle, validated_intel_gpus, xpu_obstacle
from accelenv.machine.system import System
from accelenv.targets import Target


def device_obstacle(target: Target, gpus: Gpus) -> Obstacle | None:
    """Why the target's device can't be used. Every Mac that the mps target installs on has its GPU."""
    if target.cuda:
        return cuda_obstacle(target.name, target.cuda, gpus)
    return xpu_obstacle(gpus) if target.device == "xpu" else None


def best_target(targets: Iterable[Target], system: System, gpus: Gpus) -> tuple[Target, Obstacle | None]:
    """The first target whose GPU works, else the CPU and what stands in the way of a GPU that is there."""
    fitting = [target for target in targets if system.platform in target.platforms]
    if not fitting:
        raise MachineCannot(
            f"No target serves {system.platform}.",
            "accelenv needs Linux on x86-64 or Arm, or a Mac with Apple silicon.",
        )
    obstacles = []
    for target in sorted(fitting, key=lambda target: target.device != "cuda"):
        if target.device == "cpu" or (target.device == "xpu" and not validated_intel_gpus(gpus)):
            continue
        obstacle = device_obstacle(target, gpus)
        if obstacle is None:
            return target, None
        obstacles += [obstacle] * obstacle.has_hardware
    fallback = next((target for target in fitting if target.device == "cpu"), fitting[0])
    return fallback, next(iter(obstacles), None)
