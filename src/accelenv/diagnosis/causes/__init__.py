"""The catalogue of causes, which `doctor`, `explain` and docs/reference/troubleshooting.md share.

Each TOML file here is a topic, and each table in it a cause. Its `signs` give a weight, up to 100, to what a log may
say. A sign is one or more terms joined by ` & `: the first is shown as evidence, and the others may be anywhere in the
log, or must be nowhere if they begin with `!`. A term is a phrase (see explain/phrases.py), or `@name` for any phrase
of that list in contexts.toml. `root_of` names the causes that this one brings about, and that rank below it.

A cause's `cases` are messages whose remedies are known. Each has a list of `signs`, perhaps a `weight`, a `why`, and
`remedies`, the likeliest first. A remedy is one or more changes, joined by `; `: a kind (see model/remedy.py), a space
and its value. An `edit` comes last, and takes the rest of the text. `upgrade` is a `constrain` with no bound yet.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from accelenv.base.textfiles import read_toml
from accelenv.model.remedy import Change, Remedy

TOPICS = {
    "machine": "GPUs and drivers",
    "containers": "Containers and clusters",
    "packages": "Packages and libraries",
    "addons": "Compiled add-ons",
    "builds": "Installing and building",
    "installs": "Installs that fail",
    "imports": "Missing modules",
    "drift": "Versions that have drifted",
    "behaviour": "Releases that behave differently",
    "system": "System libraries",
    "backends": "Apple, Intel, AMD and Julia",
    "programs": "Programs",
    "launching": "Starting a program",
    "inputs": "Bad input",
    "noise": "Harmless messages",
}
_FOLDER = Path(__file__).parent
_WEIGHT_OF_A_CASE = 87


class Case(NamedTuple):
    why: str
    remedies: Sequence[Remedy]


class Cause(NamedTuple):
    id: str
    topic: str
    title: str
    meaning: str
    fix: str = ""
    signs: Mapping[str, int] = {}
    root_of: Sequence[str] = ()
    cases: Mapping[str, Case] = {}  # by sign
    remedies: Sequence[Remedy] = ()  # what `fix` says, as values, where a lock can do it
    blame: str = ""  # where it isn't that of its topic
    is_note: bool = False  # too uncertain to be reported as a cause

    @property
    def is_harmless(self) -> bool:
        return self.topic == "noise"


@functools.cache
def catalogue() -> dict[str, Cause]:
    return {
        name: _cause(name, topic, row) for topic in TOPICS for name, row in read_toml(_FOLDER / f"{topic}.toml").items()
    }


def _cause(name: str, topic: str, row: dict[str, Any]) -> Cause:
    signs, cases = dict(row.get("signs", {})), dict[str, Case]()
    for case in row.get("cases", ()):
        reason = case["why"].partition(". ")[0].removesuffix(".")
        remedies = [Remedy(_changes(each), reason) for each in case["remedies"]]
        signs |= dict.fromkeys(case["signs"], case.get("weight", _WEIGHT_OF_A_CASE))
        cases |= dict.fromkeys(case["signs"], Case(case["why"], remedies))
    general = [Remedy(_changes(each), row["title"]) for each in row.get("remedies", ())]
    return Cause(name, topic, **row)._replace(signs=signs, cases=cases, remedies=general)


def _changes(text: str) -> tuple[Change, ...]:
    kind, _, rest = text.partition(" ")
    value, _, others = (rest, "", "") if kind == "edit" else rest.partition("; ")
    return Change("constrain" if kind == "upgrade" else kind, value), *(_changes(others) if others else ())  # type: ignore[arg-type]


def contexts() -> dict[str, list[str]]:
    return read_toml(_FOLDER / "contexts.toml")
