"""What an environment held when its install ended, for telling later what was done to it by hand.

It needs no lock, which by then may have been replaced.
"""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from accelenv.base.textfiles import require_format, write_files
from accelenv.environments.inspection import LAYER_BASE, versions
from accelenv.environments.inspection.packages import Package
from accelenv.model.lock import Lock

NOTE = "accelenv-wheels.json"
_FORMAT = 1
_SECOND = 10**9


def note(lock: Lock, prefix: Path, installed: list[Package]) -> None:
    """Call it once the packages are in place: the note's own time is the end of the install."""
    document = {
        "format": _FORMAT,
        "wheels": [each.pin for each in lock.wheels],
        "built": [each.name for each in lock.wheels if each.build],
        "contents": {_key(each): _contents(each) for each in installed},
    }
    write_files({prefix / NOTE: json.dumps(document)})


class AsInstalled(NamedTuple):
    prefix: Path
    ended: int = 0  # in nanoseconds by the disk's clock. Whatever changed later has a later time
    pins: set[tuple[str, str]] | None = None  # of the wheels. The first release noted nothing
    built: frozenset[str] = frozenset()
    contents: dict[str, str] | None = None  # the second didn't note these

    @classmethod
    def read(cls, prefix: Path) -> AsInstalled:
        try:
            noted, ended = json.loads((prefix / NOTE).read_bytes()), (prefix / NOTE).stat().st_mtime_ns
            require_format(noted["format"], _FORMAT, prefix / NOTE)
            pins = (pin.partition("==") for pin in noted["wheels"])
            return cls(
                prefix,
                ended - (ended % _SECOND == 0),  # some disks keep only whole seconds
                {(name, versions.normal(version)) for name, _, version in pins},
                frozenset(noted["built"]),
                dict(noted["contents"]) if "contents" in noted else None,
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return cls(prefix)

    def lacked(self, package: Package) -> bool:
        """Whether someone has installed the package since."""
        if any(file.size == -1 for file in package.files):  # its RECORD is lost, which is damage
            return False
        if self.contents is not None:
            return self.contents.get(_key(package)) != _contents(package)
        record = self.prefix / package.record
        if package.kind == "conda":
            return 0 < self.ended < record.stat().st_mtime_ns
        if (record / "INSTALLER").exists() and (record / "INSTALLER").read_bytes().strip() != b"uv":
            return True
        pin = package.name, versions.normal(package.version)
        return self.pins is not None and pin not in self.pins and package.name not in self.built

    def had_another_build(self, package: Package) -> bool:
        """Whether pip has put it in place of a locked wheel of the same version, as it does with a fork."""
        # What is built here may come out differently in a repair, and a layer's note lacks the site's packages.
        if self.contents is None or package.name in self.built or package.record.startswith(f"{LAYER_BASE}/"):
            return False
        pin = package.name, versions.normal(package.version)
        return package.kind == "wheel" and pin in (self.pins or ()) and self.lacked(package)


def are_one_build(first: Package, second: Package) -> bool:
    return _key(first) == _key(second) and _contents(first) == _contents(second)


def _key(package: Package) -> str:
    return f"{package.kind} {package.name}"


def _contents(package: Package) -> str:
    """A digest that is the same whichever tool installed that build: so without scripts, bytecode and records."""
    own = (
        f"{file.path} {file.sha256}"
        for file in (package.files if package.kind == "wheel" else ())
        if "/site-packages/" in file.path and ".dist-info/" not in file.path and not file.path.endswith(".pyc")
    )
    lines = [package.version, package.archive_sha256, *sorted(own)]
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()[:16]
