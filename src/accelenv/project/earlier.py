"""What a relock starts from: the project's last lock, or whatever a merge or damage has left of it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rattler import Version
from rattler.exceptions import InvalidVersionError

from accelenv.base import conflicts, messages
from accelenv.base.errors import BadInput, CheckFailed
from accelenv.base.textfiles import LOCK_FORMAT, NewerFormat, checked_toml, read_text, require_format
from accelenv.model.definition import Definition
from accelenv.model.lock import Lock
from accelenv.model.packages import CondaPackage, Wheel
from accelenv.project import lock_file, lock_format
from accelenv.project.lock_format import Place
from accelenv.tools import git

Package = TypeVar("Package", CondaPackage, Wheel)
Packages = tuple[Sequence[CondaPackage], Sequence[Wheel]]

# After a change to one of these, the earlier versions are no longer worth keeping.
STEERING_KEYS = ("latest", "as-of", "python", "torch")


class Earlier(NamedTuple):
    locks: Mapping[Place, Lock] = {}
    salvaged: Mapping[Place, Packages] = {}  # where there is no whole lock
    tested: Mapping[Place, Lock] = {}  # locks of the adopted targets themselves, with nothing of the project's
    adopted: Mapping[Place, Definition] = {}
    commits: Mapping[str, str] = {}  # what each git address meant, so that a branch doesn't move
    is_steered_alike: bool = True
    is_whole: bool = False


def read(path: Path, table: Mapping[str, Any], repair: bool) -> Earlier:
    """A merge or an edit is mended unasked. Replacing a file that can't be read at all takes `repair`."""
    if os.path.lexists(path):
        file = lock_file.LockFile(path)
        try:
            locks = {(lock.target.name, lock.platform.name): lock for lock in file.every()}
            tested = {place: lock for place, lock in locks.items() if not lock.fitted}
            return _from_head(file.document, table)._replace(locks=locks, tested=tested, is_whole=True)
        except (CheckFailed, conflicts.UnfinishedMerge):
            pass
        except BadInput as error:
            if not repair or isinstance(error, NewerFormat) or (path.exists() and not os.access(path, os.R_OK)):
                raise
    elif not repair:
        return Earlier()  # whoever deletes the lock wants it solved anew
    return _salvage(path, table, repair)


def _from_head(document: dict[str, Any], table: Mapping[str, Any]) -> Earlier:
    requested = document["requested"]
    is_alike = all(str(requested["settings"].get(key) or "") == str(table.get(key) or "") for key in STEERING_KEYS)
    adopted = lock_format.definitions_in(document)
    return Earlier(adopted=adopted, commits=dict(requested.get("commits", {})), is_steered_alike=is_alike)


def _salvage(path: Path, table: Mapping[str, Any], repair: bool) -> Earlier:
    sides, committed = versions_of(path, repair)
    heads = [head for text in (*committed, *sides) if (head := _head_in(text, path, table))]
    # A side that was locked for another Python, torch or date has no versions to offer.
    alike = [text for text in sides if (_head_in(text, path, table) or Earlier()).is_steered_alike]
    listed = {text: list(_packages_in(text, path)) for text in (*alike, *committed)}
    places = {place for packages in listed.values() for place, _ in packages}

    def merged_at(place: Place, kind: type[Package]) -> list[Package]:
        def found_in(text: str) -> list[Package]:
            return [each for at, each in listed[text] if at == place and isinstance(each, kind)]

        return merged(place, map(found_in, alike), map(found_in, committed))

    if not places and os.path.lexists(path):
        messages.warn(f"No version could be kept of {path}, so all were chosen anew.")
    return Earlier(
        salvaged={place: (merged_at(place, CondaPackage), merged_at(place, Wheel)) for place in sorted(places)},
        adopted={place: each for head in heads for place, each in head.adopted.items()},
        commits={text: commit for head in heads for text, commit in head.commits.items()},
    )


def _head_in(text: str, path: Path, table: Mapping[str, Any]) -> Earlier | None:
    with unless_damaged():
        document = checked_toml(text.partition("\n[[")[0], path)
        require_format(document.get("format"), LOCK_FORMAT, path)
        return _from_head(document, table)
    return None


def _packages_in(text: str, path: Path) -> Iterator[tuple[Place, CondaPackage | Wheel]]:
    """Each table is read alone, so that damage to one costs only that one."""
    for block in re.split(r"\n(?=\[\[)", text)[1:]:
        with unless_damaged():
            ((kind, (row,)),) = checked_toml(block, path).items()
            package = (CondaPackage if kind == "conda" else Wheel).of(lock_format.own_keys(row))
            for target, platform in (each.split("/") for each in row["for"]):
                yield (target, platform), package


@contextlib.contextmanager
def unless_damaged() -> Iterator[None]:
    try:
        yield
    except NewerFormat:
        raise
    except (BadInput, CheckFailed, AttributeError, KeyError, TypeError, ValueError):
        pass


def versions_of(path: Path, with_last_commit: bool) -> tuple[list[str], list[str]]:
    """The file's text on each side of a merge, and in git's last commit."""
    sides = []
    with contextlib.suppress(BadInput):
        sides = conflicts.sides(read_text(path))
    return sides, conflicts.sides(git.committed_text(path)) if with_last_commit else []


def merged(place: Place, sides: Iterable[list[Package]], committed: Iterable[list[Package]]) -> list[Package]:
    """The packages of both sides, the newer where they disagree, and then those that only the commit has."""
    found: dict[str, Package] = {}
    disputed = set()
    for package in (package for side in sides for package in side):
        other = found.setdefault(package.name, package)
        if other.version != package.version:
            disputed.add(package.name)
            with contextlib.suppress(InvalidVersionError):  # conda's order also suits a wheel's versions
                found[package.name] = max(other, package, key=lambda each: Version(each.version))
    if disputed:
        names = messages.some_of(sorted(disputed), 12)
        messages.warn("In {} ({}), the branches disagreed on {}, so the newer was preferred.".format(*place, names))
    return list(({package.name: package for side in committed for package in side} | found).values())
