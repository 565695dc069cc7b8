"""A copy of a job's code in the home. Jobs with the same code share one, and nothing is ever written in it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from accelenv.base import messages
from accelenv.base.errors import BadInput
from accelenv.base.home import Home
from accelenv.base.textfiles import read_json, require_format, write_files
from accelenv.jobs.code import tree
from accelenv.jobs.code.tree import Tree

FORMAT = 1
PLAN = "snapshot.json"
MARKS = "written"  # in a job's folder: a mark for each file of the snapshot that the job has written
STARTED = "started"  # among the marks
_LARGEST_WHOLE = 200 * 10**6
_IGNORE_THEM = "Add them to .gitignore (after `git rm --cached`, if tracked). The job then reads them where they are."


class SnapshotPlan(NamedTuple):
    """What a job's nodes are told. accelenv_guest/snapshot.py reads it too."""

    root: str
    copy: str
    paths: list[str]  # for PYTHONPATH
    code: list[str]
    others: list[str]  # text that could also be an output

    @classmethod
    def read(cls, job_folder: Path) -> SnapshotPlan:
        document = read_json(job_folder / PLAN)
        try:
            require_format(document.pop("format"), FORMAT, job_folder / PLAN)
            return cls(**document)
        except (AttributeError, KeyError, TypeError):
            raise BadInput(f"{job_folder / PLAN} is damaged.", "Submit the job again.") from None


class Snapshot(NamedTuple):
    root: Path
    files: dict[str, bytes]
    code: list[str]  # those of the files that are sources or settings

    @classmethod
    def of(cls, found: Tree) -> Snapshot:
        """Read the files, unless they are too large. Binary files are data, and are left where they are."""
        _require_small(found)
        files, binary = {}, []
        for name in found.files:
            path = found.root / name
            if path.is_file() and path.stat().st_size <= tree.LARGEST_FILE:  # a link may lead to a folder or to data
                try:
                    files[name] = path.read_bytes()
                except OSError as error:
                    raise BadInput(f"Can't read {path}: {error.strerror}.", "Correct that, or ignore it.") from None
                if not tree.is_text(files[name]):
                    binary.append(name)
                    del files[name]
        if binary:
            messages.warn(f"Binary files aren't code, so the job reads them where they are: {listed(binary)}.")
        results = {name for name in found.untracked if name.endswith(".json")}
        return cls(found.root, files, [name for name in files if name.endswith(tree.SOURCES) and name not in results])

    @classmethod
    def stored(cls, plan: SnapshotPlan) -> Snapshot | None:
        """Return None unless it is whole, and as it was."""
        try:
            files = {name: Path(plan.copy, name).read_bytes() for name in (*plan.code, *plan.others)}
        except OSError:
            return None
        found = cls(Path(plan.root), files, plan.code)
        return found if found.name == Path(plan.copy).name else None

    @property
    def name(self) -> str:
        digests = sorted((name, hashlib.sha256(content).hexdigest()) for name, content in self.files.items())
        return hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:12]

    def write(self, home: Home, job_folder: Path, paths: Sequence[str]) -> None:
        copy = home.snapshots / self.name
        home.snapshots.mkdir(mode=0o700, exist_ok=True)  # an untracked file may be private
        copy.mkdir(exist_ok=True)
        with home.scratch("snapshot") as scratch:
            for name, content in self.files.items():
                if not (copy / name).is_file() or (copy / name).read_bytes() != content:
                    (scratch / "file").write_bytes(content)
                    (scratch / "file").chmod(0o444)
                    (copy / name).parent.mkdir(parents=True, exist_ok=True)
                    (scratch / "file").replace(copy / name)
        plan = SnapshotPlan(
            str(self.root), str(copy), list(paths), self.code, sorted(self.files.keys() - set(self.code))
        )
        write_files({job_folder / PLAN: json.dumps({"format": FORMAT, **plan._asdict()})})


def listed(names: Sequence[str]) -> str:
    return messages.some_of(map(messages.plain, names), 10)


def _require_small(found: Tree) -> None:
    if len(found.files) > tree.MOST_FILES:
        tops = [name.partition("/")[0] for name in found.files]
        fullest = sorted(set(tops), key=tops.count, reverse=True)[:3] if len(set(tops)) < 500 else ["."]
        raise BadInput(
            f"{found.root} has over {tree.MOST_FILES:,} files, too many to be code. Most are in {listed(fullest)}.",
            _IGNORE_THEM,
        )
    sizes = {name: os.lstat(found.root / name).st_size for name in found.files}
    by_size = sorted(sizes, key=sizes.__getitem__, reverse=True)
    if large := [f"{name} ({sizes[name] / 10**6:.0f} MB)" for name in by_size if sizes[name] > tree.LARGEST_FILE]:
        most = tree.LARGEST_FILE // 10**6
        raise BadInput(f"These files are over {most} MB, too large to be code: {listed(large)}.", _IGNORE_THEM)
    if sum(sizes.values()) > _LARGEST_WHOLE:
        raise BadInput(
            f"{found.root} has over {_LARGEST_WHOLE // 10**6} MB, too much to be code. The largest: {listed(by_size)}.",
            _IGNORE_THEM,
        )
