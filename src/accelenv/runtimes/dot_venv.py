"""A project's `.venv`, for editors, shells and other tools. `run` waits for this module.

It is a virtual environment that holds no package: a .pth file shows it those of the project's environment. uv and pip
change only what is in its own folder, so they can't harm the home, and the next `run` takes out what they have put in.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

from accelenv.base import messages
from accelenv.environments.store import Environment
from accelenv.model.targets import Target
from accelenv.project.workspace import Workspace
from accelenv.runtimes import own_code, plan

FORMAT = 2
FORMAT_KEY, TARGET_KEY, ENVIRONMENT_KEY, PROJECT_KEY, USER_KEY, STATE_KEY = (
    f"accelenv-{each}" for each in ("format", "target", "environment", "project", "user", "state")
)
_WAS_MADE = ".said-venv-is-made"  # in the environment, so that it outlasts the folder


def keep_up(
    target: Target, environment: Environment, workspace: Workspace, *, is_new: bool, is_asked: bool
) -> Environment | None:
    """Mend it, and follow the same target to its new environment. Returns the environment that it has left.

    Only a new environment makes a first `.venv`. If it `is_asked` for, it also turns from another target or home.
    """
    if workspace.project is None:
        return None
    root = workspace.project.root
    folder, was_made = root / ".venv", environment.prefix / _WAS_MADE
    saved = _settings(folder, was_made)
    wanted = {TARGET_KEY: target.name, ENVIRONMENT_KEY: str(environment.prefix), PROJECT_KEY: _line(root)}
    if saved is None:
        is_due = is_new or was_made.exists()
    elif saved.get(TARGET_KEY) == target.name:
        is_due = not (wanted | {STATE_KEY: _state(folder, target, environment, workspace)}).items() <= saved.items()
    else:
        is_due = saved.get(TARGET_KEY) not in workspace.targets
    if not (is_asked or is_due):
        return None
    if why := _why_it_stays(folder, saved, environment, is_asked=is_asked):
        _say(f"{folder} {why}. accelenv's Python is {environment.python}", environment, again=is_asked and bool(saved))
        return None

    from accelenv.runtimes import dot_venv_files

    def settings(is_clean: bool) -> dict[str, str]:
        state = _state(folder, target, environment, workspace) if is_clean else ""
        return {FORMAT_KEY: str(FORMAT), **wanted, USER_KEY: str(os.geteuid()), STATE_KEY: state}

    try:
        dot_venv_files.write(folder, settings, target, environment, workspace)
    except OSError as error:
        if is_new or is_asked:
            messages.warn(f"Can't write {folder}: {error.strerror}. Give your editor {environment.python} instead.")
        return None
    with contextlib.suppress(OSError):  # the home may be read-only or full
        was_made.touch()
    if saved is None or saved.get(TARGET_KEY) != target.name:
        messages.say(f".venv has {target.name}'s packages, for editors and `source .venv/bin/activate`")
        return None
    left = Environment(Path(saved.get(ENVIRONMENT_KEY) or environment.prefix))
    if _is_in_another_home(left, environment):
        messages.report(f".venv now has the packages of this home, and no longer those of {left.prefix}")
    return left


def _state(folder: Path, target: Target, environment: Environment, workspace: Workspace) -> str:
    """It changes when a package or a command comes or goes: in the folder, in the environment or in the project."""
    lists = [folder / "bin", *folder.glob("lib/*/site-packages"), environment.python.parent]
    of_project = plan.project_folders(workspace, target, environment)
    facts = [*of_project, *own_code.programs(of_project)]
    for each in lists:
        with contextlib.suppress(OSError):
            facts += [str(each.stat().st_mtime_ns), *sorted(os.listdir(each))]
    return hashlib.sha256(os.fsencode("\n".join(facts))).hexdigest()[:16]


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


def _settings(folder: Path, was_made: Path) -> dict[str, str] | None:
    """None unless accelenv made the folder. uv makes a new one in its place when it wants another Python."""
    try:
        lines = (folder / "pyvenv.cfg").read_text(encoding="utf-8", errors="surrogateescape").splitlines()
    except OSError:
        return None
    saved = {key: value for key, _, value in (line.partition(" = ") for line in lines)}
    is_ours = saved.get(FORMAT_KEY) in ("1", str(FORMAT)) or ("uv" in saved and was_made.exists())
    return saved if is_ours and not folder.is_symlink() else None


def _line(root: Path) -> str:
    return " ".join(str(root.resolve()).splitlines())


def _say(text: str, environment: Environment, *, again: bool) -> None:
    said = environment.prefix / ".said-venv-is-taken"
    if again or not said.exists():
        messages.report(text)
        with contextlib.suppress(OSError):
            said.touch()
