"""`accelenv envs`: the environments in the home, whose they are, and the room that they take."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from accelenv.base.disk_usage import DiskUsage
from accelenv.base.errors import AccelenvError
from accelenv.environments import cache_entries, known_projects, users
from accelenv.environments.store import Environment, all_environments
from accelenv.model.lock import Lock
from accelenv.project import projects, side_locks
from accelenv.project.locks import Locks
from accelenv.project.projects import Project
from accelenv.project.workspace import Workspace, locks_of


class CurrentLocks:
    """The locks that still count in a home: accelenv's own, and those of every project that has used it."""

    def __init__(self, workspace: Workspace) -> None:
        self.locks: list[Lock] = []  # each also without its development packages
        self.files: dict[Path | None, Locks] = {}  # by project
        # Why a project's locks can't be read, by its top folder. None stands for accelenv's own targets.
        self.unreadable: dict[Path | None, str] = {}
        self._environments: set[Environment] = set()
        home = workspace.home
        self._add(None, workspace)
        noted = {Path(os.path.realpath(root)): root for root in known_projects.roots(home)}
        owners = {owner: owner for each in all_environments(home) if (owner := each.project())}
        for root, as_noted in (owners | noted).items():
            if not _has_ended(as_noted, workspace):
                self._add(root, workspace)
        # A project that hasn't been used since owners came to be recorded may need any ownerless environment.
        self._doubt_about_ownerless = next((why for root, why in self.unreadable.items() if root not in owners), "")

    def state_of(self, environment: Environment) -> str:
        """`current` if a lock names it, `old` if none does, `unknown` if one can't be read, or `incomplete`."""
        if environment.receipt() is None:
            return "incomplete"
        if environment in self._environments:
            return "current"
        return "unknown" if self.doubt_about(environment) else "old"

    def doubt_about(self, environment: Environment) -> str:
        """Why it can't be told whether a lock names the environment, or "" if it can."""
        owner = environment.project()
        return self.unreadable.get(owner, "") if owner else self._doubt_about_ownerless

    def _add(self, root: Path | None, workspace: Workspace) -> None:
        try:
            if root and not _has_files(root):
                self.unreadable[root] = f"{root} is out of reach"
                return
            files = locks_of(Project(root, {})) if root else workspace.shipped
            for lock in files.every():
                locks = [lock, lock.without_dev()] if lock.has_dev else [lock]  # jobs and images have the second
                self.locks += locks
                self._environments.update(Environment.of_project(root, each, workspace) for each in locks)
            self.files[root] = files
        except (AccelenvError, OSError):
            self.unreadable[root] = f"the locks of {root or 'accelenv'} can't be read"


def _has_ended(root: Path, workspace: Workspace) -> bool:
    """Whether the project was deleted, or its folder is no longer a project."""
    if not _has_files(root):
        return known_projects.was_deleted(root, workspace.home)
    try:
        return side_locks.is_abandoned(root, workspace) or not (Project(root, {}).is_locked or projects.at(root))
    except (AccelenvError, OSError):
        return False


def _has_files(folder: Path) -> bool:
    try:
        return bool(os.listdir(folder))
    except OSError:
        return False


@dataclass(frozen=True)
class Listing:
    name: str
    target: str
    state: str  # see `CurrentLocks.state_of`
    last_used: float
    path: str
    project: str | None
    in_use: bool
    used_by: list[str]
    size_bytes: int
    frees_bytes: int  # by removing it: without what is also linked from the cache or another environment
    frees_files: int
    frees_bytes_with_cache: int  # if the cache's packages that no other environment has go too


def listings(workspace: Workspace) -> list[Listing]:
    home, current, disk = workspace.home, CurrentLocks(workspace), DiskUsage()
    present = all_environments(home)
    used_by = users.users_of_each(present, home)
    needs = {each: cache_entries.needed_by_environment(each) for each in present}
    needers = Counter(key for keys in needs.values() for key in keys)
    cached: dict[str, list[Path]] = defaultdict(list)
    for entry in cache_entries.entries(home):
        cached[entry.key] += entry.paths
    layers_on = Counter(base for each in present if (base := each.base()) and base.is_shared_base)
    found = []
    for each in present:
        in_cache = [path for key in needs[each] if needers[key] == 1 for path in cached[key]]
        with_base = [each.prefix, *(base.prefix for base in layers_on if base == each.base())]
        is_last_layer = layers_on.get(each.base() or each) == 1
        going = with_base if is_last_layer else [each.prefix]
        freed, project = disk.freed_by(going), each.project()
        found.append(
            Listing(
                name=each.name,
                target=each.target_name,
                state=current.state_of(each),
                last_used=each.last_use(),
                path=str(each.prefix),
                project=str(project) if project else None,
                in_use=bool(used_by[each]),
                used_by=used_by[each],
                size_bytes=disk.taken_by(with_base).bytes,
                frees_bytes=freed.bytes,
                frees_files=freed.files,
                frees_bytes_with_cache=disk.freed_by([*going, *in_cache]).bytes,
            )
        )
    return found
