"""Names that one release of a library has and another lacks, from removed.toml."""

from __future__ import annotations

from typing import NamedTuple

from accelenv.knowledge.tables import table


class Change(NamedTuple):
    package: str
    has: str
    lacks: str
    names: dict[str, str]
    newest_python: str = "4"


def changes() -> list[Change]:
    return [Change(**row) for row in table("removed")["change"]]
