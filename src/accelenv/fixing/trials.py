"""A trial is the project's settings edited in memory, locked, installed and run. The project's files stay as they are.

Its environment is the one that its lock names, so the trial that passes needs no second install once it is written.
"""

from __future__ import annotations

import contextlib
import datetime
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from accelenv.base import lease, messages, process_table
from accelenv.base.errors import BadInput, CheckFailed, MachineCannot, OutOfSpace, ToolFailed, Unsolvable
from accelenv.base.textfiles import as_if_saved, read_text
from accelenv.environments import bases, bytecode, use_marks
from accelenv.environments.store import Environment, all_bases
from accelenv.fixing import dates
from accelenv.fixing.edits import Edits, Entry, NotTried, Step
from accelenv.fixing.outcome import Outcome, Stage
from accelenv.fixing.running import Command
from accelenv.knowledge.names import package_name
from accelenv.locking.releases import Releases
from accelenv.locking.request import Refusal
from accelenv.model.lock import Lock
from accelenv.model.remedy import Change
from accelenv.project import relocking, side_locks
from accelenv.project import settings as project_settings
from accelenv.project.editing import Pyproject
from accelenv.project.relocking import Relocked
from accelenv.project.workspace import Workspace
from accelenv.runtimes.native import NativeRuntime
from accelenv.tools.uv import Uv

Steps = tuple[Step, ...]


class Candidate(NamedTuple):
    """Settings and their lock, not yet installed."""

    steps: Steps
    file: Pyproject
    entries: list[Entry]
    workspace: Workspace
    runtime: NativeRuntime | None  # None if the project can't be locked as it is
    relocked: Relocked | None = None  # None if the lock is the one that the project has
    notices: messages.Held | None = None  # the locker's, which count only if this one is written

    @property
    def lock(self) -> Lock | None:
        return self.runtime.lock if self.runtime else None

    @property
    def identity(self) -> str:
        """The same for two that would run alike."""
        return f"{self.lock and self.lock.digest} {sorted(self.file.project.table.get('variables', {}).items())}"


class Trial(NamedTuple):
    candidate: Candidate
    outcome: Outcome


