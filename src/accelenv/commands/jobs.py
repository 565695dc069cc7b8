"""`accelenv jobs`, `logs` and `cancel`. Only the last changes anything."""

from __future__ import annotations

import contextlib
import re
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timezone
from typing import Any

from accelenv.base import messages, secrets
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.commands import diagnose
from accelenv.diagnosis.explain import ranking
from accelenv.diagnosis.explain.ranking import Match
from accelenv.jobs import outcome, records, schedulers, survey
from accelenv.jobs.outcome import Outcome
from accelenv.jobs.records import DamagedRecord, RecordedJob
from accelenv.jobs.states import Attempt, number_of
from accelenv.project.workspace import Workspace

FORMAT = 1
_BYTES_OF_LOG = 128_000
_MOST_EXPLAINED = 20  # in a listing: each is a file to scan, or a call to Kubernetes


@dataclass(frozen=True)
class Followed:
    entry: RecordedJob
    outcome: Outcome
    cause: Match | None = None

    def as_json(self) -> dict[str, Any]:
        entry, found, cause = self.entry, self.outcome, self.cause
        document = {
            "id": entry.id,
            "ids": entry.record.ids(),
            "record": entry.record.folder.name,
            "name": entry.outline.name,
            "submitted": _moment(entry.submitted),
            "scheduler": entry.scheduler,
            "folder": entry.outline.folder and str(entry.outline.folder),
            **dict.fromkeys(("project", "command", "code", "environment", "resources", "settings", "rerun_of")),
            **(asdict(entry.description) if entry.description else {}),
            **{key: getattr(found, key) for key in ("state", "status", "seconds", "restarts", "reason")},
            "cause": None,
            "logs": self.logs,
            "tasks": [asdict(task) for task in found.tasks],
            "attempts": [*map(_attempt_as_json, found.attempts)],
        }
        if cause:
            document["cause"] = {key: getattr(cause.cause, key) for key in ("id", "title", "meaning")} | {
                "fix": cause.fix
            }
            document["cause"] |= {"evidence": secrets.hidden(cause.sighting.text), "certain": self.is_cause_certain}
        return document

    @property
    def is_cause_certain(self) -> bool:
        return bool(self.cause and self.cause.weight >= ranking.CERTAIN)

    @property
    def logs(self) -> list[str]:
        if self.entry.scheduler not in schedulers.NAMES or not self.entry.id:
            return []
        return [*map(str, schedulers.named(self.entry.scheduler).log_files(self.entry.record))]


@dataclass(frozen=True)
class JobListing:
    jobs: list[Followed]  # the oldest first
    hidden: int  # of other projects
    damaged: list[DamagedRecord]

    def as_json(self) -> dict[str, Any]:
        damaged = [asdict(each) for each in self.damaged]
        jobs = [each.as_json() for each in self.jobs]
        return {"format": FORMAT, "jobs": jobs, "hidden": self.hidden, "damaged": damaged}


def listing(workspace: Workspace, job: str | None, everywhere: bool) -> JobListing:
    entries, damaged = records.history(workspace.home)
    if job is not None:
        found = [find(workspace, job)]
        damaged = [each for each in damaged if each.record == found[0].entry.record.folder.name]
    else:
        found = _follow(entries if everywhere else _of_this_project(entries, workspace))
    for each in found:
        name = each.entry.record.folder.name
        damaged += [DamagedRecord(name, f"Can't read {path}.") for path in each.outcome.unreadable]
    failed = [place for place, each in enumerate(found) if each.outcome.state == "failed"]
    for place in failed[-_MOST_EXPLAINED:]:
        found[place] = replace(found[place], cause=_cause(found[place], workspace, asks_index=job is not None))
    if len(failed) > _MOST_EXPLAINED:
        messages.report(f"only the latest {_MOST_EXPLAINED} failures are explained; `accelenv jobs JOB` explains any")
    return JobListing(found, 0 if job is not None else len(entries) - len(found), damaged)


