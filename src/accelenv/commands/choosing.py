"""From a name on the command line to a target that this machine can install."""

from __future__ import annotations

from typing import TYPE_CHECKING

from accelenv.base import messages
from accelenv.base.errors import BadInput, CheckFailed, MachineCannot
from accelenv.hardware import accelerators, fit, gpus
from accelenv.hardware.system import System, this_system, variant_for
from accelenv.model.targets import Target
from accelenv.model.variant import Variant
from accelenv.project.workspace import Workspace

if TYPE_CHECKING:
    from accelenv.model.lock import Lock


def lock_if_new(workspace: Workspace) -> None:
    """Lock a project that has no locks at all, such as a new copy of an example. No question calls this."""
    project = workspace.project
    if project and not project.locks.exists():
        from accelenv.project import relocking, transaction

        messages.say(f"{project.root} has no locks yet")
        relocked = relocking.relock(project, workspace)
        with transaction.alone(project.root):
            transaction.commit(project, relocked.files)


def require_current_locks(workspace: Workspace) -> None:
    if project := workspace.project:
        if not project.locks.exists():
            raise CheckFailed(f"{project.root} has no locks yet.", "Run `accelenv lock`.")
        project.require_current_locks()
        if project.has_touched_files():
            from accelenv.project import stamp

            stamp.require_same_wishes(project, workspace.environ)


def choose_target(workspace: Workspace, name: str, device: str | None = None, *, for_image: bool = False) -> Target:
    """`auto` is the best target for this machine, among those for `device` if that names a GPU."""
    require_current_locks(workspace)
    if workspace.image_target:
        if name not in ("auto", workspace.image_target):
            raise BadInput(f"This image holds only the {workspace.image_target} target.", "Leave the target out.")
        name = workspace.image_target
    if name != "auto":
        target = workspace.target(name)
        accelerators.of(target)  # refuses a kind of device that no accelerator serves
        return target
    known = list(workspace.targets.values())
    system = this_system()
    if for_image and system.platform.startswith("osx"):  # a Mac's containers are Linux, with no GPU
        system = System("linux-aarch64" if system.platform == "osx-arm64" else "linux-64", "")
    wanted = [target for target in known if target.device == device != "cpu"]
    if wanted and not any(system.platform in target.platforms for target in wanted):
        return wanted[0]  # so that the refusal names what the device needs
    target, obstacle = fit.best_target(wanted or known, system, gpus.collect(workspace.environ))
    if obstacle and device is None:
        if obstacle.is_wrong_build and any(each.torch for each in known):
            raise MachineCannot(f"Not run: {obstacle.problem}.", f"{obstacle.advice} `--device cpu` runs without it.")
        messages.warn(f"Taking the {target.name} target, because {obstacle.problem}. {obstacle.advice}")
    return target


def first_cpu_target(workspace: Workspace) -> str:
    """The name of the target for work that needs no GPU. In a project, that may be one such as cpu-torch."""
    on_cpu = [name for name, target in workspace.targets.items() if target.device == "cpu"]
    return "cpu" if "cpu" in on_cpu or not on_cpu else on_cpu[0]


def variant_for_this_machine(target: Target) -> Variant:
    variant = variant_for(target, this_system())
    if target.warning:
        messages.warn(target.warning)
    return variant


def lock_for_this_machine(target: Target) -> Lock:
    from accelenv.model.lock import Lock

    return Lock.load(variant_for_this_machine(target))
