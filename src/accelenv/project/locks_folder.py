"""A project's accelenv-locks/. accelenv writes all of it, so one command mends any file there."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from accelenv.base.errors import BadInput
from accelenv.base.formats import NewerFormat

NAME = "accelenv-locks"


class Damaged(BadInput):
    def __init__(self, problem: str, path: Path) -> None:
        super().__init__(problem, repair_advice(path))


def holds(path: Path) -> bool:
    return NAME in path.parts[-5:]  # the deepest is _base/TARGET/PLATFORM/FILE


def repair_advice(path: Path) -> str:
    name = Path(NAME, str(path).rpartition(f"/{NAME}/")[2])
    return f"Run `accelenv lock --repair`. It writes {name} again, and keeps the locked versions where it can."


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever is wrong with the file, if it is in a project's locks, gets the same remedy."""
    try:
        yield
    except BadInput as error:
        is_forbidden = os.path.exists(path) and not os.access(path, os.R_OK)
        if isinstance(error, NewerFormat) or is_forbidden or not holds(path):
            raise
        raise Damaged(error.problem, path) from None
