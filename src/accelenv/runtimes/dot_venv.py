"""A project's `.venv`, where editors look for its Python. `run` waits for this module.

It holds a script that starts the environment's Python with the variables that its libraries need. It is no link to the
environment, which `rm -r .venv/` or another tool's `sync` would then empty.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from accelenv.base import messages
from accelenv.environments.store import Environment
from accelenv.model.targets import Target
from accelenv.project.workspace import Workspace

FORMAT = 1
FORMAT_KEY, TARGET_KEY, ENVIRONMENT_KEY, PROJECT_KEY = (
    f"accelenv-{each}" for each in ("format", "target", "environment", "project")
)


def keep_up(target: Target, environment: Environment, workspace: Workspace, *, is_new: bool) -> None:
    """After a relock, follow the same target to its new environment. Only a new environment makes a first `.venv`."""
    project = workspace.project
    if project is None:
        return
    saved = _settings(project.root / ".venv")
    if saved is None:
        is_due = is_new
    elif saved.get(TARGET_KEY) == target.name:
        is_due = (saved.get(ENVIRONMENT_KEY), saved.get(PROJECT_KEY)) != (str(environment.prefix), _line(project.root))
    else:
        is_due = saved.get(TARGET_KEY) not in workspace.targets
    if is_due:
        point_at(target, environment, workspace, says_failure=is_new)


def point_at(target: Target, environment: Environment, workspace: Workspace, *, says_failure: bool = True) -> None:
    from accelenv.runtimes import dot_venv_files

    project = workspace.project
    if project is None:
        return
    folder = project.root / ".venv"
    saved = _settings(folder)
    if saved is None and os.path.lexists(folder):
        _say_once(f"{folder} is your own, so it stays. accelenv's Python is {environment.python}", environment)
        return
    settings = {
        FORMAT_KEY: str(FORMAT),
        TARGET_KEY: target.name,
        ENVIRONMENT_KEY: str(environment.prefix),
        PROJECT_KEY: _line(project.root),
    }
    try:
        dot_venv_files.write(folder, settings, target, environment, workspace)
    except OSError as error:
        if says_failure:
            messages.warn(f"Can't write {folder}: {error.strerror}. Give your editor {environment.python} instead.")
        return
    if saved is None or saved.get(TARGET_KEY) != target.name:
        messages.say(f".venv/bin/python starts {target.name}'s Python, for editors")


def _settings(folder: Path) -> dict[str, str] | None:
    """None unless accelenv made the folder, and no other tool has made it anew since."""
    try:
        lines = (folder / "pyvenv.cfg").read_text(encoding="utf-8", errors="surrogateescape").splitlines()
    except OSError:
        return None
    saved = {key: value for key, _, value in (line.partition(" = ") for line in lines)}
    return saved if saved.get(FORMAT_KEY) == str(FORMAT) and not folder.is_symlink() else None


def _line(root: Path) -> str:
    return " ".join(str(root.resolve()).splitlines())


def _say_once(text: str, environment: Environment) -> None:
    said = environment.prefix / ".said-venv-is-taken"
    if not said.exists():
        messages.report(text)
        with contextlib.suppress(OSError):
            said.touch()
