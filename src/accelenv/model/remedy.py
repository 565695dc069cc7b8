"""A change that may cure a failure. Words and commands are made from it last, for the user's own tool."""

from __future__ import annotations

from typing import Literal, NamedTuple

Kind = Literal[
    "add",  # a Python package, as a PEP 508 requirement
    "extra",  # one of the project's own extras, by name
    "constrain",  # another release of a package that is there, as in "jax<0.6"
    "date",  # the releases of that day, as 2023-05-30
    "python",  # a specifier, as "<3.12" or "==3.10.*"
    "conda",  # a conda package, for a library or a program
    "build",  # the project itself, or the package in that folder of it: "." or "models/ops"
    "variable",  # NAME=value
    "edit",  # what a person must change or do, as a sentence. It is never applied
]


class Change(NamedTuple):
    kind: Kind
    value: str


class Remedy(NamedTuple):
    """Its changes are made together."""

    changes: tuple[Change, ...]
    reason: str  # the evidence, short enough for a comment: "jax 0.6.0 removed jax.tree_map"


def remedy(kind: Kind, reason: str, *values: str) -> Remedy:
    """One whose changes are all of one kind."""
    return Remedy(tuple(Change(kind, each) for each in values), reason)
