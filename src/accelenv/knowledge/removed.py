"""Names that one release of a library has and another lacks, from removed.toml."""

from __future__ import annotations

from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from packaging.version import Version

from accelenv.knowledge.tables import table


class Change(NamedTuple):
    package: str
    has: str
    lacks: str
    names: dict[str, str]
    is_from_files: bool = False


@cache
def changes() -> list[Change]:
    return [Change(**row) for row in table("removed")["change"]]


def removal_of(name: str, package: str, version: Version) -> Change | None:
    """The row that says that this release no longer has the dotted name, or the module that held it."""
    gone = (
        each for each in changes() if each.package == package and Version(each.has) < Version(each.lacks) <= version
    )
    return next((each for each in gone if any(f"{name}.".startswith(f"{old}.") for old in each.names)), None)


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
