"""What earlier runs made of the files that `run` reads every time. Parsing them would take a fifth of its time.

A reading counts only for the very text that it was made from, so it can't go stale. Only `run` switches this on.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any

from accelenv.base import secrets

FORMAT = 1  # raise it too if the same text comes to be read otherwise
_folder: Path | None = None
_unsaved: dict[Path, dict[str, Any]] = {}


def keep_in(folder: Path) -> None:
    global _folder
    _folder = folder


def recall(source: Path, text: str) -> Any:
    """The reading of this text, or None. A damaged entry counts as none, and the next `save` replaces it."""
    if _folder is not None:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            entry = json.loads(_entry(_folder, source).read_bytes())
            if entry["format"] == FORMAT and entry["check"] == _check(text, entry["reading"]):
                return entry["reading"]
    return None


def note(source: Path, text: str, reading: Any) -> None:
    if _folder is not None:
        with contextlib.suppress(TypeError):  # it has a date, which JSON can't hold
            copy = json.loads(json.dumps(reading))  # the caller may change its own
            _unsaved[_entry(_folder, source)] = {"format": FORMAT, "check": _check(text, copy), "reading": copy}


def save() -> None:
    """This is apart from `note` so that a command which is refused writes nothing."""
    while _unsaved:
        path, entry = _unsaved.popitem()
        content = json.dumps(entry)
        if secrets.hidden(content) == content:  # a password in a pyproject.toml must not be copied
            with contextlib.suppress(OSError):  # the home may be read-only or full
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.write_text(content, encoding="ascii")


def _entry(folder: Path, source: Path) -> Path:
    return folder / f"{hashlib.sha256(os.fsencode(source)).hexdigest()[:16]}.json"


def _check(text: str, reading: Any) -> str:
    return hashlib.sha256(f"{json.dumps(reading)}\0{text}".encode()).hexdigest()
