"""`accelenv envs`: the environments in the home, whose they are, and the room that they take."""

from __future__ import annotations

from dataclasses import dataclass

from accelenv.base.disk_usage import DiskUsage
from accelenv.environments import cache_entries, users
from accelenv.environments.current_locks import CurrentLocks
from accelenv.environments.store import Environment, all_environments
from accelenv.project.workspace import Workspace


@dataclass(frozen=True)
class Listing:
    name: str
    target: str
    state: str  # see `state_of`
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
    home, current, disk = workspace.home, CurrentLocks.read(workspace), DiskUsage()
    present = all_environments(home)
    used_by = users.users_of_each(present, home)
    needs = {each: cache_entries.needed_by_environment(each) for each in present}
    cached = cache_entries.entries(home)
    found = []
    for each in present:
        only_its = needs[each].difference(*(keys for other, keys in needs.items() if other != each))
        in_cache = [path for entry in cached if entry.key in only_its for path in entry.paths]
        freed, project = disk.freed_by([each.prefix]), each.project()
        found.append(
            Listing(
                name=each.name,
                target=target_of(each),
                state=state_of(each, current, workspace),
                last_used=last_use_of(each),
                path=str(each.prefix),
                project=str(project) if project else None,
                in_use=bool(used_by[each]),
                used_by=used_by[each],
                size_bytes=disk.taken_by([each.prefix]).bytes,
                frees_bytes=freed.bytes,
                frees_files=freed.files,
                frees_bytes_with_cache=disk.freed_by([each.prefix, *in_cache]).bytes,
            )
        )
    return found


def state_of(environment: Environment, current: CurrentLocks, workspace: Workspace) -> str:
    """`current` if a lock names it, `old` if none does, `unknown` if one can't be read, or `incomplete`."""
    if environment.receipt() is None:
        return "incomplete"
    if environment in current.environments:
        return "current"
    return "unknown" if current.doubt_about(environment, workspace) else "old"


def target_of(environment: Environment) -> str:
    return environment.name.rpartition("-")[0]


def last_use_of(environment: Environment) -> float:
    for path in (environment.receipt_path, environment.prefix):
        try:
            return path.stat().st_mtime
        except OSError:
            continue
    return 0.0  # someone has just removed it
