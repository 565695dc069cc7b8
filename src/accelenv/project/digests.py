"""Digests of what a project's lock is made from. `run` waits for this, so it parses no dependency file."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from accelenv.base import secrets
from accelenv.base.textfiles import is_file, read_text, read_toml
from accelenv.repository import script

_NOT_DECIDING = ("name", "paths", "tasks", "infer", "variables")


def of_inputs(root: Path, table: Mapping[str, Any], files: Iterable[str]) -> str:
    return of_value([deciding(table), {name: of_file(root, name) for name in files}, _present(root)])


def _present(root: Path) -> list[bool]:
    """These are read without being named, so it is a change when one appears."""
    pyproject = root / "pyproject.toml"
    has_uv_table = is_file(pyproject) and "[tool.uv" in read_text(pyproject)
    return [has_uv_table, *((root / name).exists() for name in (".python-version", "uv.toml"))]


def deciding(table: Mapping[str, Any]) -> dict[str, Any]:
    """Those settings that decide the lock."""
    return {key: value for key, value in _without_apt(table).items() if value and key not in _NOT_DECIDING}


def of_lock_file(document: Mapping[str, Any]) -> str:
    """Its checksum. That is of what the file says, so line ends and layout don't count."""
    return of_value({key: value for key, value in document.items() if key != "checksum"})


def of_value(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def of_file(root: Path, name: str, expected: str = "", tracked: Sequence[str] = ()) -> str:
    path = root / name
    if not (is_file(path) or path.is_dir()):
        return "absent"
    if path == root / "pyproject.toml":  # without our own table, which changes together with the lock
        document = read_toml(path)
        tools = {key: value for key, value in document.pop("tool", {}).items() if key != "accelenv"}
        return _of_text(json.dumps([document, tools], default=str).encode(), expected)
    if path.is_dir() or path.suffix in (".whl", ".gz", ".zip"):
        from accelenv.tools import local_sources

        return local_sources.digest(path, root, expected, tracked)[:16]
    if path.name != "setup.py" and (metadata := script.metadata(path)) is not None:  # an edit of its code is no change
        return _of_text(metadata.strip().encode(), expected)
    return _of_text(path.read_bytes().replace(b"\r\n", b"\n"), expected)


def _of_text(text: bytes, expected: str) -> str:
    """A login is no part of it, since a pack's copy has none. Earlier releases, whose digest is `expected`, kept it."""
    if b"@" in text and not expected:
        text = secrets.without_credentials(text.decode("latin-1")).encode("latin-1")
    return hashlib.sha256(text).hexdigest()[:16]


def _without_apt(table: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as they were before any apt package was added, to the project or to one of its targets."""
    kept = {}
    for key, value in table.items():
        if isinstance(value, dict) and value:
            if rest := _without_apt(value):
                kept[key] = rest
        elif key != "apt":
            kept[key] = value
    return kept
