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
FORMAT_KEY, TARGET_KEY, ENVIRONMENT_KEY, PROJECT_KEY, USER_KEY = (
    f"accelenv-{each}" for each in ("format", "target", "environment", "project", "user")
)


def keep_up(
    target: Target, environment: Environment, workspace: Workspace, *, is_new: bool, is_asked: bool
) -> Environment | None:
    """After a relock, follow the same target to its new environment, and return the one that it has left.

    Only a new environment makes a first `.venv`. If it `is_asked` for, it also turns from another target or home.
    """
    if workspace.project is None:
        return None
    root = workspace.project.root
    folder, saved = root / ".venv", _settings(root / ".venv")
    wanted = {TARGET_KEY: target.name, ENVIRONMENT_KEY: str(environment.prefix), PROJECT_KEY: _line(root)}
    if not (is_asked or _is_due(saved, wanted, workspace, is_new=is_new)):
        return None
    if why := _why_it_stays(folder, saved, environment, is_asked=is_asked):
        _say(f"{folder} {why}. accelenv's Python is {environment.python}", environment, again=is_asked and bool(saved))
        return None

    from accelenv.runtimes import dot_venv_files

    try:
        settings = {FORMAT_KEY: str(FORMAT), **wanted, USER_KEY: str(os.geteuid())}
        dot_venv_files.write(folder, settings, target, environment, workspace)
    except OSError as error:
        if is_new or is_asked:
            messages.warn(f"Can't write {folder}: {error.strerror}. Give your editor {environment.python} instead.")
        return None
    if saved is None or saved.get(TARGET_KEY) != target.name:
        messages.say(f".venv/bin/python starts {target.name}'s Python, for editors")
        return None
    left = Environment(Path(saved.get(ENVIRONMENT_KEY) or environment.prefix))
    if _is_in_another_home(left, environment):
        messages.report(f".venv/bin/python now starts the Python of this home, and no longer {left.python}")
    return left


def _is_due(saved: dict[str, str] | None, wanted: dict[str, str], workspace: Workspace, *, is_new: bool) -> bool:
    if saved is None:
        return is_new
    if saved.get(TARGET_KEY) == wanted[TARGET_KEY]:
        return not wanted.items() <= saved.items()
    return saved.get(TARGET_KEY) not in workspace.targets


def _why_it_stays(folder: Path, saved: dict[str, str] | None, environment: Environment, *, is_asked: bool) -> str:
    """Empty if this user may write the folder. Several people can share one project."""
    if not os.path.lexists(folder):
        return ""
    # Some disks show every file as someone else's, so it also names its maker. A copy has only the right owner.
    if str(os.geteuid()) not in (str(folder.lstat().st_uid), (saved or {}).get(USER_KEY)):
        return "is another user's, so it stays until it is removed"
    if saved is None:
        return "is your own, so it stays"
    theirs = Environment(Path(saved.get(ENVIRONMENT_KEY) or environment.prefix))
    if not is_asked and _is_in_another_home(theirs, environment):
        return f"belongs to the home {theirs.prefix.parent.parent}, so it stays until you run `accelenv install`"
    return ""


def _is_in_another_home(theirs: Environment, ours: Environment) -> bool:
    """One that is still there, though perhaps closed to this user."""
    try:
        return not os.path.samefile(theirs.prefix.parent, ours.prefix.parent)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)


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


def _say(text: str, environment: Environment, *, again: bool) -> None:
    said = environment.prefix / ".said-venv-is-taken"
    if again or not said.exists():
        messages.report(text)
        with contextlib.suppress(OSError):
            said.touch()
