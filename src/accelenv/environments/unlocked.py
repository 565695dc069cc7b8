"""Packages that were put into an environment by hand, as with `pip install`, and the `add` that would keep them."""

from __future__ import annotations

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from accelenv.base import messages
from accelenv.base.secrets import without_credentials
from accelenv.base.textfiles import require_format, write_files
from accelenv.environments.inspection import packages, versions
from accelenv.environments.inspection.packages import Package
from accelenv.environments.store import Environment, complete_environments
from accelenv.model.lock import Lock
from accelenv.project.workspace import Workspace

_FORMAT = 1
_LOCKED = "accelenv-wheels.json"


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
    found = versions.unlocked(lock, packages.installed(environment.prefix))
    return [describe(each, lock, environment.prefix) for each in found]


def describe(package: Package, lock: Lock, prefix: Path) -> AddedByHand:
    address = _address(package, prefix)
    requirement = f"{package.name}@{address}" if address else f"{package.name}=={package.version}"
    locked = versions.locked_version(lock, package)
    return AddedByHand(package.name, package.version, locked, requirement, package.kind == "conda")


def add_command(found: Sequence[AddedByHand]) -> str:
    groups = {
        "accelenv add": [each.requirement for each in found if not each.is_conda],
        "accelenv add --conda": [each.requirement for each in found if each.is_conda],
    }
    return " && ".join(f"{command} {shlex.join(group)}" for command, group in groups.items() if group)


def warn_of_left_behind(lock: Lock, workspace: Workspace) -> None:
    """If the lock's environment isn't there yet, say what was added by hand to the one that it follows."""
    new, project = Environment.of(lock, workspace), workspace.owner
    if new.receipt():
        return
    earlier = [each for each in complete_environments(workspace.home, lock.target.name) if each.project() == project]
    if not earlier:
        return
    last = max(earlier, key=Environment.last_use)
    left = [describe(each, lock, last.prefix) for each in _added_since_install(last)]
    if left := [each for each in left if each.locked_version != each.version]:
        messages.warn(
            f"{lock.target.name}'s new environment won't have what was installed by hand in {last.name}: "
            f"{', '.join(map(str, left))}. {how_to_keep(left, project)}"
        )


def note_locked_packages(lock: Lock, environment: Environment) -> None:
    """Write down what the lock has, for the day when it has been replaced."""
    document = {
        "format": _FORMAT,
        "wheels": [each.pin for each in lock.wheels],
        "built": [each.name for each in lock.wheels if each.build],
    }
    write_files({environment.prefix / _LOCKED: json.dumps(document)})


def _added_since_install(environment: Environment) -> list[Package]:
    wheels = [each for each in packages.installed(environment.prefix) if each.kind == "wheel"]
    try:
        noted = json.loads((environment.prefix / _LOCKED).read_bytes())
        require_format(noted["format"], _FORMAT, environment.prefix / _LOCKED)
        pins = {
            (name, versions.normal(version)) for name, _, version in (pin.partition("==") for pin in noted["wheels"])
        }
        return [
            each
            for each in wheels
            if (each.name, versions.normal(each.version)) not in pins and each.name not in noted["built"]
        ]
    except (OSError, ValueError, KeyError, TypeError):
        # An earlier release installed it, and only ever with uv.
        installers = ((each, environment.prefix / each.record / "INSTALLER") for each in wheels)
        return [each for each, path in installers if path.exists() and path.read_bytes().strip() != b"uv"]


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
