"""The source files of a package that is built from a folder of the project. Their hash stands in the lock."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from accelenv.base.errors import BadInput
from accelenv.base.files import sha256_of
from accelenv.base.textfiles import read_toml
from accelenv.model.packages import Wheel
from accelenv.tools.kept_files import KeptFiles

# What setuptools and jobs leave behind. A stale build/lib would go into the wheel.
_LEFT_BEHIND = ("*.egg-info/", "/build/lib/", "/build/lib.*/", "/build/temp.*/", "/build/bdist.*/", "*-[0-9]*.log")
_LOCK = "accelenv.lock"
_LOCKS = (_LOCK, "accelenv-locks")  # they can't be part of a digest that they hold
# Earlier releases chose files by their names alone. Their digest holds only if it missed none that a build needs.
_ONCE_LEFT_OUT = r"(.*/)?(\.[^/]*|build|dist|__pycache__|[^/]*\.(egg-info|pyc|o|so))(/.*)?"
_NOT_MISSED = r"(.*/)?(\.|__pycache__/|[^/]*\.egg-info/).*|(build|dist)/.*|.*\.(pyc|o|cpython-[\w-]+\.so)"
_SCHEME = b"kept by git\0"  # so that no digest of today's can pass for an earlier one


def _names(kept: KeptFiles, tracked: Iterable[str]) -> list[str]:
    names = set(kept.followed().files)
    if not kept.listing.repositories:
        inner = (name for name in tracked if not os.path.isabs(name) and ".." not in name.split("/"))
        names |= {name for name in inner if os.path.isfile(kept.folder / name)}
    return sorted((name for name in names if set(_LOCKS).isdisjoint(name.split("/"))), key=Path)


def files(package: Wheel, root: Path) -> list[Path]:
    """Of the package's folder, or its one file."""
    path = root / package.path
    if not path.is_dir():
        return [path]
    return [path / name for name in _names(KeptFiles(path, root, _LEFT_BEHIND), package.tracked)]


def links_left_out(package: Wheel, root: Path) -> list[str]:
    path = root / package.path
    left_out = KeptFiles(path, root, _LEFT_BEHIND).followed().left_out if path.is_dir() else []
    return [f"{package.path}/{each}" for each in left_out]


def locked(package: Wheel, root: Path) -> Wheel:
    """With today's digest, and with the names that a copy without .git needs to reach the same."""
    path = root / package.path
    if not path.is_dir():
        return package._replace(sha256=sha256_of(path))
    kept = KeptFiles(path, root, _LEFT_BEHIND)
    names = _names(kept, () if kept.listing.repositories else _tracked_before(package, root))
    return package._replace(sha256=_digest(path, names, _SCHEME), tracked=tuple(kept.kept_only_by_git(names)))


def _tracked_before(package: Wheel, root: Path) -> list[str]:
    """In a copy without .git, only the lock that is about to be replaced knows them."""
    with contextlib.suppress(BadInput, AttributeError, TypeError):
        rows = (row for row in read_toml(root / _LOCK).get("wheel", ()) if row.get("path") == package.path)
        return [str(name) for row in rows for name in row.get("tracked", ())]
    return []


def is_as_locked(package: Wheel, root: Path) -> bool:
    path = root / package.path
    return path.exists() and digest(path, root, package.sha256, package.tracked) == package.sha256


def digest(path: Path, root: Path, expected: str = "", tracked: Sequence[str] = ()) -> str:
    """Of a file as it is, or of a folder's sources. It is an earlier release's, if that starts with `expected`."""
    if not path.is_dir():
        return sha256_of(path)
    names = _names(KeptFiles(path, root, _LEFT_BEHIND), tracked)
    today = _digest(path, names, _SCHEME)
    if today.startswith(expected):
        return today
    missed = {name for name in names if re.fullmatch(_ONCE_LEFT_OUT, name)}
    earlier = _digest(path, [name for name in names if name not in missed], b"")
    return earlier if earlier.startswith(expected) and all(re.fullmatch(_NOT_MISSED, n) for n in missed) else today


def _digest(folder: Path, names: Iterable[str], scheme: bytes) -> str:
    """Whatever line ends git gave the files."""
    whole = hashlib.sha256(scheme)
    for name in names:
        whole.update(os.fsencode(name) + b"\0")
        whole.update(hashlib.sha256((folder / name).read_bytes().replace(b"\r\n", b"\n")).digest())
    return whole.hexdigest()
