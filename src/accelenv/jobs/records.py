"""The folder that each submitted job has in the home: its script, its ids and what it needs."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelenv.base.errors import BadInput
from accelenv.base.formats import NewerFormat, require_format
from accelenv.base.home import Home
from accelenv.base.textfiles import read_json, write_files
from accelenv.jobs import description, quoting
from accelenv.jobs.states import indices_in, seconds_in

FORMAT = 1
_RECORD = "job.json"


@dataclass(frozen=True)
class Outline:
    """The little that following a job must know of what was asked, also where record.json is absent or damaged."""

    name: str
    folder: Path | None  # where it runs
    indices: list[int]  # empty unless it is an array
    seconds: int | None
    resumes: bool
    script: str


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
            return (self.folder / "ids").read_text(errors="replace").split()
        except OSError:
            return []

    def outline(self) -> Outline:
        script = ""
        with contextlib.suppress(OSError):
            script = os.fsdecode((self.folder / "job.sh").read_bytes())
        with contextlib.suppress(BadInput):
            if found := description.read(self.folder):
                indices, resumes = indices_in(found.settings.get("array")), bool(found.settings.get("resume"))
                return Outline(found.name, Path(found.folder), indices, found.resources.seconds, resumes, script)

        def in_script(pattern: str) -> str | None:
            match = re.search(pattern, script, re.MULTILINE)
            return match[1] if match else None

        folder, limit = (
            in_script(r"^ *cd (.+) \|\| exit$"),
            in_script(r"^#(?:SBATCH --|PBS -l wall)time=(\d+:\d+:\d+)$"),
        )
        return Outline(
            name=self.folder.name.rsplit("-", 3)[0],
            folder=Path(quoting.from_bash(folder)) if folder else None,
            indices=indices_in(in_script(r"^#(?:SBATCH --array=|PBS -[Jt] )(\S+)$")),
            seconds=seconds_in(limit),
            resumes=bool(in_script("^(most_restarts)=")),
            script=script,
        )

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def read_all(home: Home) -> Iterator[tuple[Record, str, list[str]]]:
    """Yield each record that can be read, with its scheduler and the paths that it needs."""
    for path in sorted(home.jobs.glob(f"*/{_RECORD}")):
        try:
            document = read_json(path)
            require_format(document["format"], FORMAT, path)
            scheduler, needs = document["scheduler"], document["needs"]
            if isinstance(needs, list) and all(isinstance(each, str) for each in (scheduler, *needs)):
                yield Record(path.parent), scheduler, needs
        except NewerFormat:
            raise
        except (BadInput, KeyError, TypeError):
            continue
