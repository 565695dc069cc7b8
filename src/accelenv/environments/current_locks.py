"""The locks that still count in a home: accelenv's own, and those of every project that has used it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from accelenv.base.errors import AccelenvError
from accelenv.environments import known_projects
from accelenv.environments.store import Environment, all_environments
from accelenv.model.lock import Lock
from accelenv.project import projects
from accelenv.project.locks import Locks
from accelenv.project.projects import Project
from accelenv.project.workspace import Workspace, locks_of


@dataclass
class CurrentLocks:
    locks: list[Lock] = field(default_factory=list)  # each also without its development packages
    files: dict[Path | None, Locks] = field(default_factory=dict)  # by project
    environments: set[Environment] = field(default_factory=set)
    # Why a project's locks can't be read, by its top folder. None stands for accelenv's own targets.
    unreadable: dict[Path | None, str] = field(default_factory=dict)

    @classmethod
    def read(cls, workspace: Workspace) -> CurrentLocks:
        found, home = cls(), workspace.home
        found._add(None, workspace)
        noted = {Path(os.path.realpath(root)): root for root in known_projects.roots(home)}
        owners = {owner: owner for each in all_environments(home) if (owner := each.project())}
        for root, as_noted in (owners | noted).items():
            if not _has_ended(as_noted, workspace):
                found._add(root, workspace)
        return found

    def doubt_about(self, environment: Environment, workspace: Workspace) -> str:
        """Why it can't be told whether a lock names the environment, or "" if it can."""
        if owner := environment.project():
            return self.unreadable.get(owner, "")
        # A project that hasn't been used since owners came to be recorded may need any ownerless environment.
        owners = {each.project() for each in all_environments(workspace.home)} - {None}
        return next((why for root, why in self.unreadable.items() if root not in owners), "")

    def _add(self, root: Path | None, workspace: Workspace) -> None:
        try:
            if root and not _has_files(root):
                self.unreadable[root] = f"{root} is out of reach"
                return
            files = locks_of(Project(root, {})) if root else workspace.shipped
            for lock in files.every():
                locks = [lock, lock.without_dev()] if lock.has_dev else [lock]  # jobs and images have the second
                self.locks += locks
                self.environments.update(Environment.of_project(root, each, workspace) for each in locks)
            self.files[root] = files
        except (AccelenvError, OSError):
            self.unreadable[root] = f"the locks of {root or 'accelenv'} can't be read"


def _has_ended(root: Path, workspace: Workspace) -> bool:
    """Whether the project was deleted, or its folder is no longer a project."""
    if not _has_files(root):
        return known_projects.was_deleted(root, workspace.home)
    try:
        return not Project(root, {}).is_locked and projects.at(root) is None
    except (AccelenvError, OSError):
        return False


def _has_files(folder: Path) -> bool:
    try:
        return bool(os.listdir(folder))
    except OSError:
        return False
