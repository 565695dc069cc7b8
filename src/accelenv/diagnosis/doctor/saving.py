"""Saving the doctor's facts as JSON, without names or secrets, and loading them again."""

from __future__ import annotations

import contextlib
import getpass
import json
import os
import re
import socket
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from accelenv import __version__
from accelenv.base.errors import BadInput
from accelenv.base.secrets import for_strangers, hidden_in, secret_values
from accelenv.base.textfiles import read_json, require_format, write_files
from accelenv.diagnosis.doctor.facts import Facts

FORMAT = 1
_MAKE_AGAIN = "Make it with `accelenv doctor --save FILE`."

_HOME = re.compile(r"(/home|/Users|/users)/[^/:\s]+")
_UUID = re.compile(r"\b(GPU|MIG)-[0-9a-f][0-9a-f-]*")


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


def without_secrets(facts: Facts) -> Facts:
    """For the user's own screen, from which a diagnosis is often pasted elsewhere."""
    cleaned: Facts = typed(Facts, hidden_in(plain(facts)))
    return cleaned


def anonymous(facts: Facts, environ: Mapping[str, str]) -> Facts:
    """Remove user names, host names, GPU ids and secrets, so that the facts can be shared."""
    names = {socket.gethostname(): "HOST", socket.gethostname().partition(".")[0]: "HOST"}
    with contextlib.suppress(KeyError, OSError):  # a container's user can have no name
        names[getpass.getuser()] = "USER"
    names |= {environ[name]: "USER" for name in ("USER", "LOGNAME", "SUDO_USER") if environ.get(name)}
    secrets = secret_values(environ, shortest=8)  # a shorter one could be a word such as cuda
    home = os.path.expanduser("~").rstrip("/")
    uuids = [gpu.uuid for gpu in facts.gpus.nvidia.gpus] if facts.gpus.nvidia else []

    def renumbered(match: re.Match[str]) -> str:
        """Replace a UUID by the GPU's number, so that CUDA_VISIBLE_DEVICES still names the same GPU."""
        for number, uuid in enumerate(uuids):
            if uuid.startswith(match[0]):
                return f"{match[1]}-{number}-"
        return f"{match[1]}-other"

    def clean(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, "SECRET")
        text = _UUID.sub(renumbered, for_strangers(text))
        # Replace names only in paths and logs. Otherwise a host called "cuda" would corrupt other facts.
        if "/" in text or "\n" in text:
            if home:
                text = re.sub(rf"(?<![\w/.]){re.escape(home)}(?![^/:\s])", "/home/USER", text)
            text = _HOME.sub(r"\1/USER", text)
            for name in filter(None, sorted(names, key=len, reverse=True)):
                text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", names[name], text)
        return text

    cleaned: Facts = typed(Facts, plain(facts, clean))
    return cleaned
