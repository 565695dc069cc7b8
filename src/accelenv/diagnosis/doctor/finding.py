"""One root cause, as the doctor reports it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from accelenv.hardware.accelerator import Obstacle
from accelenv.model.remedy import Remedy

Severity = Literal["error", "warning", "note"]


class Finding(NamedTuple):
    id: str  # in the catalogue of causes
    severity: Severity
    evidence: str
    fix: str = ""  # if empty, the catalogue's fix is shown
    without_root: str = ""
    keeps_on_cpu: Sequence[str] = ()  # the frameworks that fall back to the CPU because of it
    breaks: Sequence[str] = ()  # the frameworks that fail outright because of it
    remedies: Sequence[Remedy] = ()  # what `fix` says, as values, where a lock can do it

    @classmethod
    def of(cls, obstacle: Obstacle, severity: Severity) -> Finding:
        return cls(obstacle.id, severity, obstacle.problem, obstacle.remedy, obstacle.without_root)
