"""Finding the project around the working folder. `run` waits for this, so it imports little."""

from __future__ import annotations

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from accelenv.base.errors import BadInput, CheckFailed
from accelenv.base.formats import require_format
from accelenv.base.limits import MOST_VALUES
from accelenv.base.textfiles import read_text, read_toml
from accelenv.project import locks_folder

VARIABLE = "ACCELENV_PROJECT"
NONE = "none"  # as its value: no project, wherever the command stands
# In format 1 a target's frameworks are fixed, and the project's packages go on top. Format 2 fits them to the project.
FORMAT = 2
LOCKS = locks_folder.NAME
BASE = "_base"  # within the locks: the targets as they were when the project took them
STAMP = "project.toml"


class Project(NamedTuple):
    root: Path
    table: dict[str, Any]  # [tool.accelenv], not yet checked
    mended_locks: Path | None = None  # during a relock, a copy that stands in for damaged locks

    @property
    def pyproject(self) -> Path:
        return self.root / "pyproject.toml"

    @property
    def is_fitted(self) -> bool:
        return bool(self.table.get("format", 1) != 1)

    @property
    def locks(self) -> Path:
        return self.mended_locks or self.root / LOCKS

    @property
    def name(self) -> str:
        """The project's name, reduced to what an image's tag and a kernel's name may hold."""
        table = read_toml(self.pyproject).get("project") if self.pyproject.exists() else None
        named = self.table.get("name") or (isinstance(table, dict) and table.get("name")) or self.root.name
        return re.sub(r"[^a-z0-9]+", "-", str(named).lower())[:60].strip("-") or "project"

    @property
    def digest(self) -> str:
        """A hash of the settings that decide the locks."""
        table = _without_apt(self.table)
        deciding = {key: value for key, value in table.items() if value and key not in ("name", "paths", "format")}
        if self.is_fitted:
            deciding["format"] = self.table["format"]
        return hashlib.sha256(json.dumps(deciding, sort_keys=True, default=str).encode()).hexdigest()[:16]

    @property
    def import_paths(self) -> list[str]:
        """The folders of the project's own code, relative to its root.

        They go on PYTHONPATH and aren't installed, so that an edit needs no install.
        """
        paths = self.table.get("paths", ["src" if (self.root / "src").is_dir() else "."])
        if not isinstance(paths, list) or not all(isinstance(each, str) for each in paths):
            raise BadInput(f"`paths` in {self.pyproject} is not a list of folders.", 'Write it as `paths = ["src"]`.')
        return paths

    def stamp(self) -> dict[str, Any]:
        """What the locks were made from. Empty if there are none."""
        path = self.locks / STAMP
        if not path.exists():
            return {}
        with locks_folder.reading(path):
            stamp = read_toml(path)
            require_format(stamp.get("format"), FORMAT, path)
            _check_stamp(stamp, path)
        return stamp

    def require_current_locks(self) -> None:
        require_format(self.table.get("format", 1), FORMAT, self.pyproject)
        if not (stamp := self.stamp()):
            raise CheckFailed(f"{self.locks / STAMP} is missing.", locks_folder.repair_advice(self.locks / STAMP))
        if stamp["settings"] != self.digest:
            raise CheckFailed(f"The locks don't answer to [tool.accelenv] in {self.pyproject}.", "Run `accelenv lock`.")

    def has_touched_files(self) -> bool:
        """Whether a dependency file differs at all from the one that was locked. It may still ask for the same."""
        stamp = self.stamp() if self.is_fitted else {}
        return any(self.file_digest(name) != digest for name, digest in stamp.get("files", {}).items())

    def file_digest(self, name: str) -> str:
        path = self.root / name
        if not path.exists():
            return "absent"
        if path == self.pyproject:  # without our own table, which is written after the locks
            document = read_toml(path)
            tools = {key: value for key, value in document.pop("tool", {}).items() if key != "accelenv"}
            return hashlib.sha256(json.dumps([document, tools], default=str).encode()).hexdigest()[:16]
        if path.is_dir() or path.suffix in (".whl", ".gz", ".zip"):
            from accelenv.repository import local_sources

            return local_sources.digest(path)[:16]
        return hashlib.sha256(read_text(path).encode(errors="replace")).hexdigest()[:16]


def _check_stamp(stamp: dict[str, Any], path: Path) -> None:
    required = ("settings", "steering", "wishes", "local", "files", "commits") if stamp["format"] > 1 else ("settings",)
    for key in (*required, *(key for key in ("local", "files", "commits") if key in stamp)):
        value, kind = stamp.get(key), {"local": list, "files": dict, "commits": dict}.get(key, str)
        members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if type(value) is not kind or not all(isinstance(each, str) for each in members):
            raise BadInput(f"{path} is damaged: `{key}` is missing or has the wrong type.")


def _without_apt(table: dict[str, Any]) -> dict[str, Any]:
    """The settings as they were before any apt package was added, to the project or to one of its targets."""
    kept = {}
    for key, value in table.items():
        if isinstance(value, dict) and value:
            if rest := _without_apt(value):
                kept[key] = rest
        elif key != "apt":
            kept[key] = value
    return kept


def find(named: str | None, folder: Path | None) -> Project | None:
    """The project that ACCELENV_PROJECT names, or else the nearest one at or above the folder."""
    if named == NONE:
        return None
    if named:
        if project := at(Path(named).expanduser().absolute()):
            return project
        raise BadInput(f"{VARIABLE} names {named}, which is no project.", "Correct or unset it.")
    if folder is None:
        return None
    return next(filter(None, map(at, (folder, *folder.parents))), None)


def at(root: Path) -> Project | None:
    path = root / "pyproject.toml"
    # The text first, so that a broken file of some other tool stops nothing.
    if not (os.path.isfile(path) and os.access(path, os.R_OK)) or "accelenv" not in read_text(path):
        return None
    tools = read_toml(path, MOST_VALUES).get("tool")
    table = tools.get("accelenv") if isinstance(tools, dict) else None
    return Project(root, table) if isinstance(table, dict) else None
