"""A copy of a job's code in the home. Jobs with the same code share one, and nothing is ever written in it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from accelenv.base import messages
from accelenv.base.errors import BadInput
from accelenv.base.home import Home
from accelenv.base.textfiles import read_json, require_format, write_files
from accelenv.jobs.code import tree
from accelenv.jobs.code.tree import Tree
from accelenv.tools.kept_files import LARGEST_WHOLE

FORMAT = 1
PLAN = "snapshot.json"
MARKS = "written"  # in a job's folder: a mark for each file of the snapshot that the job has written
STARTED = "started"  # among the marks
REPLACED = "replaced"  # in a job's folder: today's text of each file of which the job was given an older one
HELD_BACK = "held-back"  # and what the job tried to write over such a file
_IGNORE_THEM = "Add them to .gitignore (after `git rm --cached`, if tracked). The job then reads them where they are."


class SnapshotPlan(NamedTuple):
    """What a job's nodes are told. accelenv_guest/snapshot.py reads it too."""

    root: str
    copy: str
    paths: list[str]  # as `plan.project_folders` gives them
    code: list[str]
    others: list[str]  # text that could also be an output
    links: Mapping[str, str] = {}  # for each path of a linked folder, the name of its copy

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
    links: Mapping[str, str] = {}  # as the tree's, or by whole paths as the plan's

    @classmethod
    def of(cls, found: Tree) -> Snapshot:
        """Read the files, unless they are too large. Binary files are data, and are left where they are."""
        _require_small(found)
        files, binary, left_out = {}, [], list(found.left_out)
        for name in (*found.files, *found.linked):
            path = found.root / name
            if path.stat().st_size > tree.LARGEST_FILE:  # a link led to it
                left_out.append(f"{name} (too large to be code)")
                continue
            try:
                files[name] = path.read_bytes()
            except OSError as error:
                raise BadInput(f"Can't read {path}: {error.strerror}.", "Correct that, or ignore it.") from None
            if not tree.is_text(files[name]):
                binary.append(name)
                del files[name]
        if binary:
            messages.warn(f"Binary files aren't code, so the job reads them where they are: {listed(binary)}.")
        if left_out:
            messages.warn(f"The snapshot lacks these links, so the job reads them where they are: {listed(left_out)}.")
        results = {name for name in (*found.untracked, *found.linked) if name.endswith(".json")}
        code = [name for name in files if name.endswith(tree.SOURCES) and name not in results]
        return cls(found.root, files, code, found.links)

    @classmethod
    def stored(cls, plan: SnapshotPlan) -> Snapshot | None:
        """Return None unless it is whole, and as it was."""
        try:
            files = {name: Path(plan.copy, name).read_bytes() for name in (*plan.code, *plan.others)}
        except OSError:
            return None
        found = cls(Path(plan.root), files, plan.code, plan.links)
        return found if found.name == Path(plan.copy).name else None

    @property
    def name(self) -> str:
        digests = sorted((name, hashlib.sha256(content).hexdigest()) for name, content in self.files.items())
        return hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:12]

    def write(self, home: Home, job_folder: Path, paths: Sequence[str]) -> None:
        copy = home.snapshots / self.name
        home.snapshots.mkdir(mode=0o700, exist_ok=True)  # an untracked file may be private
        copy.mkdir(mode=0o700, exist_ok=True)
        with home.scratch("snapshot") as scratch:
            for name, content in self.files.items():
                if not (copy / name).is_file() or (copy / name).read_bytes() != content:
                    (scratch / "file").write_bytes(content)
                    (scratch / "file").chmod(0o400)
                    (copy / name).parent.mkdir(parents=True, exist_ok=True)
                    (scratch / "file").replace(copy / name)
        # A link may be moved or removed later, so both of its ends are named.
        links = {os.path.realpath(self.root / name): place for name, place in self.links.items() if name == place}
        links |= {str(self.root / name): place for name, place in self.links.items()}
        others = sorted(self.files.keys() - set(self.code))
        plan = SnapshotPlan(str(self.root), str(copy), list(paths), self.code, others, links)._asdict()
        if not links:  # the accelenv in an older image doesn't know the key
            del plan["links"]
        write_files({job_folder / PLAN: json.dumps({"format": FORMAT, **plan})})

    def written_by(self, job_folder: Path) -> list[str]:
        return [name for name in self.files if (job_folder / MARKS / mark_of(name)).exists()]

    def is_as_today(self, name: str) -> bool:
        with contextlib.suppress(OSError), (self.root / name).open("rb") as file:
            return file.read(len(self.files[name]) + 1) == self.files[name]
        return False


def mark_of(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()


def mark_as_written(job_folder: Path, names: Iterable[str]) -> None:
    """The job then reads them in the real folder."""
    (job_folder / MARKS).mkdir(exist_ok=True)
    for name in names:
        (job_folder / MARKS / mark_of(name)).touch()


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
    if sum(sizes.values()) > LARGEST_WHOLE:
        raise BadInput(
            f"{found.root} has over {LARGEST_WHOLE // 10**6} MB, too much to be code. The largest: {listed(by_size)}.",
            _IGNORE_THEM,
        )
