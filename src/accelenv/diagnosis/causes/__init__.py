"""The catalogue of causes, which `doctor`, `explain` and docs/reference/troubleshooting.md share.

Each TOML file here is a topic, and each table in it a cause. Its `signs` give a weight, up to 100, to what a log may
say. A sign is one or more terms joined by ` & `: the first is shown as evidence, and the others may be anywhere in the
log, or must be nowhere if they begin with `!`. A term is a phrase (see explain/phrases.py), or `@name` for any phrase
of that list in contexts.toml. `root_of` names the causes that this one brings about, and that rank below it.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from accelenv.base.textfiles import read_toml

TOPICS = {
    "machine": "GPUs and drivers",
    "containers": "Containers and clusters",
    "packages": "Packages and libraries",
    "addons": "Compiled add-ons",
    "builds": "Installing and building",
    "imports": "Missing modules",
    "drift": "Versions that have drifted",
    "system": "System libraries",
    "backends": "Apple, Intel, AMD and Julia",
    "programs": "Programs",
    "noise": "Harmless messages",
}
_FOLDER = Path(__file__).parent


class Cause(NamedTuple):
    id: str
    topic: str
    title: str
    meaning: str
    fix: str = ""
    signs: Mapping[str, int] = {}
    root_of: Sequence[str] = ()

    @property
    def is_harmless(self) -> bool:
        return self.topic == "noise"


@functools.cache
def catalogue() -> dict[str, Cause]:
    return {
        name: Cause(name, topic, **row)
        for topic in TOPICS
        for name, row in read_toml(_FOLDER / f"{topic}.toml").items()
    }


def contexts() -> dict[str, list[str]]:
    return read_toml(_FOLDER / "contexts.toml")
