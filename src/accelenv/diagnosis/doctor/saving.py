"""Saving the doctor's facts as JSON, and loading them again."""

from __future__ import annotations

import json
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from accelenv import __version__
from accelenv.base.errors import BadInput
from accelenv.base.formats import require_format
from accelenv.base.textfiles import read_json, write_files
from accelenv.diagnosis.doctor.facts import Facts

FORMAT = 1
_MAKE_AGAIN = "Make it with `accelenv doctor --save FILE`."


def plain(value: Any, clean: Callable[[str], str] = str) -> Any:
    """Turn named tuples, at any depth, into the dicts and lists that JSON can hold. `clean` rewrites each text."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: plain(each, clean) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each, clean) for each in value]
    return clean(value) if isinstance(value, str) else value


def typed(kind: Any, value: Any, where: str = "facts") -> Any:
    """Rebuild a `kind` from JSON data, ignoring unknown keys. Raises a ValueError that names any bad field."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else typed(parts[0], value, where)
    if origin is Sequence and isinstance(value, list):
        return [typed(parts[0], each, where) for each in value]
    if origin is Mapping and isinstance(value, dict):
        return {key: typed(parts[1], each, f"{where}.{key}") for key, each in value.items()}
    if hasattr(kind, "_fields") and isinstance(value, dict):
        fields = typing.get_type_hints(kind)
        if absent := [name for name in fields if name not in value and name not in kind._field_defaults]:
            raise ValueError(f"{where}.{absent[0]} is missing")
        return kind(
            **{name: typed(each, value[name], f"{where}.{name}") for name, each in fields.items() if name in value}
        )
    if type(value) is kind:
        return value
    raise ValueError(f"{where} has the wrong type")


def save(facts: Facts, path: Path) -> None:
    try:
        write_files(
            {path: json.dumps({"format": FORMAT, "accelenv": __version__, "facts": plain(facts)}, indent=2) + "\n"}
        )
    except OSError as error:
        raise BadInput(f"Can't write {path}: {error.strerror}.", "Choose another file.") from None


def load(path: Path) -> Facts:
    document = read_json(path, f"{_MAKE_AGAIN} A log goes to `accelenv explain`.")
    if not isinstance(document, dict) or "facts" not in document:
        raise BadInput(f"{path} holds no saved facts.", _MAKE_AGAIN)
    require_format(document.get("format"), FORMAT, path)
    try:
        facts: Facts = typed(Facts, document["facts"])
    except ValueError as error:
        raise BadInput(f"{path} is damaged: {error}.", _MAKE_AGAIN) from None
    return facts
