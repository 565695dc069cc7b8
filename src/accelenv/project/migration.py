"""What earlier releases stored, converted as it is loaded. No other module knows of their formats.

They kept a project's locks in accelenv-locks/, a folder of targets with more keys in its targets.toml, the digests of
the inputs in project.toml, and a copy of each adopted target in _base/. A job's saved lock is a part of such a folder.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accelenv.base import messages
from accelenv.base.errors import BadInput, CheckFailed
from accelenv.base.textfiles import NewerFormat, read_toml, require_format
from accelenv.model import targets
from accelenv.model.targets import Target
from accelenv.project import digests, lock_file
from accelenv.project.locks import Locks
from accelenv.project.target_folder import TABLE, TargetFolder

if TYPE_CHECKING:
    from accelenv.model.definition import Definition
    from accelenv.model.lock import Lock
    from accelenv.model.packages import CondaPackage, Wheel
    from accelenv.model.requirement import Dependencies
    from accelenv.project.earlier import Earlier

FOLDER = "accelenv-locks"
_FILES = (TABLE, "project.toml", "environment.yml", "conda.lock", "requirements.lock", "reported.toml")
_RESULTS_OF_FITTING = ("fitted", "torch", "direct", "unserved", "floors", "skipped", "paths")


def new_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    """What makes settings of format 1 current. There, a project had all of its targets' frameworks."""
    if type(number := table.get("format", 1)) is not int or number != 1:
        return {}
    return {"format": 2} | ({} if {"frameworks", "files"} & set(table) else {"frameworks": ["all"]})


class OldLocks(TargetFolder):
    @cached_property
    def targets(self) -> dict[str, Target]:
        with _reading():
            return {name: self._target(name, row) for name, row in self.document["targets"].items()}

    def _target(self, name: str, row: dict[str, Any]) -> Target:
        rest = {key: value for key, value in row.items() if key not in _RESULTS_OF_FITTING}
        if row.get("torch"):
            rest["cuda"] = {**row["cuda"], "torch": row["torch"]}
        if row.get("fitted") and row["device"] == "cpu":
            rest["hides_gpus"] = True
        return targets.from_row(name, rest, self.path / TABLE, may_be_empty=True)

    def lock(self, target: str, platform: str) -> Lock:
        from accelenv.project import target_locks

        with _reading():
            lock, row = super().lock(target, platform), self.document["targets"][target]
            header = target_locks.load_wheels(self.files_of(target, platform)[1]).header
            if header.get("content") != lock.digest:
                raise CheckFailed(f"The lock of {lock} was cut short, edited or merged after it was written.")
            return lock._replace(
                platform=lock.platform._replace(floor=row.get("floors", {}).get(platform, lock.platform.floor)),
                dev=frozenset(header.get("dev", "").split()),
                dev_conda=frozenset(header.get("dev-conda", "").split()),
                fitted=row.get("fitted", False),
                direct=row.get("direct", ()),
                skipped=row.get("skipped", ()),
                import_paths=self.import_paths(target),
            )

    def every(self) -> list[Lock]:
        return Locks.every(self)

    def definition(self, target: str, platform: str) -> Definition:
        with _reading():
            definition = TargetFolder(self.path / "_base").definition(target, platform)
        return definition._replace(place=f"the {target} target")

    def require_fresh(self, lock: Lock) -> None:
        """Its environment.yml was made up from the solution, and `lock` has checked the rest."""

    def input_files(self) -> list[str]:
        with _reading():
            return list(_stamp(self.path.parent).get("files", {}))

    def unserved(self, target: str) -> Mapping[str, str]:
        with _reading():
            return dict(self.document["targets"].get(target, {}).get("unserved", {}))

    def import_paths(self, target: str) -> Sequence[str]:
        with _reading():
            return [*map(str, self.document["targets"].get(target, {}).get("paths", ()))]


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except NewerFormat:
        raise
    except BadInput as error:
        raise BadInput(error.problem, lock_file.REPAIR) from None
    except CheckFailed as error:
        raise CheckFailed(error.problem, lock_file.REPAIR) from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise BadInput(f"A file in {FOLDER}/ lacks an entry, or has one of the wrong form.", lock_file.REPAIR) from None


def _stamp(root: Path) -> dict[str, Any]:
    path = root / FOLDER / "project.toml"
    stamp = read_toml(path)
    require_format(stamp.get("format"), 2, path)
    return stamp


