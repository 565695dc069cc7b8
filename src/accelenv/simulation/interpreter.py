"""The Python in which a program is simulated."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from typing import NamedTuple

from accelenv import messages, resources
from accelenv.errors import BadInput, MachineCannot
from accelenv.home import Home


class Interpreter(NamedTuple):
    python: str
    variables: dict[str, str]
    torch: str


def choose(python: str | None, target: str | None) -> Interpreter:
    """The one asked for, else the current one that has torch, else the cpu target's."""
    if python and target:
        raise BadInput("--python and --target exclude each other.", "Give one.")
    environ = {"KERAS_BACKEND": "torch", **os.environ}  # of Keras's backends, only torch is simulated
    if python:
        if found := _with_torch(named_python(python), environ):
            return found
        raise MachineCannot(f"{python} has no torch.", "Install it there, or use a target, as with `--target cpu`.")
    if not target and not resources.IMAGE_TARGET:
        for candidate in dict.fromkeys(
            filter(None, (sys.executable, shutil.which("python") or shutil.which("python3")))
        ):
            if found := _with_torch(candidate, environ):
                return found
    return _of_target(target, environ)


def named_python(name: str) -> str:
    """A program, or an environment's folder. Links are kept, because a virtual environment's Python is one."""
    path = os.path.expanduser(name)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if not found:
        raise BadInput(f"There is no Python at {name}.", "Give the path of the program, or its environment's folder.")
    return os.path.abspath(found)


def _with_torch(python: str, variables: dict[str, str]) -> Interpreter | None:
    question = resources.GUEST_PACKAGE / "simulator" / "versions.py"
    # As -c, so that the script's own folder doesn't shadow anything.
    command = [python, "-c", question.read_text()]
    try:
        asked = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        answer = json.loads(asked.stdout.splitlines()[-1])
        version, obstacle = answer["torch"], answer["obstacle"]
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError):
        raise BadInput(f"{python} doesn't answer as a Python 3.", "Give another with --python.") from None
    if obstacle:
        raise MachineCannot(
            f"Can't simulate in {python}: {obstacle}.", "Give another with --python, or use `--target cpu`."
        )
    return Interpreter(python, variables, version) if version else None


def _of_target(name: str | None, environ: dict[str, str]) -> Interpreter:
    from accelenv.install.store import Environment
    from accelenv.launch import plan
    from accelenv.machine.choice import choose_target, lock_for_this_machine

    # No GPU is used, so the small target will do. A Mac has only its own.
    default = "auto" if resources.IMAGE_TARGET or sys.platform == "darwin" else "cpu"
    lock = lock_for_this_machine(choose_target(name or default))
    home = Home.from_settings()
    environment = Environment.of(lock, home)
    if not resources.IMAGE_TARGET:
        if environment.receipt() is None:
            from accelenv.install import installer

            if not name:
                messages.say(f"this Python has no torch, so the {lock.variant.target.name} target is installed")
            installer.install(lock, home)
        environment.note_use()
    variables = plan.variables(plan.Request(lock.variant.target), environment, home, environ)
    return Interpreter(str(environment.python), variables, lock.headline_versions["torch"])
