"""How the recorded jobs stand, and which may still run, so that clean-up spares what they need."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from accelenv.base.home import Home
from accelenv.jobs import outcome, records, schedulers
from accelenv.jobs.outcome import Outcome
from accelenv.jobs.records import Record
from accelenv.jobs.states import Sighting

DAYS_OF_HISTORY = 180
_DAY = 86_400


def outcomes(scheduler_of: Mapping[Record, str]) -> dict[Record, Outcome]:
    """Ask each scheduler once, however many of these jobs it has."""
    groups: dict[str, list[Record]] = defaultdict(list)
    sightings = {}
    for record, name in scheduler_of.items():
        if not record.ids():
            is_recent = not is_old(record, days=1)
            sightings[record] = Sighting(doubt="it is being submitted, or that was cut short" if is_recent else "")
        elif name in schedulers.NAMES:
            groups[name].append(record)
        else:
            sightings[record] = Sighting(doubt=f"this accelenv doesn't know the scheduler {name}")
    for name, group in groups.items():
        sightings |= schedulers.named(name).look_up(group)
    # The notes are read after the answer, so a job that ends in between has left them.
    return {record: outcome.of(record, sightings[record]) for record in scheduler_of}


def survey(home: Home) -> tuple[dict[Path, str], list[Record]]:
    """Return the paths that unfinished jobs need, each with its job's name, and the records of finished jobs.

    A job that needs nothing here, as on Kubernetes, is asked about only once it is old enough to be forgotten.
    """
    found = [each for each in records.read_all(home) if each[2] or is_old(each[0])]
    standing = outcomes({record: scheduler for record, scheduler, _ in found})
    needed: dict[Path, str] = {}
    ended = []
    for record, _, needs in found:
        if standing[record].is_over:
            ended.append(record)
        else:
            ids = record.ids()
            needed |= dict.fromkeys(map(Path, needs), f"job {ids[-1]}" if ids else "a job that is being submitted")
    return needed, ended


def is_old(record: Record, days: float = DAYS_OF_HISTORY) -> bool:
    """Since it was submitted, or last started. The folder's own time would change with each clean-up."""
    times = [0.0]
    for name in ("job.json", "ids", "attempts"):
        with contextlib.suppress(OSError):
            times.append((record.folder / name).stat().st_mtime)
    return time.time() - max(times) > days * _DAY
