"""`accelenv fix`: the search gets the diagnosis, and what it finds is written to the project."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from accelenv.base import messages, signals
from accelenv.base.errors import BadInput
from accelenv.commands import changes, projects, run
from accelenv.commands.choosing import first_cpu_target, require_current_locks
from accelenv.commands.program import Program
from accelenv.diagnosis import remedies
from accelenv.diagnosis.evidence import Evidence
from accelenv.fixing import running
from accelenv.fixing.report import Report
from accelenv.fixing.search import Search, Verdict
from accelenv.fixing.trials import Candidate, Trial, Trials
from accelenv.locking.lookup import Lookup
from accelenv.project.projects import VARIABLE
from accelenv.project.workspace import Workspace
from accelenv.runtimes.native import NativeRuntime


class Choices(NamedTuple):
    target: str
    device: str | None
    backend: str | None
    rounds: int
    max_steps: int | None
    simulate: bool
    cross_pins: bool
    dry_run: bool


def fix(workspace: Workspace, words: Sequence[str], env_files: Sequence[str], choices: Choices) -> Report:
    program = _program(workspace, words, env_files, choices)
    workspace = program.workspace(workspace)
    if workspace.project is None:
        raise BadInput("This folder is in no project, so there is no lock to repair.", "Run `accelenv init` first.")
    if workspace.project.is_locked:
        require_current_locks(workspace)
    program.enter_folder(workspace)
    messages.report(
        f"the command may run up to {choices.rounds + 1} times, and each time does all that it does, "
        "such as writing files" + ("" if choices.max_steps else ". `--max-steps N` cuts a training short")
    )
    if running.has_piped_input():
        messages.say("a pipe can't be read several times, so the command gets no input. `< FILE` gives it some")
    command = running.Command(program.command, choices.max_steps, choices.simulate)
    with signals.ending_like_ctrl_c(), workspace.home.scratch("fix") as scratch:
        trials = Trials(workspace, command, _Target(choices).runtime_in, scratch, choices.cross_pins)
        search = Search(trials, _judge, partial(_lookup, workspace), choices.rounds)
        report = Report(search, command, choices.dry_run)
        try:
            search.run()
            if search.passed and (candidate := search.passed.candidate).relocked:
                report = report._replace(lock_changes=changes.by_lock(candidate.relocked))
                if candidate.notices:
                    candidate.notices.release()
        except KeyboardInterrupt:
            report = report._replace(was_interrupted=True)
        except BaseException:
            trials.remove_environments()
            raise
        # The result stands from here on, and an interruption could only make the report untrue.
        with signals.handled((signal.SIGINT, signal.SIGTERM, signal.SIGHUP), lambda _: None):
            try:
                if search.passed and not (report.was_interrupted or choices.dry_run):
                    _write(search.passed.candidate, workspace, trials)
            finally:
                trials.remove_environments()
    return report


def _program(workspace: Workspace, words: Sequence[str], env_files: Sequence[str], choices: Choices) -> Program:
    if not words:
        raise BadInput("There is no command to run.", "Give one, as in `accelenv fix -- python train.py`.")
    if choices.simulate and (choices.device or choices.backend not in (None, "torch")):
        raise BadInput("--simulate chooses the device, and torch as the backend.", "Leave out --device and --backend.")
    program = Program.of(workspace, words, (), env_files)
    if program.script:
        raise BadInput(
            f"{program.script.name} states its own packages, and `fix` never edits code.",
            f"To repair the project's packages for it, give `python {program.script.name}`.",
        )
    return program


class _Target:
    """`auto` is settled once, so that every trial is of the same target."""

    def __init__(self, choices: Choices) -> None:
        self._choices, self._name = choices, choices.target

    def runtime_in(self, workspace: Workspace) -> NativeRuntime:
        choices = self._choices
        if choices.simulate and self._name == "auto" and first_cpu_target(workspace) in workspace.targets:
            self._name = first_cpu_target(workspace)
        runtime = run.native_runtime(
            workspace, self._name, "cpu" if choices.simulate else choices.device, choices.backend
        )
        self._name = runtime.request.target.name
        # `--device cpu` would hide the GPU from the simulator too.
        return runtime.with_request(runtime.request._replace(device=None)) if choices.simulate else runtime


def _judge(trial: Trial) -> Verdict:
    workspace, lock = trial.candidate.workspace, trial.candidate.lock
    if lock:
        return remedies.judge(trial.outcome.log, remedies.evidence_of(workspace, lock))
    known = Evidence(workspace.owner, {}, _lookup(workspace), workspace.project, workspace.environ)
    return remedies.judge(trial.outcome.log, known)


def _lookup(workspace: Workspace) -> Lookup:
    return Lookup.without_lease(workspace.home, workspace.sources)


def _write(candidate: Candidate, workspace: Workspace, trials: Trials) -> None:
    """Then the project moves into the environment in which the command has passed, as its next `run` would."""
    if candidate.relocked and candidate.lock:
        projects.save(workspace, candidate.file, candidate.relocked)
        trials.keep(candidate)
        there = Workspace({**workspace.environ, VARIABLE: str(candidate.file.root)}, workspace.folder)
        NativeRuntime.of(candidate.lock, there).prepare()
