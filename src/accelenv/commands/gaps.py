"""Telling the user, before anything is downloaded, that one of a target's frameworks can't use their GPU."""

from __future__ import annotations

from accelenv.base import messages
from accelenv.base.errors import MachineCannot
from accelenv.hardware import accelerators, fit
from accelenv.hardware.gpus import Gpus
from accelenv.hardware.system import this_system
from accelenv.knowledge import framework_gaps
from accelenv.knowledge.framework_gaps import Gap
from accelenv.model.targets import Target
from accelenv.project.workspace import Workspace
from accelenv.runtimes.plan import Request


def of_this_machine(workspace: Workspace, target: Target, gpus: Gpus) -> list[Gap]:
    platform = this_system().platform
    if not (target.cuda and gpus.nvidia and platform in target.platforms):
        return []
    if not any(map(framework_gaps.is_in_any, accelerators.of(target).capabilities(gpus))):
        return []  # most GPUs are in none, and `run` then has no need to parse the lock
    return fit.gaps_here(workspace.locks.lock(target.name, platform), gpus)


def warn(workspace: Workspace, target: Target, gpus: Gpus) -> None:
    for gap in of_this_machine(workspace, target, gpus):
        _warn(gap)


def refuse_or_warn(workspace: Workspace, request: Request) -> None:
    """Refuse if the program must use that framework, and would crash or miss the device that was asked for."""
    for gap in of_this_machine(workspace, request.target, request.gpus):
        is_needed = request.backend == gap.framework or request.target.on_device == [gap.framework]
        if is_needed and (gap.crashes or request.device):
            raise MachineCannot(f"Not run: {gap.problem}.", f"{gap.remedy} `--device cpu` runs without the GPU.")
        _warn(gap)


def _warn(gap: Gap) -> None:
    messages.warn(f"{gap.problem}, and this machine has one. {gap.remedy}")
