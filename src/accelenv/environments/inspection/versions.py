"""How the installed packages differ from a lock, and which GPU stacks they belong to."""

from __future__ import annotations

import re
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from accelenv.environments.inspection.packages import Package
from accelenv.knowledge.names import is_gpu_runtime
from accelenv.model.lock import Lock

_MAJOR_IN_NAME = re.compile(r"-cu(?:da)?(1\d)(?:-|$)")
# From CUDA 13 on, these wheels have no suffix, and their own version is the toolkit's.
_VERSIONED_AS_TOOLKIT = re.compile(r"nvidia-(cuda-\w+|cublas|nvjitlink|nvvm|nvtx)|cuda-(toolkit|bindings|version)")


@dataclass(frozen=True)
class Difference:
    name: str
    locked: str | None
    installed: str | None


def differences(lock: Lock, packages: list[Package]) -> list[Difference]:
    locked = {("conda", p.name): f"{p.version} {p.build} {p.sha256[:12]}" for p in lock.conda}
    locked |= {("wheel", wheel.name): normal(wheel.version) for wheel in lock.wheels}
    built = {wheel.name for wheel in lock.wheels if wheel.build}
    present: dict[tuple[str, str], str] = {}
    for package in packages:
        key = package.kind, package.name
        conda_form = f"{package.version} {package.build} {package.archive_sha256[:12]}"
        found = conda_form if package.kind == "conda" else normal(package.version)
        if key[0] == "wheel" and package.name in built:
            found = locked[key]  # a build may add its commit or its torch to the version
        present[key] = f"{present[key]} and {found}" if key in present else found
    return [
        Difference(key[1], locked.get(key), present.get(key))
        for key in sorted(locked | present)
        if locked.get(key) != present.get(key)
    ]


def unlocked(lock: Lock, packages: list[Package]) -> list[Package]:
    """Those that the lock doesn't have, or has in another version."""
    suspects = {each.name for each in differences(lock, packages) if each.installed}
    return [
        package
        for package in packages
        if package.name in suspects and any(each.installed for each in differences(lock, [package]))
    ]


def locked_version(lock: Lock, package: Package) -> str | None:
    """The version that the lock has under this package's name."""
    if package.kind == "wheel":
        return lock.distributions.get(package.name)
    return next((each.version for each in lock.conda if each.name == package.name), None)


def gpu_packages(packages: list[Package]) -> list[str]:
    return [each.name for each in packages if is_gpu_runtime(each.name) or re.search("cuda|rocm", each.build)]


def cuda_majors(packages: list[Package]) -> dict[str, list[str]]:
    majors: dict[str, list[str]] = {}
    for package in packages:
        if named := _MAJOR_IN_NAME.search(package.name):
            majors.setdefault(named[1], []).append(package.name)
        elif _VERSIONED_AS_TOOLKIT.fullmatch(package.name) and re.match(r"1\d\.", package.version):
            majors.setdefault(package.version[:2], []).append(package.name)
    return majors


def normal(version: str) -> str:
    try:
        return str(Version(version))
    except InvalidVersion:
        return version
