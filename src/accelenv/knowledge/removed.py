"""Names that one release of a library has and another lacks, from removed.toml."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

from accelenv.base.textfiles import read_toml


class Change(NamedTuple):
    package: str
    has: str
    lacks: str
    names: dict[str, str]
    newest_python: str = "4"


@functools.cache
def changes() -> list[Change]:
    return [Change(**row) for row in read_toml(Path(__file__).with_suffix(".toml"))["change"]]
