"""Names that one release of a library has and another lacks, from removed.toml."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import NamedTuple

from packaging.version import Version

from accelenv.knowledge.tables import table


class Change(NamedTuple):
    package: str
    has: str
    lacks: str
    names: dict[str, str]
    is_from_files: bool = False


def changes() -> list[Change]:
    return [Change(**row) for row in table("removed")["change"]]


def newest_python(package: str, version: Version) -> str | None:
    """The last Python that an old release has wheels for. None if the table doesn't limit it."""
    rows: dict[str, str] = table("removed")["newest_python"].get(package, {})
    return next((python for before, python in rows.items() if version < Version(before)), None)


def home_of(name: str) -> str | None:
    """The full name of a well-known class, which Python's messages give without its module."""
    rows: dict[str, str] = table("removed")["classes"]
    return next((f"{module}.{name}" for module, names in rows.items() if name in names.split()), None)


def owner_of(name: str) -> str | None:
    """The package that a class of this name is nearly always from."""
    rows: dict[str, str] = table("removed")["owners"]
    return next((top for top, names in rows.items() if any(fnmatchcase(name, each) for each in names.split())), None)


def usual_module(alias: str) -> str:
    return str(table("removed")["aliases"].get(alias, alias))
