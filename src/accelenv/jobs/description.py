"""record.json: what is known about a job when it is submitted."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_json, require_format, write_files

FORMAT = 1
FILE = "record.json"
_REMEDY = "Remove the job's folder if you no longer need it."
_JSON_TYPES: dict[str, Any] = {"str": str, "int": int, "list": list, "dict": dict, "None": type(None)}


@dataclass(frozen=True)
class Code:
    root: str  # the top folder of the job's code
    commit: str | None = None  # in full. None outside git, and before the first commit
    uncommitted: list[str] = field(default_factory=list)  # changed, deleted and untracked files, within `root`
    diff: str | None = None  # the name of a file beside the record
    snapshot: str | None = None  # a folder in the home


@dataclass(frozen=True)
class Packages:
    target: str
    lock: str | None = None  # the digest. None for an image that was given by name
    platform: str | None = None
    prefix: str | None = None  # of a native environment
    saved_lock: str | None = None  # a folder in the home, with the lock's files
    unlocked: list[str] = field(default_factory=list)  # what was installed by hand, as "name version"
    image: str | None = None  # a .sif file, or NAME@sha256:...
    image_digest: str | None = None


@dataclass(frozen=True)
class Resources:
    nodes: int
    gpus: int  # this and the next three are for each node
    cpus: int | None
    mebibytes: int | None
    processes: int
    seconds: int | None


@dataclass(frozen=True)
class Launching:
    """How the processes were started, which was chosen by reading the code."""

    kind: str
    frameworks: list[str]
    backend: str | None


@dataclass(frozen=True)
class Description:
    name: str
    submitted: str  # ISO 8601, in UTC
    scheduler: str
    project: str | None  # its top folder
    folder: str  # where the command runs
    command: list[str]
    code: Code
    environment: Packages
    resources: Resources
    settings: dict[str, Any]  # the profile, variables and flags together, under the keys of profiles.toml
    launch: Launching | None = None
    rerun_of: str | None = None  # the name of that job's record

    def write(self, job_folder: Path) -> None:
        # JSON's escapes carry the bytes of a name that isn't UTF-8.
        write_files({job_folder / FILE: json.dumps({"format": FORMAT, **asdict(self)}, indent=2) + "\n"})


def read(job_folder: Path) -> Description | None:
    """Return None for a job of a release that wrote no such file. Raise BadInput, naming it, if it is damaged."""
    path = job_folder / FILE
    if not path.exists():
        return None
    document = read_json(path, _REMEDY)
    require_format(document.get("format") if isinstance(document, dict) else None, FORMAT, path)
    described: Description = _checked(Description, document, path)
    return described


def _checked(kind: Any, document: Any, path: Path) -> Any:
    parts = {each.__name__: each for each in (Code, Packages, Resources, Launching)}
    values = {}
    for each in fields(kind):
        value = document.get(each.name) if isinstance(document, dict) else None
        part, _, optional = str(each.type).partition(" | ")
        if part in parts:
            value = None if optional and value is None else _checked(parts[part], value, path)
        elif not _has_type(value, str(each.type)):
            raise BadInput(f"{path} is damaged: `{each.name}` is missing or has the wrong type.", _REMEDY)
        values[each.name] = value
    return kind(**values)


def _has_type(value: Any, annotation: str) -> bool:
    allowed = [_JSON_TYPES[name.partition("[")[0]] for name in annotation.split(" | ")]
    return type(value) in allowed and (type(value) is not list or all(type(each) is str for each in value))