class Trials:
    """`runtime_in` chooses the target, among a workspace's locks. `scratch` is a folder for the locks."""

    def __init__(
        self,
        workspace: Workspace,
        command: Command,
        runtime_in: Callable[[Workspace], NativeRuntime],
        scratch: Path,
        may_cross_pins: bool,
    ) -> None:
        assert workspace.project is not None
        self._workspace, self._project, self._command = workspace, workspace.project, command
        self._runtime_in, self._scratch = runtime_in, scratch
        self._own = runtime_in(workspace) if self._project.is_locked else None
        self._edits = Edits(workspace, self._own.lock if self._own else None, may_cross_pins)
        self._bases_before = set(all_bases(workspace.home))
        self._made: list[Environment] = []
        self._count = 0

    def first(self) -> Trial:
        """The project as it is."""
        file, entries = self._edits.made(())
        try:
            as_it_is = Candidate((), file, entries, self._workspace, self._own)
            candidate = as_it_is if self._own else self._locked((), file, entries)
        except Unsolvable as refusal:
            messages.say(refusal.problem)
            return Trial(as_it_is, Outcome(Stage.LOCK, str(refusal)))
        return Trial(candidate, self._run(candidate))

    def candidate(self, steps: Steps) -> Candidate:
        """Raises NotTried."""
        try:
            found = self._giving_way(steps)
        except OutOfSpace:
            raise
        except (BadInput, CheckFailed, MachineCannot) as error:
            raise NotTried(f"it can't be locked: {messages.plain(error.problem)[:400].rstrip('.')}") from None
        assert found.lock is not None
        self._edits.check_other_lock(found.lock)
        return found

    def outcome_of(self, candidate: Candidate) -> Outcome:
        assert candidate.runtime is not None
        if not candidate.runtime.environment.prefix.exists():
            self._made.append(candidate.runtime.environment)
        try:
            return self._run(candidate)
        except OutOfSpace:
            raise
        except (MachineCannot, ToolFailed) as error:  # these packages aren't for this machine, but others may be
            messages.say(error.problem)
            return Outcome(Stage.INSTALL, str(error))

    def _giving_way(self, steps: Steps) -> Candidate:
        """Where the solver refuses, the project's date gives way, and then the pins that it blames, if they may."""
        lines = [each.change.value for each in steps if each.change.kind in ("add", "constrain")]
        later: Steps = ()
        later_dates = self._later_dates(lines, steps)
        loosened: list[str] = []
        while True:
            file, entries = self._edits.made((*steps, *later), loosened)
            try:
                return self._locked(steps, file, entries)
            except Refusal as refusal:
                if date := next(later_dates, None):
                    later = (date,)
                    continue
                blamed = set(refusal.packages) - {*map(package_name, lines), *loosened}
                is_for_a_date = any(each.change.kind == "date" for each in steps[-1:])
                if is_for_a_date or not (pinned := self._edits.pinned_among(blamed)):
                    raise
                loosened += pinned

    def _later_dates(self, lines: list[str], steps: Steps) -> Iterator[Step]:
        """The first day that has the lines' releases. Those may not fit the rest yet, so some later ones too."""
        if not (as_of := project_settings.options(self._edits.made(steps, [])[0].project).as_of):
            return
        with lease.hold(self._workspace.home) as held:
            releases = Releases(Uv(held, self._workspace.sources))
            day, line = max(
                ((dates.first_day_for(each, releases) or as_of, each) for each in lines), default=(as_of, "")
            )
        if day > as_of:
            yield Step(Change("date", str(day)), f"the first day of {line}")
            for later in (day + datetime.timedelta(days) for days in (90, 365)):
                if later < datetime.date.today():
                    yield Step(Change("date", str(later)), f"a day on which {line} fits the other packages")

    def _locked(self, steps: Steps, file: Pyproject, entries: list[Entry]) -> Candidate:
        with as_if_saved(file.path, file.content()), messages.Held() as notices:
            relocked = relocking.relock_project(file.project, self._workspace)
            self._count += 1
            path = self._scratch / f"{self._count}.lock"
            if relocked.text is None:  # an earlier release's locks still serve
                workspace = self._workspace.with_locks(self._workspace.locks)
                workspace.enclosing_project = workspace.project = file.project
            else:
                path.write_text(relocked.text, encoding="utf-8")
                workspace = side_locks.as_edited(self._workspace, file.project, path)
            runtime = self._runtime_in(workspace)
        return Candidate(steps, file, entries, workspace, runtime, relocked, notices)

    def _run(self, candidate: Candidate) -> Outcome:
        assert candidate.runtime is not None
        with as_if_saved(candidate.file.path, candidate.file.content()):
            try:
                candidate.runtime.prepare()
            except CheckFailed as error:
                messages.say(error.problem)
                logs = (each for each in self._workspace.home.source_cache.glob("*.log") if str(each) in error.remedy)
                return Outcome(Stage.INSTALL, "\n".join([*map(read_text, logs), error.problem]))
            return self._command.run(candidate.runtime)

    def keep(self, candidate: Candidate) -> None:
        assert candidate.runtime is not None
        self._made = [each for each in self._made if each != candidate.runtime.environment]

    def remove_environments(self) -> None:
        """Those that were installed for a trial and aren't kept, with the bases that were made for them."""
        if self._made:
            home = self._workspace.home
            with lease.hold_without_room(home):
                for environment in self._made:
                    self._remove(environment)
                for base in set(bases.unused(home)) - self._bases_before:
                    self._remove(base)

    def _remove(self, environment: Environment) -> None:
        """Not as `envs remove` does, which would find that this process uses it."""
        home, here = self._workspace.home, use_marks.UseMark.of(os.getpid())
        with _barred(environment):
            marks = use_marks.marks_of(environment, home).values()
            others = [each for each in marks if not each.shares_pids_with(here) or each.pid != here.pid]
            if not any(not each.shares_pids_with(here) or process_table.exists(each.pid) for each in others):
                environment.delete()
                shutil.rmtree(home.users / environment.name, ignore_errors=True)


@contextlib.contextmanager
def _barred(environment: Environment) -> Iterator[None]:
    use_marks.set_bar(environment, True)
    try:
        bytecode.wait_until_stopped(environment)
        yield
    finally:
        use_marks.set_bar(environment, False)
