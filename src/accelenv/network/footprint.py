"""How much disk a package takes once installed. Locks record it, so an install can check first."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable

from packaging.metadata import parse_email

from accelenv.network.remote_wheel import UNREADABLE, NoRanges, RemoteWheel
from accelenv.network.session import Session

_BLOCK = 4096


def of_files(files: Iterable[tuple[str, int]]) -> tuple[int, int]:
    """Bytes and inodes for these paths and sizes, with their folders and the bytecode to come."""
    sizes = dict(files)
    cached = {posixpath.dirname(path) for path in sizes if path.endswith(".pyc")}
    for path, size in list(sizes.items()):
        folder, name = posixpath.split(path)
        if name.endswith(".py") and f"{folder}/__pycache__" not in cached:
            sizes[f"{folder}/__pycache__/{name}c"] = size * 5 // 4
    folders = {posixpath.dirname(path) for path in sizes}
    blocks = sum(-(-size // _BLOCK) for size in sizes.values()) + len(folders)
    return blocks * _BLOCK, len(sizes) + len(folders)


def measure(session: Session, url: str, size: int) -> tuple[tuple[int, int, int], list[str]]:
    """A wheel's own size with its footprint, and its listing if that can be read without downloading the rest."""
    try:
        wheel = RemoteWheel(session, url)
        return (wheel.size, *of_files(wheel.sizes.items())), list(wheel.sizes)
    except NoRanges as refusal:
        size = refusal.args[0] or size
    except UNREADABLE:
        pass
    # Large wheels unpack to between 1.5 and 4 times their size.
    return (size, size * 3, min(size // 5000, 20_000) + 10 if size else 0), []


def requirements(session: Session, url: str) -> list[str] | None:
    """The wheel's Requires-Dist lines, or None if they can't be had without downloading a large file."""
    try:
        wheel = RemoteWheel(session, url)
        (name,) = (each for each in wheel.sizes if re.fullmatch(r"[^/]+\.dist-info/METADATA", each))
        return parse_email(wheel.read(name))[0].get("requires_dist", [])
    except UNREADABLE:
        return None
