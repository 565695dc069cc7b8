"""`accelenv shell`, `activate` and `deactivate`: the variables of `run`, in the user's own shell."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from accelenv.base import execute, messages
from accelenv.base.errors import BadInput
from accelenv.commands.run import native_runtime
from accelenv.environments import use_marks
from accelenv.environments.store import Environment
from accelenv.project.workspace import Workspace
from accelenv.runtimes import isolation, shells
from accelenv.runtimes.native import NativeRuntime
from accelenv.runtimes.shells import DIALECTS, Posix


def start(workspace: Workspace, target: str, device: str | None, backend: str | None, shell: str | None) -> int:
    """This process becomes the shell, so the exit status is the shell's."""
    shell = shell or workspace.setting("SHELL") or "sh"
    program = shutil.which(shell, path=workspace.setting("PATH"))
    if not program:
        raise BadInput(f"There is no shell {shell!r} on this machine.", "Name another with `--shell`.")
    runtime, variables = _activated(workspace, target, device, backend)
    dialect = DIALECTS.get(os.path.basename(program))
    arguments: list[str] = []
    if dialect is None:
        messages.warn(
            f"accelenv doesn't know {shell}: the prompt won't show the environment, and the shell's start-up files "
            "may put another Python in front. `--shell bash` avoids that."
        )
    elif sys.stdin.isatty() or not dialect.starts_bare_without_terminal:
        arguments, further = dialect.start(_code_after_startup(dialect, runtime, variables), variables)
        variables |= further
    messages.say(f"this shell is in {runtime.description}; `exit` leaves it")
    execute.become([program, *arguments], variables)


def activation(workspace: Workspace, target: str, device: str | None, backend: str | None, shell: str | None) -> str:
    runtime, variables = _activated(workspace, target, device, backend)
    code = _dialect(shell).code(shells.changes_between(workspace.environ, variables), _label(runtime))
    if not sys.stdout.isatty():
        _release_earlier(workspace)
        use_marks.mark(runtime.environment, workspace.home, shells.caller_pid())
    return code


def deactivation(workspace: Workspace, shell: str | None) -> str:
    if not workspace.setting(shells.RECORD):
        messages.say("no environment is active")
    if not sys.stdout.isatty():
        _release_earlier(workspace)
    return _dialect(shell).code(shells.changes_between(workspace.environ, shells.undone(workspace.environ)), "")


def _activated(
    workspace: Workspace, target: str, device: str | None, backend: str | None
) -> tuple[NativeRuntime, dict[str, str]]:
    """An earlier activation is undone first. Its `--device cpu`, for one, would go on hiding the GPUs."""
    plain = Workspace(shells.undone(workspace.environ), workspace.folder)
    runtime = native_runtime(plain, target, device, backend)
    runtime.prepare()
    return runtime, shells.recorded(plain.environ, runtime.variables(plain.environ))


def _code_after_startup(dialect: Posix, runtime: NativeRuntime, variables: dict[str, str]) -> str:
    """Take back what `conda init`, pyenv or a module has done. What they add to PATH stays, behind the environment."""
    before = runtime.workspace.environ
    guarded = {*shells.changes_between(before, variables), *isolation.OTHER_PYTHONS, "PYTHONPATH", "LD_LIBRARY_PATH"}
    first, *others = variables["PATH"].split(":")
    ours = [first, *(folder for folder in others if folder not in before.get("PATH", os.defpath).split(":"))]
    again = {name: variables.get(name) for name in sorted(guarded - {"PATH"})}
    return dialect.code(again, _label(runtime), dialect.first_on_path(":".join(ours)), dialect.unalias)


def _label(runtime: NativeRuntime) -> str:
    project, target = runtime.workspace.project, runtime.request.target.name
    return f"{project.name}:{target}" if project else target


def _dialect(shell: str | None) -> Posix:
    """The caller's, and not that of $SHELL: a tcsh user's job script is still read by bash."""
    return DIALECTS.get(shell or shells.caller_program(), DIALECTS["sh"])


def _release_earlier(workspace: Workspace) -> None:
    if workspace.setting(shells.RECORD) and (prefix := workspace.setting("CONDA_PREFIX")):
        use_marks.unmark(Environment(Path(prefix)), workspace.home, shells.caller_pid())
