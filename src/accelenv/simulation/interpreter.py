"""The Python in which a program is simulated."""

from __future__ import annotations

import os
import shutil
import sys
from typing import NamedTuple

from accelenv import messages, resources, targets
from accelenv.errors import BadInput, MachineCannot
from accelenv.home import Home
from accelenv.project import readiness
from accelenv.pythons import ask, named_python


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
    if not (target or resources.IMAGE_TARGET or resources.governing_project()):
        for candidate in dict.fromkeys(
            filter(None, (sys.executable, shutil.which("python") or shutil.which("python3")))
        ):
            if found := _with_torch(candidate, environ):
                return found
    return _of_target(target, environ)


def _with_torch(python: str, variables: dict[str, str]) -> Interpreter | None:
    answer = ask(python, "simulator/versions.py", variables)
    version, obstacle = answer.get("torch"), answer.get("obstacle")
    if obstacle:
        raise MachineCannot(
            f"Can't simulate in {python}: {obstacle}.", "Give another with --python, or use `--target cpu`."
        )
    return Interpreter(python, variables, version) if version else None


def _of_target(name: str | None, environ: dict[str, str]) -> Interpreter:
    from accelenv.install.readying import ready
    from accelenv.install.store import Environment
    from accelenv.launch import plan
    from accelenv.machine.choice import choose_target, lock_for_this_machine

    # No GPU is used, so the small target will do. A Mac has only its own.
    readiness.require_locked()
    default = (
        "cpu" if "cpu" in targets.all_targets() and not resources.IMAGE_TARGET and sys.platform != "darwin" else "auto"
    )
    lock = lock_for_this_machine(choose_target(name or default))
    home = Home.from_settings()
    was_asked_for = name or resources.IMAGE_TARGET or resources.governing_project()
    if not was_asked_for and Environment.of(lock, home).receipt() is None:
        messages.say(f"this Python has no torch, so the {lock.variant.target.name} target is installed")
    environment = ready(lock, home, trust_receipt=True)
    variables = plan.variables(plan.Request(lock.variant.target), environment, home, environ)
    return Interpreter(str(environment.python), variables, lock.headline_versions["torch"])
