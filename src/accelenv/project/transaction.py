"""Changing a project's files all together or not at all."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from accelenv.base import signals
from accelenv.base.textfiles import remove_drafts, write_files
from accelenv.project.projects import STAMP, Project


@contextlib.contextmanager
def alone(root: Path) -> Iterator[None]:
    """Keep other writers out of the project between seeing that it hasn't changed and changing it."""
    descriptor = os.open(root, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some cluster filesystems have no flock
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def commit(project: Project, locks: Mapping[str, bytes], others: Mapping[Path, bytes] = {}) -> None:
    """`locks` are all the files of the locks' folder, by their names in it. Call this within `alone`."""
    # The stamp says that the locks are complete, so it follows them: kill -9 can come between any two files.
    wanted = {project.locks / name: locks[name] for name in sorted(locks, key=lambda name: name == STAMP)}
    obsolete = [path for path in project.locks.glob("**/*") if _is_ours(path) and path not in wanted]
    wanted |= {path.resolve(): content for path, content in others.items()}
    changed = {path: content for path, content in wanted.items() if not _holds(path, content)}
    new_folders = sorted({folder for path in changed for folder in path.parents if not folder.exists()})
    with signals.deferred():
        try:
            for folder in new_folders:
                folder.mkdir()
            remove_drafts(wanted)
            write_files(changed)
            for path in obsolete:
                path.unlink()
        finally:
            emptied = {folder for path in obsolete for folder in path.parents if folder.is_relative_to(project.locks)}
            for folder in sorted({*new_folders, *emptied}, reverse=True):
                with contextlib.suppress(OSError):  # it has files, as it should
                    folder.rmdir()


def _is_ours(path: Path) -> bool:
    return path.name in ("environment.yml", "conda.lock", "requirements.lock", "reported.toml")


def _holds(path: Path, content: bytes) -> bool:
    """git may have changed the line ends."""
    return path.is_file() and path.read_bytes().replace(b"\r\n", b"\n") == content.replace(b"\r\n", b"\n")
