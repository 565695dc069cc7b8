"""PBS Pro, OpenPBS and Torque."""

from __future__ import annotations

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from accelenv.base.errors import BadInput, MachineCannot
from accelenv.jobs import outline, quoting
from accelenv.jobs.job import Job
from accelenv.jobs.launcher import Launcher
from accelenv.jobs.records import Record
from accelenv.jobs.render import render
from accelenv.jobs.schedulers import qstat
from accelenv.jobs.schedulers.base import Scheduler, Ticket, call, complaint, save_script
from accelenv.jobs.states import ACTIVE, Sighting


class Pbs(Scheduler):
    name, program = "pbs", "qsub"

    def render(self, job: Job, launcher: Launcher, record: Record) -> str:
        self._require_expressible(job)
        return render(f"{self.name}.sh.j2", job, launcher, record)

    def _require_expressible(self, job: Job) -> None:
        if job.array and (len(job.array.ranges) > 1 or len(job.array.indices) < 2):
            raise BadInput("A PBS array is one range of two or more indices.", "Write it as 0-9 or 0-99:10.")
        if job.constraint and not re.fullmatch(r"[\w.-]+=[\w.,+/-]+(:[\w.-]+=[\w.,+/-]+)*", job.constraint):
            raise BadInput("PBS selects nodes by resources with values.", "Write it as `--constraint gpu_type=a100`.")

    def submit(self, job: Job, script: str, record: Record) -> Ticket:
        answer = call(["qsub", str(save_script(script, record))])
        job_id = self.accepted(answer, r"[0-9]+(?:\[\])?(?:\.[\w.-]+)?")
        cancel = f"xargs qdel <{quoting.bash(record.folder / 'ids')}" if job.resume else f"qdel {quoting.bash(job_id)}"
        return Ticket(job_id, str(job.folder / _log(job, record)), cancel)

    def look_up(self, records: Sequence[Record]) -> dict[Record, Sighting]:
        return qstat.look_up(records)

    def cancel(self, record: Record, sighting: Sighting) -> None:
        deleted: set[str] = set()
        # A --resume job may have resubmitted itself just before it was deleted.
        while ids := {task.id for task in sighting.tasks if task.state in ACTIVE} - deleted:
            answer = call(["qdel", *sorted(ids)])
            deleted |= ids
            sighting = self.look_up([record])[record]
            if answer.status != 0 and (sighting.doubt or ids & {t.id for t in sighting.tasks if t.state in ACTIVE}):
                raise MachineCannot(f"Job {min(ids)} wasn't cancelled: {complaint('qdel', answer)}.", "Try again.")

    def log_files(self, record: Record, index: int | None = None) -> list[Path]:
        asked = outline.of(record)
        task = f"-{'*' if index is None else index}" if asked.indices else ""
        return list(asked.folder.glob(f"{glob.escape(record.folder.name)}{task}.log")) if asked.folder else []


class Torque(Pbs):
    name = "torque"

    def _require_expressible(self, job: Job) -> None:
        if job.constraint and not re.fullmatch(r"[\w.-]+(:[\w.-]+)*", job.constraint):
            raise BadInput("Torque selects nodes by properties, with colons.", "Write it as `--constraint gpu:a100`.")


def _log(job: Job, record: Record) -> str:
    return f"{record.folder.name}{'-*' if job.array else ''}.log"
