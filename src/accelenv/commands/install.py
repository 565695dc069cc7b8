"""`accelenv install`."""

from __future__ import annotations

import contextlib
from pathlib import Path

from accelenv.base import messages
from accelenv.commands import gaps
from accelenv.commands.choosing import choose_target, lock_for_this_machine, lock_if_new
from accelenv.hardware import gpus
from accelenv.jobs.kit import Kit
from accelenv.project.workspace import Workspace
from accelenv.runtimes.native import NativeRuntime


def install(workspace: Workspace, name: str, repair: bool) -> Path:
    lock_if_new(workspace)
    target = choose_target(workspace, name)
    if target.cuda:
        gaps.warn(workspace, target, gpus.collect(workspace.environ))
    runtime = NativeRuntime.of(lock_for_this_machine(workspace, target), workspace)
    runtime.prepare("contents" if repair else "sizes", for_editors=True)
    # A script from `submit --dry-run` runs this copy of accelenv, and a dry run may not write it.
    with contextlib.suppress(OSError):  # a read-only home is still good for everything else
        Kit.of(workspace.locks, workspace.home).write(workspace.home)
    messages.say(f"{target.name} is ready: `accelenv run {target.name} -- python` starts its Python")
    return runtime.environment.prefix
