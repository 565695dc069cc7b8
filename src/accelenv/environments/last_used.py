"""The environment that a project last worked in, for each target. `run` waits for this module."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from accelenv.environments.store import Environment, complete_environments
from accelenv.project.workspace import Workspace

if TYPE_CHECKING:
    from accelenv.model.lock import Lock


def noted(target: str, workspace: Workspace) -> Environment | None:
    try:
        return Environment(workspace.home.environments / _link(target, workspace).readlink().name)
    except OSError:
        return None


def find(lock: Lock, workspace: Workspace) -> Environment | None:
    """Nothing is noted for a project that an earlier release installed, or that has moved since."""
    if found := noted(lock.target.name, workspace):
        return found

    def is_the_projects(environment: Environment) -> bool:
        owner, receipt = environment.project(), environment.receipt()
        if owner is None or workspace.owner is None or os.path.exists(owner / "pyproject.toml"):
            return owner == workspace.owner
        return receipt is not None and receipt.lock == lock.digest

    own = filter(is_the_projects, complete_environments(workspace.home, lock.target.name))
    return max(own, key=Environment.last_use, default=None)


def note(target: str, environment: Environment, workspace: Workspace) -> None:
    if noted(target, workspace) == Environment(workspace.home.environments / environment.name):
        return
    link = _link(target, workspace)
    with contextlib.suppress(OSError):  # the home may be read-only or full
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(f"../envs/{environment.name}")


def _link(target: str, workspace: Workspace) -> Path:
    project = hashlib.sha256(os.fsencode(workspace.owner or "")).hexdigest()[:12]
    return workspace.home.root / "last-used" / f"{target}-{project}"
