"""Questions to git about one folder. None changes the repository, and names need not be UTF-8."""

from __future__ import annotations

import contextlib
import datetime
import io
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from accelenv.base import processes
from accelenv.base.textfiles import decoded

_SUBMODULE = "160000"
_PLAIN_DIFF = ("diff", "--relative", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color")
_SHARED = ("objects", "refs", "packed-refs", "info", "shallow")  # between a repository's work trees


def ask(folder: Path, *words: str) -> bytes | None:
    """Return None if git fails, or isn't installed."""
    answer = _run(folder, *words)
    if answer is None and (top := enclosing(folder)) and is_someone_elses(top):
        with contextlib.suppress(OSError), _without_its_settings(top) as stand_in:
            return _run(folder, f"--git-dir={stand_in}", f"--work-tree={top}", *words)
    return answer


def enclosing(folder: Path) -> Path | None:
    """The nearest folder with a .git, whatever git makes of that."""
    real = Path(os.path.realpath(folder))
    return next((each for each in (real, *real.parents) if os.path.exists(each / ".git")), None)


def is_someone_elses(top: Path) -> bool:
    return any(os.stat(each).st_uid != os.geteuid() for each in (top, top / ".git"))


@contextlib.contextmanager
def _without_its_settings(top: Path) -> Iterator[Path]:
    """A git folder of our own, with that repository's commits and index, and none of its configuration or hooks.

    git refuses another user's repository because those can name programs. `safe.directory` would let them run.
    """
    import tempfile

    own = top / ".git"
    if own.is_file():  # a submodule or a work tree
        own = top / os.fsdecode(own.read_bytes().removeprefix(b"gitdir:").strip())
    shared = own / os.fsdecode((own / "commondir").read_bytes().strip()) if (own / "commondir").exists() else own
    with tempfile.TemporaryDirectory() as folder:
        for name in _SHARED:
            Path(folder, name).symlink_to(shared / name)
        for path in (own / "HEAD", *own.glob("index"), *own.glob("sharedindex.*")):
            shutil.copy2(path, folder)  # git may refresh the index, and judges entries by its time
        yield Path(folder)


def _run(folder: Path, *words: str) -> bytes | None:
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


def obstacle(folder: Path) -> str | None:
    """Why the repository that holds the folder can't be read. None if it can, or if there is none."""
    top = enclosing(folder)
    if top is None or ask(folder, "rev-list", "--max-count=1", "--all") is not None:
        return None
    if not shutil.which("git"):
        return "git isn't installed"
    whose = ", which is another user's" if is_someone_elses(top) else ""
    return f"git can't read {top / '.git'}{whose}. `git status` there says why"


def head(folder: Path) -> str | None:
    return _line(ask(folder, "rev-parse", "--verify", "HEAD")) or None


def described(folder: Path) -> str | None:
    """The current commit, with `-dirty` after it if a tracked file differs."""
    # Not through `ask`: this enters submodules, and would obey the settings of another user's.
    return _line(_run(folder, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")) or None


def last_commit_date(folder: Path, patterns: Sequence[str] = ()) -> datetime.date | None:
    """The day, in UTC, of the last commit that changed something in the folder, or one of its files of these names."""
    words = ["log", "-1", "--no-show-signature", "--format=%ct", "--", *(patterns or ["."])]
    seconds = _line(ask(folder, "--no-literal-pathspecs", *words))
    return datetime.datetime.fromtimestamp(int(seconds), datetime.timezone.utc).date() if seconds.isdecimal() else None


def has_commit(folder: Path, commit: str) -> bool:
    return ask(folder, "cat-file", "-e", f"{commit}^{{commit}}") is not None


def tracked(folder: Path) -> list[str] | None:
    """A submodule is one name."""
    answer = ask(folder, "ls-files", "-z")
    return None if answer is None else _names(answer)


def untracked(folder: Path) -> list[str] | None:
    """Without ignored files. A repository within this one is one name."""
    answer = ask(folder, "ls-files", "-z", "--others", "--exclude-standard")
    return None if answer is None else [name.rstrip("/") for name in _names(answer)]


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


def last_release(folder: Path) -> tuple[str, int, str] | None:
    """The nearest tag with a number, which may be empty, the count of commits since, and the current commit."""
    if described := _line(ask(folder, "describe", "--tags", "--long", "--abbrev=9", "--match=*[0-9]*")):
        tag, distance, commit = described.rsplit("-", 2)
        return tag, int(distance), commit.removeprefix("g")
    commit, count = head(folder) or "", _line(ask(folder, "rev-list", "--count", "HEAD"))
    return ("", int(count), commit[:9]) if count else None


def places_of_refs(folder: Path) -> list[str]:
    """What changes with a commit, a checkout or a tag. A folder's path ends in a slash."""
    branch = _line(ask(folder, "symbolic-ref", "--quiet", "HEAD")) or "HEAD"
    names = ("HEAD", branch, "packed-refs", "refs/tags/", "reftable/")
    answer = ask(folder, "rev-parse", *(word for name in names for word in ("--git-path", name)))
    return [os.path.join(folder, line) for line in os.fsdecode(answer or b".git/HEAD").splitlines()]