def find(workspace: Workspace, job: str | None) -> Followed:
    """`job` is a scheduler's id or a record's name. None is this project's latest."""
    entries, damaged = records.history(workspace.home)
    if job is None:
        if not (own := [each for each in _of_this_project(entries, workspace) if each.id]):
            where = "for this project" if workspace.project else "outside a project"
            raise BadInput(f"No job has been submitted {where}.", "`accelenv jobs --all` lists the others.")
        return _follow(own[-1:])[0]
    named = [each for each in entries if each.record.folder.name == job]
    named = named or [each for each in entries if any(_is_spelled(job, job_id) for job_id in each.record.ids())]
    if not named:
        if broken := next((each for each in damaged if each.record == job or job in each.ids), None):
            raise BadInput(broken.problem, "Use the scheduler's own commands for this job.")
        whole = re.fullmatch(r"(\d+)(_\d+|\[\d+].*)", job)
        remedy = f"Name the whole array, {whole[1]}." if whole else "`accelenv jobs --all` lists them."
        raise BadInput(f"No recorded job is called {secrets.shortened(job)!r}.", remedy)
    found = _follow(named)
    if len(found) > 1:  # ids are reused
        active = [each for each in found if each.outcome.sighting.is_active]
        own = _of_this_project(named, workspace)
        found = [each for each in found if each.entry in own]
        if len(found) != 1 or (active and active != found):
            names = messages.some_of(each.record.folder.name for each in reversed(named))
            raise BadInput(f"{len(named)} jobs have had the id {job}.", f"Name one by its record: {names}.")
    return found[0]


def show_log(workspace: Workspace, job: str | None, to_the_end: bool) -> None:
    found = find(workspace, job)
    entry = found.entry
    if not entry.id:
        raise BadInput(f"{entry.record.folder.name} hasn't reached the scheduler.", "Try again once `submit` is done.")
    reason = f" ({found.outcome.reason})" if found.outcome.reason else ""
    messages.say(f"job {entry.id}, {entry.outline.name}: {found.outcome.state}{reason}")
    schedulers.named(entry.scheduler).show_log(entry.record, to_the_end=to_the_end)
    if to_the_end and not found.outcome.is_over:
        last = _follow([entry])[0].outcome
        messages.report(f"job {entry.id}: {last.state}" + (f", with status {last.status}" if last.status else ""))


def cancel(workspace: Workspace, job: str) -> str:
    """Return what became of the job."""
    found = find(workspace, job)
    record, sighting, name = found.entry.record, found.outcome.sighting, found.entry.id or job
    if not sighting.is_active:
        if found.outcome.is_over:
            return f"job {name} had already ended: {found.outcome.state}"
        raise MachineCannot(
            f"Job {name} wasn't cancelled: {sighting.doubt}.",
            "Try again where its scheduler answers, or use the scheduler's own command.",
        )
    mark = outcome.cancellation_mark(record)
    was_marked = mark.exists()
    with contextlib.suppress(OSError):  # a full disk must not keep a job running
        mark.touch()
    try:
        schedulers.named(found.entry.scheduler).cancel(record, sighting)
    except BaseException:
        if not was_marked:
            mark.unlink(missing_ok=True)
        raise
    return f"cancelled job {name}"


def _follow(entries: list[RecordedJob]) -> list[Followed]:
    outcomes = survey.outcomes({each.record: each.scheduler for each in entries})
    return [Followed(each, outcomes[each.record]) for each in entries]


def _of_this_project(entries: list[RecordedJob], workspace: Workspace) -> list[RecordedJob]:
    return [each for each in entries if each.belongs_to(workspace.project.root if workspace.project else None)]


def _is_spelled(given: str, job_id: str) -> bool:
    return given == job_id or (given.isdecimal() and given == number_of(job_id))


def _cause(job: Followed, workspace: Workspace, *, asks_index: bool) -> Match | None:
    if job.entry.scheduler not in schedulers.NAMES:
        return None
    task = next(each for each in job.outcome.tasks if each.state == "failed")
    tail = schedulers.named(job.entry.scheduler).log_tail(job.entry.record, task, _BYTES_OF_LOG)
    try:
        return diagnose.first_cause(tail, workspace, asks_index=asks_index) if tail else None
    except BadInput:  # it isn't text
        return None


def _attempt_as_json(attempt: Attempt) -> dict[str, Any]:
    return asdict(attempt) | {"started": _moment(attempt.started), "ended": _moment(attempt.ended)}


def _moment(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(int(seconds), timezone.utc).isoformat()
