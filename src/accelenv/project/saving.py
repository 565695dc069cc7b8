"""Writing a project's settings and lock. Each file is replaced in one step.

The lock comes first. A kill between the two leaves it beside the old settings, which its digest shows, and the same
command can be given again.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from accelenv.base import signals
from accelenv.base.errors import CheckFailed
from accelenv.base.textfiles import remove_drafts, write_files
from accelenv.project import lock_file, migration
from accelenv.project.editing import Pyproject


def save(file: Pyproject, lock_text: str | None, others: Mapping[Path, bytes] = {}) -> None:
    """Without a `lock_text`, the lock stays as it is."""
    lock_path = (file.root / lock_file.NAME).resolve()
    wanted = {} if lock_text is None else {lock_path: lock_text.encode()}
    wanted |= {**others, file.path.resolve(): file.content()}
    with _alone(file.root), signals.deferred():
        if file.has_changed_on_disk():
            raise CheckFailed(f"{file.path} changed meanwhile, so nothing was written.", "Run the command again.")
        changed = {path: content for path, content in wanted.items() if not _holds(path, content)}
        new_folders = sorted({folder for path in changed for folder in path.parents if not folder.exists()})
        try:
            for folder in new_folders:
                folder.mkdir()
            remove_drafts([lock_path, *wanted])
            write_files(changed)
        finally:
            for folder in reversed(new_folders):
                with contextlib.suppress(OSError):  # it has files, as it should
                    folder.rmdir()
        if lock_text is not None:
            migration.remove_old_locks(file.root)


@contextlib.contextmanager
def _alone(root: Path) -> Iterator[None]:
    """Keep other writers out of the project between seeing that it hasn't changed and changing it."""
    descriptor = os.open(root, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some cluster filesystems have no flock
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _holds(path: Path, content: bytes) -> bool:
    """git may have changed the line ends."""
    return path.is_file() and path.read_bytes().replace(b"\r\n", b"\n") == content.replace(b"\r\n", b"\n")
