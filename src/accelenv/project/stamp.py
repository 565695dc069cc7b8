"""project.toml, which records what a fitted project's locks were made from."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

from accelenv.base import messages
from accelenv.base.errors import CheckFailed
from accelenv.locking import requirements as wishes
from accelenv.locking.addressed import AddressedPackage
from accelenv.model.requirement import Declared
from accelenv.project import settings as project_settings
from accelenv.project.projects import FORMAT, Project

_OF_A_PACKAGE = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")


def make(project: Project, declared: Declared, addressed: Mapping[str, AddressedPackage]) -> dict[str, Any]:
    local = []
    for wheel in (each.wheel for each in addressed.values() if each.wheel.path):
        # Of a package that is imported from where it is, only the metadata matters to the lock.
        local += [f"{wheel.path}/{name}" for name in _OF_A_PACKAGE] if wheel.build == "none" else [wheel.path]
    files = [*(os.path.relpath(path, project.root) for path in declared.files), *local]
    return {
        "format": FORMAT,
        "settings": project.digest,
        "steering": steering_digest(project),
        "wishes": _digest(declared),
        "local": local,
        "files": {name: project.file_digest(name) for name in sorted(set(files))},
        "commits": {text: each.wheel.sha256 for text, each in addressed.items() if each.wheel.git},
    }


def steering_digest(project: Project) -> str:
    """Of the settings after whose change the earlier versions are no longer worth keeping."""
    chosen = [str(project.table.get(key, "")) for key in ("latest", "as-of", "python", "torch")]
    return hashlib.sha256(json.dumps(chosen).encode()).hexdigest()[:16]


def changed_files(project: Project, declared: Declared) -> list[str]:
    """The files whose edits matter. A new comment or another tool's settings don't."""
    stamp = project.stamp()
    touched = [name for name, digest in stamp.get("files", {}).items() if project.file_digest(name) != digest]
    if stamp.get("wishes") != _digest(declared):
        return touched or ["The project's files"]
    return [name for name in touched if name in stamp.get("local", ())]


def require_same_wishes(project: Project, environ: Mapping[str, str]) -> None:
    if changed := changed_files(project, wishes.read(project, project_settings.steering(project), environ)):
        raise CheckFailed(f"{messages.some_of(changed)} changed after the project was locked.", "Run `accelenv lock`.")


def _digest(declared: Declared) -> str:
    lines = [str(entry._replace(place="")) for entry in declared.entries] + [fault.text for fault in declared.faults]
    return hashlib.sha256(json.dumps([sorted(lines), declared.preferred_python]).encode()).hexdigest()[:16]
