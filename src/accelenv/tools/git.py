"""Questions to git about one folder. None changes the repository, and names need not be UTF-8."""

from __future__ import annotations

import datetime
import io
import os
import shutil
from pathlib import Path

from accelenv.base import processes
from accelenv.base.textfiles import decoded

_SUBMODULE = "160000"
_PLAIN_DIFF = ("diff", "--relative", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color")


def ask(folder: Path, *words: str) -> bytes | None:
    """Return None if git fails, or isn't installed."""
    if not shutil.which("git"):
        return None
    command = ["git", "--literal-pathspecs", "-C", str(folder), *words]
    with processes.started(command, stdin=processes.DEVNULL, stdout=processes.PIPE, stderr=processes.DEVNULL) as child:
        assert isinstance(child.stdout, io.TextIOWrapper)
        answer = child.stdout.buffer.read()
        return None if child.wait() else answer


def _names(answer: bytes | None) -> list[str]:
    return [os.fsdecode(name) for name in (answer or b"").split(b"\0") if name]


def _line(answer: bytes | None) -> str:
    return (answer or b"").decode().strip()


def top_folder(folder: Path) -> Path | None:
    """Return None unless git looks after the folder: a repository may also ignore it."""
    answer = ask(folder, "rev-parse", "--show-toplevel")
    if not answer:
        return None
    top = Path(os.fsdecode(answer.removesuffix(b"\n")))
    return top if top == folder or tracked(folder) or untracked(folder) else None


def head(folder: Path) -> str | None:
    return _line(ask(folder, "rev-parse", "--verify", "HEAD")) or None


def described(folder: Path) -> str | None:
    """The current commit, with `-dirty` after it if a tracked file differs."""
    return _line(ask(folder, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")) or None


def last_commit_date(folder: Path) -> datetime.date | None:
    """The day, in UTC, of the last commit that changed something in the folder."""
    seconds = _line(ask(folder, "log", "-1", "--no-show-signature", "--format=%ct", "--", "."))
    return datetime.datetime.fromtimestamp(int(seconds), datetime.timezone.utc).date() if seconds.isdecimal() else None


def has_commit(folder: Path, commit: str) -> bool:
    return ask(folder, "cat-file", "-e", f"{commit}^{{commit}}") is not None


def tracked(folder: Path) -> list[str]:
    """A submodule is one name."""
    return _names(ask(folder, "ls-files", "-z"))


def untracked(folder: Path) -> list[str]:
    """Without ignored files. A repository within this one is one name."""
    return [name.rstrip("/") for name in _names(ask(folder, "ls-files", "-z", "--others", "--exclude-standard"))]


def differing(folder: Path, commit: str) -> list[str]:
    return _names(ask(folder, *_PLAIN_DIFF, "--ignore-submodules", "--name-only", "-z", commit, "--"))


def files_at(folder: Path, commit: str) -> dict[str, tuple[int, int]]:
    """The mode and the size of each file of a commit."""
    rows = (row.split("\t", 1) for row in _names(ask(folder, "ls-tree", "-r", "-l", "-z", commit)))
    columns = ((name, facts.split()) for facts, name in rows)
    return {name: (int(mode, 8), int(size)) for name, (mode, _, _, size) in columns if mode != _SUBMODULE}


def content_at(folder: Path, commit: str, name: str) -> bytes | None:
    """With the line ends that a checkout would give it."""
    return ask(folder, "cat-file", "--filters", f"{commit}:./{name}")


def committed_text(path: Path) -> str:
    """The file at the current commit, with Unix line ends, even if its folder is gone. Empty if git doesn't have it."""
    folder = next(each for each in path.parents if each.is_dir())
    return decoded(ask(folder, "show", f"HEAD:./{path.relative_to(folder)}") or b"")
