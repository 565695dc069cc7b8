"""conda.lock: JSON, with one package on each line so that a relock gives a readable diff."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from accelenv.base.errors import BadInput
from accelenv.base.formats import require_format
from accelenv.base.textfiles import read_json
from accelenv.project import locks_folder

FORMAT = 1
SHA256 = re.compile(r"[0-9a-f]{64}")
RESTORE = "Restore it from version control, or delete it and run `accelenv lock`."

# These become parts of paths and addresses.
_PLAIN_NAME = re.compile(r"\w[\w.+!-]*", re.ASCII)
_CHANNEL = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)


class CondaPackage(NamedTuple):
    name: str
    version: str
    build: str
    build_number: int
    channel: str
    subdir: str
    file: str
    sha256: str
    size: int
    disk_bytes: int
    disk_files: int
    provides: dict[str, str]  # Python distributions, with their versions
    noarch: str = ""
    license: str = ""
    depends: Sequence[str] = ()
    constrains: Sequence[str] = ()

    @property
    def stem(self) -> str:
        return f"{self.name}-{self.version}-{self.build}"


class CondaLock(NamedTuple):
    platform: str
    spec_digest: str
    packages: list[CondaPackage]

    @property
    def provided(self) -> dict[str, str]:
        return {name: version for package in self.packages for name, version in package.provides.items()}

    @property
    def python_version(self) -> str:
        return next(package.version for package in self.packages if package.name == "python")

    def python_and_its_needs(self) -> list[CondaPackage]:
        by_name = {package.name: package for package in self.packages}
        chosen: dict[str, CondaPackage] = {}
        waiting = ["python"]
        while waiting:
            name = waiting.pop()
            if name in by_name and name not in chosen:  # virtual packages, such as __glibc, are in no lock
                chosen[name] = by_name[name]
                waiting += [dependency.split()[0] for dependency in chosen[name].depends]
        return list(chosen.values())


def dumps(lock: CondaLock) -> str:
    head = {"format": FORMAT, "platform": lock.platform, "spec": lock.spec_digest}
    rows = [
        json.dumps({key: value for key, value in package._asdict().items() if value or value == 0})
        for package in sorted(lock.packages, key=lambda package: package.name)
    ]
    return json.dumps(head)[:-1] + ', "packages": [\n' + ",\n".join(rows) + "\n]}\n"


def load(path: Path) -> CondaLock:
    with locks_folder.reading(path):
        document = read_json(path, RESTORE)
        try:
            require_format(document.get("format"), FORMAT, path)
            lock = CondaLock(document["platform"], document["spec"], list(map(package_of, document["packages"])))
            if not any(package.name == "python" for package in lock.packages):
                raise ValueError("it has no python")
        except (AttributeError, KeyError, TypeError):
            raise BadInput(f"{path} is damaged: an entry is missing or has the wrong form.", RESTORE) from None
        except ValueError as error:
            raise BadInput(f"{path} is damaged: {error}.", RESTORE) from None
    return lock


def package_of(row: Any) -> CondaPackage:
    """Raises TypeError or ValueError."""
    package = CondaPackage(**{"provides": {}, **row})
    if not SHA256.fullmatch(package.sha256):
        raise ValueError(f"the sha256 of {package.name} is not 64 hexadecimal digits")
    names = package.name, package.version, package.build, package.subdir, package.file
    if not all(map(_PLAIN_NAME.fullmatch, names)) or not _CHANNEL.fullmatch(package.channel):
        raise ValueError(f"the entry for {package.name!r} has a name that no conda package has")
    numbers = package.build_number, package.size, package.disk_bytes, package.disk_files
    if not all(isinstance(number, int) for number in numbers) or not isinstance(package.provides, dict):
        raise TypeError
    if isinstance(package.depends, str) or isinstance(package.constrains, str):
        raise TypeError
    texts = package.noarch, package.license, *package.provides.values(), *package.depends, *package.constrains
    if set(map(type, texts)) != {str}:
        raise TypeError
    return package
