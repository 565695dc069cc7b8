"""The two kinds of locked package."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

SHA256 = re.compile(r"[0-9a-f]{64}")
GIT_COMMIT = re.compile(r"git\+(?:https?|ssh|file)://\S+@([0-9a-f]{40})(?:#subdirectory=\S+)?")
BUILDS = (
    "none",  # a local folder that is imported from where it is. Only its metadata is installed
    "python",  # nothing is compiled
    "compiler",
    "torch",  # a compiler and the locked torch
    "cuda",  # those, and nvcc if the target has an NVIDIA GPU
)
# These become parts of paths, addresses and requirements files.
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

    @classmethod
    def of(cls, row: Any) -> CondaPackage:
        """From a row of a lock file. Raises TypeError or ValueError."""
        package = cls(**{"provides": {}, "depends": [], "constrains": [], **row})
        _require_sha256(package)
        names = package.name, package.version, package.build, package.subdir, package.file
        if not all(map(_PLAIN_NAME.fullmatch, names)) or not _CHANNEL.fullmatch(package.channel):
            raise ValueError(f"the entry for {package.name!r} has a name that no conda package has")
        _require_type(int, package.build_number, package.size, package.disk_bytes, package.disk_files)
        _require_type(list, package.depends, package.constrains)
        _require_type(dict, package.provides)
        _require_type(str, package.noarch, package.license, *package.provides.values())
        _require_type(str, *package.depends, *package.constrains)
        return package

    @property
    def stem(self) -> str:
        return f"{self.name}-{self.version}-{self.build}"


class Wheel(NamedTuple):
    """A Python package that conda doesn't bring: a wheel, or the source to build one from."""

    name: str
    version: str
    sha256: str
    file: str = ""
    size: int = 0
    disk_bytes: int = 0
    disk_files: int = 0
    vendor: str = ""  # the name of a vendor's index; empty for the user's own
    unverified: bool = False
    git: str = ""  # the address of a commit, whose id then stands as `sha256`
    url: str = ""  # the address of a wheel or an archive that is on no index
    path: str = ""  # a local folder, wheel or archive, relative to the project's root
    # Empty for a wheel. Otherwise what building it takes: one of BUILDS.
    build: str = ""
    tracked: tuple[str, ...] = ()  # the files of a local folder that git keeps though a pattern ignores them

    @classmethod
    def of(cls, row: Any) -> Wheel:
        """From a row of a lock file. Raises TypeError or ValueError."""
        wheel = cls(**row)._replace(tracked=tuple(map(str, row.get("tracked", ()))))
        _require_type(int, wheel.size, wheel.disk_bytes, wheel.disk_files)
        _require_type(str, wheel.vendor, wheel.git, wheel.url, wheel.path)
        if not wheel.git:
            _require_sha256(wheel)
        if not all(map(_PLAIN_NAME.fullmatch, (wheel.name, wheel.version, wheel.sha256, wheel.file or wheel.name))):
            raise ValueError(f"the entry for {wheel.name!r} has a name that no Python package has")
        if wheel.build not in ("", *BUILDS):
            raise ValueError(f"{wheel.name} has an unknown `build`")
        return wheel

    @property
    def is_plain(self) -> bool:
        """Whether it is a wheel on an index, which needs nothing but installing."""
        return self.is_from_index and not self.build

    @property
    def is_from_index(self) -> bool:
        return not (self.git or self.url or self.path)

    @property
    def requirement(self) -> str:
        path = re.sub("[%#?]", lambda found: f"%{ord(found[0]):X}", self.path)
        address = self.git or self.url or (path and f"file:{path}")
        return f"{self.name} @ {address.replace(' ', '%20')}" if address else self.pin

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}"


def conda_name(spec: str) -> str:
    """Not made canonical: conda has both typing_extensions and typing-extensions."""
    return re.split(r"[^\w.-]", spec.strip().lower(), maxsplit=1)[0]


def needed_by(
    specs: Sequence[str], packages: Sequence[CondaPackage], cut_off: Sequence[str] = ()
) -> list[CondaPackage]:
    """The packages that the specs name, and all that those depend on. Each comes after its dependencies."""
    waiting = {package.name: package for package in packages if package.name not in cut_off}
    found = []

    def visit(spec: str) -> None:
        if package := waiting.pop(conda_name(spec), None):  # which also ends a cycle
            for dependency in package.depends:
                visit(dependency)
            found.append(package)

    for spec in specs:
        visit(spec)
    return found


def _require_sha256(package: CondaPackage | Wheel) -> None:
    if not SHA256.fullmatch(package.sha256):
        raise ValueError(f"the sha256 of {package.name} is not 64 hexadecimal digits")


def _require_type(kind: type, *values: object) -> None:
    if not all(type(value) is kind for value in values):
        raise TypeError
