"""What can still be had of a damaged file: each side of a merge, its last commit, and its whole entries."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from rattler import Version
from rattler.exceptions import InvalidVersionError

from accelenv.base import conflicts, processes
from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_text
from accelenv.project import conda_lock, wheel_lock
from accelenv.project.conda_lock import CondaPackage
from accelenv.project.wheel_lock import Wheel

Package = TypeVar("Package", CondaPackage, Wheel)


def sides_of(path: Path) -> list[str]:
    try:
        return conflicts.sides(read_text(path))
    except BadInput:
        return []


def last_committed(path: Path) -> str:
    """Empty if git doesn't have it."""
    if not shutil.which("git"):
        return ""
    folder = next(each for each in path.parents if each.is_dir())
    shown = processes.capture(["git", "-C", folder, "show", f"HEAD:./{path.relative_to(folder)}"])
    return shown.stdout if shown.status == 0 else ""


def conda_packages(text: str) -> Iterator[CondaPackage]:
    rows: list[Any] = []
    try:
        rows += json.loads(text)["packages"]
    except (ValueError, KeyError, TypeError, RecursionError):
        for line in text.split("\n"):
            with contextlib.suppress(ValueError, RecursionError):
                rows.append(json.loads(line.rstrip(", ")))
    for row in rows:
        with contextlib.suppress(ValueError, TypeError):
            yield conda_lock.package_of(row)


def wheels(text: str) -> Iterator[Wheel]:
    for entry in re.split(r"\n(?=\w)", text):
        with contextlib.suppress(BadInput):
            yield from wheel_lock.parse(f"# format: {wheel_lock.FORMAT}\n{entry}", Path()).wheels


def packages(
    entries_of: Callable[[str], Iterable[Package]], sides: list[str], committed: str
) -> tuple[list[Package], list[str]]:
    """Those of both sides, and then those that only the commit has. Also the names that the sides disagree on."""
    found: dict[str, Package] = {}
    disputed = []
    for package in (package for side in sides for package in entries_of(side)):
        other = found.setdefault(package.name, package)
        if other.version != package.version:
            disputed.append(package.name)
            with contextlib.suppress(InvalidVersionError):  # conda's order also suits a wheel's versions
                found[package.name] = max(other, package, key=lambda each: Version(each.version))
    for package in (package for side in conflicts.sides(committed) for package in entries_of(side)):
        if found.setdefault(package.name, package).sha256 == package.sha256:
            found[package.name] = package  # the other may have lost its last notes
    return list(found.values()), disputed
