"""`accelenv doctor` and `accelenv explain`. Neither changes anything."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from accelenv.base import messages
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.project.workspace import Workspace

if TYPE_CHECKING:
    from accelenv.diagnosis.doctor.diagnosis import Diagnosis
    from accelenv.diagnosis.doctor.facts import Facts
    from accelenv.diagnosis.explain.ranking import Explanation
    from accelenv.project.projects import Project


def examine(workspace: Workspace, python: str | None, target: str | None, deep_timeout: float | None) -> Facts:
    from accelenv.commands.choosing import choose_target, lock_for_this_machine
    from accelenv.diagnosis.doctor import collect
    from accelenv.runtimes import plan
    from accelenv.runtimes.foreign import ForeignPython
    from accelenv.runtimes.native import NativeRuntime
    from accelenv.runtimes.runtime import PythonRuntime

    gpus = collect.gpus_in_time(workspace.environ)
    runtime: PythonRuntime
    if target or (workspace.image_target and not python):
        chosen = choose_target(workspace, target or "auto")
        runtime = NativeRuntime.of(lock_for_this_machine(workspace, chosen), workspace, plan.Request(chosen, gpus=gpus))
        if command := runtime.missing():
            raise MachineCannot(f"The {chosen.name} target isn't installed.", f"Run `{command}`.")
    else:
        runtime = ForeignPython(python, workspace) if python else ForeignPython.active(workspace)
        is_ours = Path(runtime.python).resolve().is_relative_to(workspace.home.root.resolve())
        if not python and not is_ours and _project_of(workspace):
            messages.warn("This is the active Python, not the project's. To examine that, add `--target auto`.")
    return collect.facts(runtime, gpus, workspace, deep_timeout)


def doctor(workspace: Workspace, source: Facts | Path, save: Path | None, *, for_strangers: bool) -> Diagnosis:
    """Diagnose fresh facts, or a file of saved ones, which are anonymous already."""
    from accelenv.diagnosis.doctor import saving
    from accelenv.diagnosis.doctor.diagnosis import diagnose

    facts = anonymous = saving.load(source) if isinstance(source, Path) else source
    if (save or for_strangers) and not isinstance(source, Path):
        anonymous = saving.anonymous(facts, workspace.environ)
    if save:
        saving.save(anonymous, save)
        messages.say(f"saved the facts in {save}")
    diagnosis = diagnose(
        anonymous if for_strangers else saving.without_secrets(facts), workspace.shipped.targets.values()
    )
    project = None if isinstance(source, Path) else _project_of(workspace)
    if diagnosis.target and project and diagnosis.target not in project.table.get("targets", ()):
        advice = f" First add it to this project, with `accelenv init --target {diagnosis.target}`."
        return diagnosis._replace(about_target=diagnosis.about_target + advice)
    return diagnosis


def _project_of(workspace: Workspace) -> Project | None:
    try:
        return workspace.project
    except BadInput:  # a broken project must not stop a diagnosis
        return None


def explain(file: str) -> Explanation:
    """`file` is a path, or - for standard input."""
    from accelenv.diagnosis.explain import ranking, reading

    if file == "-" and sys.stdin is None:
        raise BadInput("There is no log to read.", "Give its file.")
    if file == "-" and sys.stdin.isatty():
        messages.say("paste the log, and end it with Ctrl-D")
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as log:
            return ranking.explain(reading.blocks(log))
    except OSError as error:
        problem = error.strerror or error
        raise BadInput(f"Can't read {file}: {problem}.", "Give the log's file, or pipe the log in.") from None


def with_advice(explanation: Explanation, workspace: Workspace) -> Explanation:
    """Give each cause a fix for this user, where the log tells enough."""
    from accelenv.diagnosis.advice import rules
    from accelenv.diagnosis.advice.clues import Clues

    project = _project_of(workspace)
    causes = []
    for match in explanation.causes:
        clues = Clues(match.sighting.text, explanation.excerpt, project, workspace.environ)
        causes.append(match if match.follows_from else match._replace(advice=rules.advise(match.cause.id, clues)))
    return explanation._replace(causes=causes)
