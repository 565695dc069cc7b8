"""The record by which a layer says which packages of its base are also its own."""

from __future__ import annotations

from pathlib import Path

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_json, require_format

FORMAT = 1
RECORD = "accelenv-layer.json"


def key(kind: str, name: str) -> str:
    return f"{kind} {name}"


def shown(prefix: Path) -> set[str]:
    remedy = f"Run `accelenv envs remove {prefix.name}`, and the next command makes the layer again."
    match read_json(prefix / RECORD, remedy):
        case {"format": number, "shown": list(names)}:
            require_format(number, FORMAT, prefix / RECORD)
            return set(map(str, names))
    raise BadInput(f"{prefix / RECORD} is damaged.", remedy)


def own_wheels(prefix: Path) -> dict[str, str]:
    """The SHA-256 of each wheel that the layer holds itself."""
    return dict(read_json(prefix / RECORD).get("wheels", {}))
