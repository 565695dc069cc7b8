"""The outcome of a run of the suite, and the evidence that it amounts to."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from accelenv.base.errors import CheckFailed
from accelenv.base.messages import quote
from accelenv.model.lock import Lock
from accelenv.model.targets import Target

_SEES_THE_DEVICE = "test_placement.py::test_framework_sees_the_device"
_IMPORTS_A_DEPENDENCY = "test_integrity.py::test_direct_dependency_imports"


@dataclass(frozen=True)
class Check:
    id: str
    outcome: str  # passed, failed or skipped
    message: str = ""
    seconds: float = 0
    uses_device: bool = False
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Unlocked:
    """What stands in for the lock when the environment is someone else's."""

    target: Target  # named as the user named the environment or the image
    platform: str
    versions: dict[str, str]
    python: str
    why_this_device: str
    image: str | None = None
    unchecked: Sequence[str] = ()


@dataclass(frozen=True)
class Result:
    lock: Lock | Unlocked
    checks: list[Check]
    complete: bool  # False when pytest's arguments left checks out
    seconds: float
    simulated: Target | None = None  # whose device was simulated, on the lock's packages

    @property
    def target(self) -> Target:
        return self.simulated or self.own_target

    @property
    def own_target(self) -> Target:
        """The one whose packages ran."""
        return self.lock.target

    def count(self, outcome: str) -> int:
        return sum(check.outcome == outcome for check in self.checks)

    @property
    def ok(self) -> bool:
        return self.count("passed") > 0 and self.count("failed") == 0

    @property
    def evidence(self) -> str:
        """`hardware`, `simulated` or `static`. It depends on what ran, never on what was asked for."""
        if self.target.device == "cpu":
            ran = any(check.uses_device and check.outcome != "skipped" for check in self.checks)
        else:
            # Other checks of a GPU target also pass on the CPU: `--device cpu`, or the choice of backend.
            sightings = [check for check in self.checks if check.id.startswith(_SEES_THE_DEVICE)]
            ran = any(check.notes.get("device") == self.target.device for check in sightings)
        return "static" if not ran else "simulated" if self.simulated else "hardware"

    @property
    def summary(self) -> str:
        counts = f"{self.count('passed')} passed, {self.count('failed')} failed, {self.count('skipped')} skipped"
        part = "" if self.complete else ", from a part of the suite"
        own = self.own_target
        caveat = "" if self.target == own else f", on the packages of {own.name}, not those of {self.target.name}"
        return f"evidence: {self.evidence}{caveat}{part}\n{self.target.name}: {counts}"

    @property
    def notes(self) -> list[str]:
        """What a check tolerated, and the user should know."""
        unchecked = self.lock.unchecked if isinstance(self.lock, Unlocked) else ()
        return [*(check.notes["note"] for check in self.checks if "note" in check.notes), *unchecked]

    @property
    def reasons_not_run(self) -> Counter[str]:
        return Counter(check.message for check in self.checks if check.outcome == "skipped")

    def require_success(self, *, can_repair: bool = True) -> None:
        name = self.own_target.name
        failed = [check for check in self.checks if check.outcome == "failed"]
        if failed and isinstance(self.lock, Unlocked):
            # Causes are sorted before effects. What follows the first line of a probe's failure is its traceback.
            cause = re.split(r"\n(?=Traceback|Fatal Python|assert )", failed[0].message)[0]
            raise CheckFailed(
                f"{name} failed {len(failed)} of its checks. The first says:\n{quote(cause, 6)}",
                "Each is explained above. `accelenv doctor --python PATH` suggests repairs.",
            )
        if failed:
            # A package that is intact and can't be imported needs another version, which no repair brings.
            damaged = any(not check.uses_device and not check.id.startswith(_IMPORTS_A_DEPENDENCY) for check in failed)
            raise CheckFailed(
                f"The {name} environment failed {self.count('failed')} of its checks.",
                f"`accelenv install {name} --repair` restores it to its lock."
                if damaged and can_repair
                else "Each is explained above.",
            )
        if not self.ok:
            raise CheckFailed("No check ran, and that is no pass.", "Select more with the arguments after `--`.")
