"""Packages that were put into an environment by hand, as with `pip install`, and the `add` that would keep them."""

from __future__ import annotations

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from accelenv.base.secrets import without_credentials
from accelenv.environments.as_installed import AsInstalled
from accelenv.environments.inspection import packages, versions
from accelenv.environments.inspection.packages import Package
from accelenv.environments.store import Environment
from accelenv.model.lock import Lock


class AddedByHand(NamedTuple):
    name: str
    version: str
    locked_version: str | None  # of the package that it took the place of
    requirement: str
    is_conda: bool

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def find(lock: Lock, environment: Environment) -> list[AddedByHand]:
    if environment.receipt() is None:
        return []
    found = among(packages.installed(environment.prefix), lock, environment.prefix)
    return [describe(each, lock, environment.prefix) for each in found]


def among(installed: list[Package], lock: Lock, prefix: Path) -> list[Package]:
    """Those that the lock doesn't have, or has in another version or build."""
    began, others = AsInstalled.read(prefix), versions.unlocked(lock, installed)
    return others + [each for each in installed if each not in others and began.had_another_build(each)]


def describe(package: Package, lock: Lock | None, prefix: Path) -> AddedByHand:
    address = _address(package, prefix)
    requirement = f"{package.name}@{address}" if address else f"{package.name}=={package.version}"
    locked = versions.locked_version(lock, package) if lock else None
    return AddedByHand(package.name, package.version, locked, requirement, package.kind == "conda")


def add_command(found: Sequence[AddedByHand]) -> str:
    groups = {
        "accelenv add": [each.requirement for each in found if not each.is_conda],
        "accelenv add --conda": [each.requirement for each in found if each.is_conda],
    }
    return " && ".join(f"{command} {shlex.join(group)}" for command, group in groups.items() if group)


def how_to_keep(found: Sequence[AddedByHand], project: Path | None) -> str:
    where = "" if project else ", in a project that `accelenv init` has started,"
    return f"`{add_command(found)}`{where} puts {'them' if found[1:] else 'it'} in the lock."


def _address(package: Package, prefix: Path) -> str:
    """Where it came from, if not from an index, which may have something else under that name."""
    for file in package.files:
        if file.path.endswith(".dist-info/direct_url.json"):
            try:
                origin = json.loads((prefix / file.path).read_bytes())
                address = origin["url"]
                if repository := origin.get("vcs_info"):
                    address = f"{repository['vcs']}+{address}@{repository['commit_id']}"
                if origin.get("subdirectory"):
                    address += f"#subdirectory={origin['subdirectory']}"
                return without_credentials(address)
            except (OSError, ValueError, KeyError, TypeError):
                break
    return ""
