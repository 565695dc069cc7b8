"""From a name on the command line to a target that this machine can install."""

from __future__ import annotations

from accelenv import messages, resources, targets
from accelenv.errors import BadInput, MachineCannot
from accelenv.home import Home
from accelenv.locks.lock import Lock
from accelenv.machine import fit, gpus
from accelenv.machine.system import System, this_system, variant_for
from accelenv.project import readiness, registry
from accelenv.targets import Target


def choose_target(name: str, device: str | None = None, *, for_image: bool = False) -> Target:
    """`auto` is the best target for this machine, among those for `device` if that names a GPU."""
    readiness.require_locked()
    if resources.IMAGE_TARGET:
        if name not in ("auto", resources.IMAGE_TARGET):
            raise BadInput(f"This image holds only the {resources.IMAGE_TARGET} target.", "Leave the target out.")
        name = resources.IMAGE_TARGET
    if name != "auto":
        return targets.find(name)
    known = list(targets.all_targets().values())
    system = this_system()
    if for_image and system.platform.startswith("osx"):  # a Mac's containers are Linux, with no GPU
        system = System("linux-aarch64" if system.platform == "osx-arm64" else "linux-64", "")
    wanted = [target for target in known if target.device == device != "cpu"]
    if wanted and not any(system.platform in target.platforms for target in wanted):
        return wanted[0]  # so that the refusal names what the device needs
    target, obstacle = fit.best_target(wanted or known, system, gpus.collect())
    if obstacle and device is None:
        messages.warn(f"Taking the {target.name} target, because {obstacle.problem}. {obstacle.advice}")
    return target


def lock_for_this_machine(target: Target) -> Lock:
    variant = variant_for(target, this_system())
    if project := resources.governing_project():
        registry.note(project, Home.from_settings())
    if target.warning:
        messages.warn(target.warning)
    return Lock.load(variant)


def require_device(target: Target, facts: gpus.Gpus, alternative: str = "") -> None:
    if obstacle := fit.device_obstacle(target, facts):
        raise MachineCannot(
            f"Not run: {target.name} needs its GPU, and {obstacle.problem}.", f"{obstacle.advice} {alternative}".strip()
        )
