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


class Survey:
    """What the jobs of a home need. It reads each record once, and asks each scheduler once, at the first question.

    Every answer also counts the jobs that have been recorded since then, as unfinished.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self._records: dict[Record, tuple[str, list[Path]]] = {}  # each with its scheduler and its needs
        self._ended: set[Record] | None = None

    def ended(self) -> set[Record]:
        """A job that needs nothing here, as on Kubernetes, is asked about only once it is old enough to forget."""
        for record, scheduler, needs in records.read_all(self._home, but=self._records):
            self._records[record] = scheduler, list(map(Path, needs))
        if self._ended is None:
            asked = {record: name for record, (name, needs) in self._records.items() if needs or is_old(record)}
            self._ended = {record for record, standing in outcomes(asked).items() if standing.is_over}
            return self.ended()  # the scheduler may have taken its time
        return self._ended

    def needed(self) -> dict[Path, str]:
        """The paths that unfinished jobs need, each with its job's name."""
        ended = self.ended()
        needed: dict[Path, str] = {}
        for record, (_, needs) in self._records.items():
            if needs and record not in ended:
                ids = record.ids()
                needed |= dict.fromkeys(needs, f"job {ids[-1]}" if ids else "a job that is being submitted")
        return needed

    def unclaimed_stores(self) -> list[Path]:
        """Snapshots and saved locks are shared between jobs, and last as long as a record names them."""
        # Listed first: a submission writes its record before these, so none that is listed can be claimed unseen.
        stores = (self._home.snapshots, self._home.saved_locks)
        stored = {path for store in stores for path in store.glob("[0-9a-f]" * 12)}
        self.ended()
        claimed = {path for record, (_, needs) in self._records.items() if record.folder.exists() for path in needs}
        return sorted(stored - claimed)


def is_old(record: Record, days: float = DAYS_OF_HISTORY) -> bool:
    """Since it was submitted, or last started. The folder's own time would change with each clean-up."""
    times = [0.0]
    for name in ("job.json", "ids", "attempts"):
        with contextlib.suppress(OSError):
            times.append((record.folder / name).stat().st_mtime)
    return time.time() - max(times) > days * _DAY