def has_same_settings(root: Path, table: Mapping[str, Any]) -> bool:
    settings = digests.deciding(table)
    with _reading():
        stamp = _stamp(root)
        if stamp["format"] == 1:
            if settings.pop("frameworks", None) != ["all"]:
                return False
            del settings["format"]
        return bool(stamp["settings"] == digests.of_value(settings))


def changed_files(root: Path, read_dependencies: Callable[[], Dependencies]) -> list[str]:
    with _reading():
        stamp = _stamp(root)
        touched = [name for name, was in stamp.get("files", {}).items() if digests.of_file(root, name, was) != was]
    if not touched:
        return []
    found = read_dependencies()
    lines = [
        f"Entry(kind={each.kind!r}, text={each.text!r}, place='', name={each.name!r}, extras={each.extras!r}, "
        f"marker={each.marker!r}, exported={each.exported!r})"
        for each in found.entries
    ]
    asked = digests.of_value([sorted([*lines, *(fault.text for fault in found.faults)]), found.preferred_python])
    return [name for name in touched if asked != stamp.get("wishes") or name in stamp.get("local", ())]


def earlier(root: Path, table: Mapping[str, Any], repair: bool) -> Earlier:
    """As `earlier.read`. The folder is about to be replaced, so whatever can be read of it counts."""
    from accelenv.project import earlier as salvaging

    old, base = OldLocks(root / FOLDER), OldLocks(root / FOLDER / "_base")
    locks, salvaged, tested, adopted, stamp = {}, {}, {}, {}, {}
    for place in _places_in(old.path):
        with salvaging.unless_damaged():
            locks[place] = old.lock(*place)
        if place not in locks:
            of_conda, of_wheels = (salvaging.versions_of(path, repair) for path in old.files_of(*place))
            salvaged[place] = (
                salvaging.merged(place, *(map(_conda_packages_in, texts) for texts in of_conda)),
                salvaging.merged(place, *(map(_wheels_in, texts) for texts in of_wheels)),
            )
    for place in _places_in(base.path):
        with salvaging.unless_damaged():
            tested[place] = base.lock(*place)
            if not tested[place].target.based_on:  # a project's own target is defined by its settings
                adopted[place] = old.definition(*place)
    with salvaging.unless_damaged():
        stamp = _stamp(root)
    steering = [str(table.get(key, "")) for key in salvaging.STEERING_KEYS]
    is_alike = not stamp or stamp.get("steering", digests.of_value([""] * len(steering))) == digests.of_value(steering)
    is_whole = bool(stamp and locks and not salvaged)
    return salvaging.Earlier(locks, salvaged, tested, adopted, stamp.get("commits", {}), is_alike, is_whole)


def _places_in(folder: Path) -> list[tuple[str, str]]:
    return sorted({(path.parent.parent.name, path.parent.name) for path in folder.glob("*/*/*.lock")})


def _conda_packages_in(text: str) -> list[CondaPackage]:
    from accelenv.model.packages import CondaPackage

    found = []
    for line in text.split("\n"):
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            found.append(CondaPackage.of(json.loads(line.rstrip(", "))))
    return found


def _wheels_in(text: str) -> list[Wheel]:
    from accelenv.project import target_locks

    found: list[Wheel] = []
    for entry in re.split(r"\n(?=\w)", text):
        with contextlib.suppress(BadInput):
            found += target_locks.parse_wheels(f"# format: {target_locks.WHEELS_FORMAT}\n{entry}", Path()).wheels
    return found


def remove_old_locks(root: Path) -> None:
    """Call it once accelenv.lock is written. A file that accelenv didn't write stays."""
    folder = root / FOLDER
    ours = [folder] if folder.is_symlink() else [path for path in folder.rglob("*") if _is_ours(path)]
    for path in ours:
        path.unlink()
    for path in sorted([folder, *folder.rglob("*")], reverse=True):
        with contextlib.suppress(OSError):  # unless it is an empty folder
            path.rmdir()
    if not ours:
        return
    rest = ", except for your own files there" if folder.exists() else ""
    messages.report(f"the locks are now in {lock_file.NAME}, and {FOLDER}/ is removed{rest}. Commit both changes")


def _is_ours(path: Path) -> bool:
    return path.name in _FILES or path.suffix == ".draft"
