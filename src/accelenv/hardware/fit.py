"""Pure rules: whether a target's device is usable here, and which target `auto` means."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from accelenv.base.errors import MachineCannot
from accelenv.hardware import accelerators
from accelenv.hardware.gpus import Gpus
from accelenv.hardware.system import System
from accelenv.model.targets import Target

if TYPE_CHECKING:
    from accelenv.hardware.accelerator import Obstacle
    from accelenv.knowledge.framework_gaps import Gap
    from accelenv.model.lock import Lock


def device_obstacle(target: Target, gpus: Gpus) -> Obstacle | None:
    """Why the target's device can't be used."""
    return accelerators.of(target).obstacle(target, gpus)


def gaps_here(lock: Lock, gpus: Gpus) -> list[Gap]:
    """What keeps single frameworks of the target off this machine's GPUs."""
    capabilities = accelerators.of(lock.target).capabilities(gpus)
    return [gap for gap in lock.gaps if any(map(gap.includes, capabilities))]


def require_device(target: Target, gpus: Gpus, alternative: str = "") -> None:
    if obstacle := device_obstacle(target, gpus):
        raise MachineCannot(
            f"Not run: {target.name} needs its GPU, and {obstacle.problem}.", f"{obstacle.advice} {alternative}".strip()
        )


def best_target(targets: Iterable[Target], system: System, gpus: Gpus) -> tuple[Target, Obstacle | None]:
    """The first target whose GPU works. Otherwise the CPU target, with the reason if this machine does have a GPU."""
    fitting = [target for target in targets if system.platform in target.platforms]
    if not fitting:
        raise MachineCannot(
            f"No target serves {system.platform}.",
            "accelenv needs Linux on x86-64 or Arm, or a Mac with Apple silicon.",
        )
    obstacles = []
    for target in sorted(fitting, key=lambda target: accelerators.of(target).rank):
        if target.device == "cpu" or not accelerators.of(target).is_worth_trying(gpus):
            continue
        obstacle = device_obstacle(target, gpus)
        if obstacle is None:
            return target, None
        if obstacle.has_hardware:
            obstacles.append(obstacle)
    fallback = next((target for target in fitting if target.device == "cpu"), fitting[0])
    # The obstacle of a target that has code for the GPU is the one worth removing.
    return fallback, min(obstacles, key=lambda each: each.is_wrong_build, default=None)
