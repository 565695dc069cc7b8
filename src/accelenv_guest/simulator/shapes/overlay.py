"""A copy-on-write view of the file system, which keeps invented values out of the user's files.

A file that was there before the run is never changed or removed. A new one is real only until the first value is
invented, so downloads and prepared data stay. Every other change goes to the scratch folder, for the program alone.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import posix  # the functions that `os` had before files.py replaced them
import stat
from collections.abc import Iterator

from accelenv_guest.simulator import journal
from accelenv_guest.simulator.shapes import scratch

_COPIES, _REMOVED, _MADE = (os.path.join(scratch.FOLDER, name) for name in ("files", "removed", "made"))
_CHUNK = 1 << 20
_reported: set[str] = set()


def _left_alone() -> tuple[str, ...]:
    """Folders that hold no results: devices, and the caches into which libraries download."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    hub, torch = os.environ.get("HF_HOME") or f"{cache}/huggingface", os.environ.get("TORCH_HOME") or f"{cache}/torch"
    named = map(os.environ.get, ("HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_XET_CACHE", "HF_MODULES_CACHE"))
    caches = [*(f"{hub}/{name}" for name in ("hub", "datasets", "xet", "modules")), f"{torch}/hub", *named]
    return tuple(
        os.path.join(os.path.realpath(each), "") for each in (scratch.FOLDER, "/proc", "/sys", *caches) if each
    )


_LEFT_ALONE = _left_alone()


def mode_of(path: str) -> int:
    """The type and permissions of what is really at `path`, or 0 if nothing is."""
    try:
        return posix.lstat(path).st_mode
    except (OSError, ValueError):
        return 0


def is_in_use() -> bool:
    return bool(mode_of(_COPIES))


def resolved(path: str, follow: bool = True) -> str:
    """Give each file one name, whichever links lead to it."""
    done, parts, links = "", os.path.join(posix.getcwd(), path).split("/")[::-1], 0
    while parts:
        part = parts.pop()
        if part == "..":
            done = done.rpartition("/")[0]
        elif part not in ("", "."):
            here = f"{done}/{part}"
            found = _COPIES + here if mode_of(_COPIES + here) else "" if mode_of(_sign(_REMOVED, here)) else here
            if (parts or follow) and links < 40 and stat.S_ISLNK(mode_of(found)) and not here.startswith("/proc/"):
                target, links = posix.readlink(found), links + 1
                parts += target.split("/")[::-1]
                done = "" if target.startswith("/") else done
            else:
                done = here
    return done.removeprefix(_COPIES) or "/"


def _sign(folder: str, path: str) -> str:
    return f"{folder}-{hashlib.sha256(os.fsencode(path)).hexdigest()}"


def _put_sign(folder: str, path: str) -> None:
    posix.close(posix.open(_sign(folder, path), os.O_CREAT | os.O_WRONLY, 0o600))


def _with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _is_removed(path: str) -> bool:
    return any(mode_of(_sign(_REMOVED, each)) for each in _with_parents(path))


def to_read(path: str) -> str:
    """Where the program's `path` is now. Here and below, `path` is resolved."""
    return _COPIES + path if mode_of(_COPIES + path) or _is_removed(path) else path


def is_free(path: str) -> bool:
    """Whether the real `path` may be changed."""
    if stat.S_ISREG(mode_of(_COPIES + path)):
        return False
    mode = mode_of(path)
    is_special = mode and not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode))
    is_on_the_way = not mode and any(each.startswith(f"{path}/") for each in _LEFT_ALONE)
    if is_special or is_on_the_way or f"{path}/".startswith(_LEFT_ALONE):
        return True
    # TensorBoard's file is made early and filled later.
    if scratch.has_invented() or "tfevents" in os.path.basename(path):
        return False
    parent = os.path.dirname(path)
    if to_read(path) != path or not mode_of(parent) or _is_removed(parent):
        return False
    return not mode or any(mode_of(_sign(_MADE, each)) for each in _with_parents(path))


def to_write(path: str, keep_content: bool = False) -> str:
    """Where a change of `path` goes. If its folder doesn't exist, nor does that of the answer."""
    if is_free(path):
        if not (mode_of(path) or f"{path}/".startswith(_LEFT_ALONE)):
            _put_sign(_MADE, path)
        return path
    copy, present = _COPIES + path, to_read(path)
    if stat.S_ISDIR(mode_of(to_read(parent := os.path.dirname(path)))):
        _make_folders(_COPIES + parent)
        if present == path and stat.S_ISDIR(mode_of(path)):
            _make_folders(copy)
        elif present == path and mode_of(path):
            _copy_file(path, copy, keep_content)
        if not stat.S_ISDIR(mode_of(copy)):
            _report(path)
    return copy


def only_for_this_run(path: str) -> str:
    """Make an empty file that only this run finds at `path`, even in a cache."""
    _make_folders(_COPIES + os.path.dirname(path))
    _copy_file(path, _COPIES + path, keep_content=False)
    return path


def _report(path: str) -> None:
    if path not in _reported and not path.startswith(_LEFT_ALONE):
        _reported.add(path)
        journal.record(event="withheld", path=path)


def _make_folders(path: str) -> None:
    for folder in reversed(list(_with_parents(path))):
        with contextlib.suppress(OSError):
            posix.mkdir(folder)


def _copy_file(path: str, copy: str, keep_content: bool) -> None:
    if stat.S_ISLNK(mode_of(path)):
        posix.symlink(posix.readlink(path), copy)
        return
    with open(posix.open(copy, os.O_CREAT | os.O_WRONLY, 0o666), "wb") as target:
        if keep_content:
            with open(posix.open(path, os.O_RDONLY), "rb") as source:
                while chunk := source.read(_CHUNK):
                    target.write(chunk)


def names_in(path: str) -> list[str]:
    names = posix.listdir(to_read(path))
    if stat.S_ISDIR(mode_of(path)) and not _is_removed(path):
        names = [*names, *posix.listdir(path)]
    return [name for name in dict.fromkeys(names) if mode_of(to_read(os.path.join(path, name)))]


def hide(path: str) -> None:
    """Make the real `path` look removed."""
    if mode_of(path):
        _make_folders(_COPIES)
        _put_sign(_REMOVED, path)
        _report(path)


def take_over(path: str) -> str:
    """Bring `path` and all that is in it into the scratch folder, to be moved there."""
    if stat.S_ISDIR(mode_of(to_read(path))):
        for name in names_in(path):
            take_over(os.path.join(path, name))
    return to_write(path, keep_content=True)
