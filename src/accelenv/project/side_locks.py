"""Locks that the home keeps for what no project's lock holds: a script's own packages, and those of `--with`.

A script, or a command outside any project, gets a small ordinary project in the home. `--with` gets a second lock of
whichever project applies. `run` waits for this module, so it imports the locker only if there is something to lock.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from accelenv.base.errors import AccelenvError, BadInput, Unsolvable
from accelenv.base.textfiles import write_files
from accelenv.hardware.system import this_system
from accelenv.project import digests, lock_file, projects
from accelenv.project.lock_file import LockFile
from accelenv.project.projects import Project
from accelenv.project.workspace import Workspace


class SideLock(LockFile):
    is_aside = True


def in_side_project(workspace: Workspace, target: str, script: Path | None) -> Workspace:
    """Give a workspace that has no project the one that the home keeps for this script, or for having none."""
    # Without a script, it stands for the target as this accelenv has it.
    identity = [os.fsencode(script)] if script else _contents(workspace, target)
    root = workspace.home.side_projects / _name(target, identity)
    if not (project := projects.at(root)):
        import tomli_w

        table = {"format": projects.FORMAT, "targets": [target], "paths": []}
        table |= {"files": [str(script)], "frameworks": ["none"]} if script else {}
        root.mkdir(parents=True, exist_ok=True)
        write_files({root / "pyproject.toml": tomli_w.dumps({"tool": {"accelenv": table}})})
        project = Project(root, table)
    return as_edited(workspace, project, root / lock_file.NAME)


def locked(workspace: Workspace, target: str, script: Path | None, packages: Sequence[str], *, dev: bool) -> Workspace:
    """The workspace whose lock has what is asked for. `dev` says whether its development packages count."""
    if script:
        workspace = _in_locked_side_project(workspace, target, script)
    if not packages:
        return workspace
    words = [str(workspace.owner), *sorted(packages)]
    folder = workspace.home.side_locks / _name(target, [*_contents(workspace, target), *map(os.fsencode, words)])
    if not folder.exists() and _has_all(workspace, target, packages, dev):
        return workspace
    if workspace.project is None:
        workspace = _in_locked_side_project(workspace, target, None)
    return _current(workspace, target, folder / lock_file.NAME, packages)


def as_edited(workspace: Workspace, project: Project, lock: Path) -> Workspace:
    """The workspace as it would be with these settings and this lock, neither of which the project has yet."""
    aside = workspace.with_locks(SideLock(lock))
    aside.enclosing_project = aside.project = project
    return aside


def is_abandoned(root: Path, workspace: Workspace) -> bool:
    """Whether the project is one of the home's own, and no script needs it any longer."""
    project = projects.at(root) if root.parent == workspace.home.side_projects else None
    return project is not None and not any(map(os.path.exists, project.table.get("files", ())))


def _in_locked_side_project(workspace: Workspace, target: str, script: Path | None) -> Workspace:
    workspace = in_side_project(workspace, target, script)
    return _current(workspace, target, workspace.locks.path, ())


def _current(workspace: Workspace, target: str, path: Path, packages: Sequence[str]) -> Workspace:
    project = workspace.project
    assert project is not None
    if not _is_current(locks := SideLock(path), project):
        from accelenv.project import relocking

        try:
            text = relocking.lock_aside(project, workspace, target, packages)
        except Unsolvable as refusal:  # its remedies are a project's flags
            what = "--with" if packages else "the script's metadata"
            problem = refusal.problem.replace("The project can't", "The packages can't")
            raise BadInput(problem, f"Correct {what}.") from None
        path.parent.mkdir(parents=True, exist_ok=True)
        write_files({path: text})
        locks = SideLock(path)
    return workspace.with_locks(locks)


def _is_current(locks: LockFile, project: Project) -> bool:
    try:
        return bool(locks.head.get("inputs") == digests.of_inputs(project.root, project.table, locks.input_files()))
    except AccelenvError:  # it is absent or damaged
        return False


def _has_all(workspace: Workspace, target: str, packages: Sequence[str], dev: bool) -> bool:
    """Only plain names are judged. That is what spares a kernel the network, where the lock has its packages."""
    from accelenv.knowledge.names import canonical_name

    lock = workspace.locks.for_machine(target, this_system().platform)
    return set(map(canonical_name, packages)) <= set((lock if dev else lock.without_dev()).distributions)


def _contents(workspace: Workspace, target: str) -> list[bytes]:
    return [path.read_bytes() for path in workspace.locks.files_of(target, this_system().platform) if path.is_file()]


def _name(target: str, identity: Sequence[bytes]) -> str:
    # With the platform, because the machines of a cluster can share a home.
    digest = hashlib.sha256(b"\0".join([this_system().platform.encode(), *identity]))
    return f"{target}-{digest.hexdigest()[:16]}"
