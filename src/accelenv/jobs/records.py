"""The folder that each submitted job has in the home: its script, its ids and what it needs."""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelenv.home import Home
from accelenv.targets import require_format
from accelenv.textfiles import write_files

FORMAT = 1
_RECORD = "job.json"
_SECONDS_TO_SUBMIT = 86_400


@dataclass(frozen=True)
class Record:
    folder: Path

    @classmethod
    def new(cls, name: str, home: Home) -> Record:
        return cls(home.jobs / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")

    def write(self, scheduler: str, needs: Sequence[Path]) -> None:
        self.folder.mkdir(mode=0o700, parents=True)
        document = {"format": FORMAT, "scheduler": scheduler, "needs": list(map(str, needs))}
        write_files({self.folder / _RECORD: json.dumps(document, indent=2) + "\n"})

    def add_id(self, job_id: str) -> None:
        with (self.folder / "ids").open("a") as file:  # a PBS job that resubmits itself adds its own
            print(job_id, file=file)

    def ids(self) -> list[str]:
        try:
            return (self.folder / "ids").read_text().split()
        except FileNotFoundError:
            return []

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def survey(home: Home) -> tuple[dict[Path, str], list[Record]]:
    """What jobs that may still run need, each with the job's name; and the records of those that have ended."""
    from accelenv.jobs import schedulers

    needed: dict[Path, str] = {}
    ended = []
    for record, scheduler, needs in _all(home):
        if ids := record.ids():
            # None where the scheduler can't be asked, as on another machine that shares the home.
            over = scheduler in schedulers.NAMES and schedulers.named(scheduler).is_active(record) is False
        else:
            over = time.time() - record.folder.stat().st_mtime > _SECONDS_TO_SUBMIT
        if over:
            ended.append(record)
        else:
            needed |= dict.fromkeys(map(Path, needs), f"job {ids[-1]}" if ids else "a job that is being submitted")
    return needed, ended


def _all(home: Home) -> Iterator[tuple[Record, str, list[str]]]:
    for path in sorted(home.jobs.glob(f"*/{_RECORD}")):
        try:
            document = json.loads(path.read_bytes())
            require_format(document["format"], FORMAT, path)
            yield Record(path.parent), document["scheduler"], document["needs"]
        except (OSError, ValueError, KeyError, TypeError):
            continue
