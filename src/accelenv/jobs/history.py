"""Every job that this home has a record of. One that is damaged is named, and doesn't hide the others."""

from __future__ import annotations

import contextlib
import os
import re
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from accelenv.base.errors import BadInput
from accelenv.base.formats import require_format
from accelenv.base.home import Home
from accelenv.base.textfiles import read_json
from accelenv.jobs import description, records
from accelenv.jobs.description import Description
from accelenv.jobs.records import Outline, Record


@dataclass(frozen=True)
class RecordedJob:
    record: Record
    scheduler: str
    id: str  # the first. Empty while it is being submitted
    submitted: float
    outline: Outline
    description: Description | None  # None if it is damaged, or if the first release submitted the job

    def belongs_to(self, project: Path | None) -> bool:
        """Without a description, a job is shown wherever it could belong."""
        if self.description:
            theirs = self.description.project
            return (
                os.path.realpath(theirs) == os.path.realpath(project) if theirs and project else not (theirs or project)
            )
        folder = self.outline.folder
        return not (folder and project) or Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(project))


@dataclass(frozen=True)
class DamagedRecord:
    record: str
    problem: str
    ids: tuple[str, ...] = ()


def read(home: Home) -> tuple[list[RecordedJob], list[DamagedRecord]]:
    """The entries come oldest first. A job may be in both lists, if only its description is damaged."""
    entries, damaged = [], []
    for folder in sorted(home.jobs.glob("*")):
        # A script from `submit --dry-run` makes a folder too, with none of these.
        if not any(os.path.lexists(folder / name) for name in ("job.json", "job.sh", "job.yaml", description.FILE)):
            continue
        record, described, scheduler, problems = Record(folder), None, None, []
        try:
            described = description.read(folder)
            scheduler = described and described.scheduler
        except BadInput as error:
            problems.append(error.problem)
        try:
            scheduler = _scheduler(folder / "job.json")
        except BadInput as error:
            problems.append(error.problem)
        ids = record.ids()
        if os.path.lexists(folder / "ids") and not re.fullmatch(r"(\w[\w.;\[\]-]* )+", " ".join([*ids, ""])):
            problems.append(f"{folder / 'ids'} is not a list of ids.")
        damaged += [DamagedRecord(folder.name, problem, tuple(ids)) for problem in problems]
        if scheduler:
            submitted = _submitted(record, described)
            entries.append(
                RecordedJob(record, scheduler, ids[0] if ids else "", submitted, record.outline(), described)
            )
    return sorted(entries, key=lambda each: (each.submitted, _written(each.record))), damaged


def _scheduler(path: Path) -> str:
    document = read_json(path)
    if not isinstance(document, dict) or not isinstance(scheduler := document.get("scheduler"), str):
        raise BadInput(f"{path} is damaged: it names no scheduler.", "Remove its folder.")
    require_format(document.get("format"), records.FORMAT, path)
    return scheduler


def _submitted(record: Record, described: Description | None) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        if described:
            return datetime.fromisoformat(described.submitted.replace("Z", "+00:00")).timestamp()
        return time.mktime(time.strptime("-".join(record.folder.name.split("-")[-3:-1]), "%Y%m%d-%H%M%S"))
    return _written(record)


def _written(record: Record) -> float:
    """It orders the jobs of one second."""
    with contextlib.suppress(OSError):
        return (record.folder / "job.json").stat().st_mtime
    return 0
