"""The settings with which a project steers its versions. They apply to every target."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import NamedTuple

from accelenv.knowledge.names import package_name
from accelenv.model.requirement import Fault


class Options(NamedTuple):
    files: Sequence[str] = ()
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()
    skip: Sequence[str] = ()
    channels: Sequence[str] = ()
    python: str = ""  # this and the next as specifiers, such as "==3.10.*"
    torch: str = ""
    frameworks: Sequence[str] | None = None
    latest: bool = False
    as_of: datetime.date | None = None

    @property
    def wants_all_frameworks(self) -> bool:
        return "all" in (self.frameworks or ())

    def unskipped(self, faults: Sequence[Fault]) -> list[Fault]:
        return [fault for fault in faults if not {package_name(fault.name), fault.text} & set(self.skip)]
