"""The quick way to tell that nobody has touched an environment since its install. `run` may wait for this module."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

_NAME = "accelenv-fingerprint"
# What accelenv, the installers and programs' caches leave in an environment, and no package lists.
_NOBODYS_WORK = re.compile(
    r"accelenv[\w.-]*|\.said-[\w-]+|\.lock|\.guard|CACHEDIR\.TAG|conda-meta|__clobbers__|var/cache|site-[a-z]+"
)


def note(prefix: Path) -> None:
    (prefix / _NAME).write_text(_taken(prefix))


def is_unchanged(prefix: Path) -> bool:
    """By names, sizes and times. False proves nothing: then the files themselves must be looked at."""
    try:
        return (prefix / _NAME).read_bytes() == _taken(prefix).encode()
    except OSError:
        return False


def _taken(prefix: Path) -> str:
    lines = [f"{path} {status.st_size} {status.st_mtime_ns}" for path, status in walk(prefix)]
    lines += os.listdir(prefix / "conda-meta") if os.path.isdir(prefix / "conda-meta") else []
    return hashlib.sha256(os.fsencode("\n".join(sorted(lines)))).hexdigest()


def walk(prefix: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Every file and link that could be someone's work, relative to the prefix. No link is followed."""
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        with contextlib.suppress(FileNotFoundError):
            for entry in list(os.scandir(f"{prefix}/{folder}")):
                path = folder + entry.name
                if entry.name.startswith(("__pycache__", "_accelenv_")) or _NOBODYS_WORK.fullmatch(path):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{path}/")
                elif entry.is_symlink() or entry.is_file():
                    try:
                        yield path, entry.stat(follow_symlinks=False)
                    except FileNotFoundError:  # a program's temporary file
                        continue
