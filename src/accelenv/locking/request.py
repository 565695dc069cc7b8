"""What the steps of fitting share."""

from __future__ import annotations

import datetime
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from accelenv.knowledge.names import canonical_name
from accelenv.knowledge.platforms import Platform
from accelenv.locking.addressed import AddressedPackages
from accelenv.locking.releases import Releases
from accelenv.model.definition import Spec
from accelenv.model.lock import Lock
from accelenv.model.requirement import Entry
from accelenv.project.conda_lock import CondaPackage
from accelenv.project.settings import Steering
from accelenv.tools.conda import Conda
from accelenv.tools.uv import Uv


@dataclass
class Solvers:
    conda: Conda
    uv: Uv
    releases: Releases
    addressed: AddressedPackages
    conda_answers: dict[str, Any] = field(default_factory=dict)  # many attempts ask conda the same
    wheel_names: dict[str, str] = field(default_factory=dict)  # for conda's names of what was taken as a wheel


class FitTask(NamedTuple):
    """One target on one platform, to be fitted."""

    base: Lock  # the target as accelenv ships it: its tested defaults
    base_spec: Spec
    entries: Sequence[Entry]
    steering: Steering
    channels: Sequence[str]
    preferred: Mapping[str, str]  # the versions to keep where they can be kept
    preferred_conda: Sequence[CondaPackage]
    preferred_pythons: Sequence[str]
    earlier: Lock | None
    deployed_entries: Sequence[Entry] | None = None  # those of `entries` that aren't for development, if any are


class Plan(NamedTuple):
    """The choices that one attempt takes as given."""

    platform: Platform
    python: str  # as "3.10"
    date: datetime.date | None = None
    whole_set: bool = False  # all the target's frameworks, for a project that names none
    conda_as_wheels: bool = False  # take the Python packages of a conda file as wheels
    conda_numpy_1: bool = False
    may_build_binaries: bool = False  # even those releases that have wheels for other Pythons


def words_of(text: str) -> set[str]:
    """Everything in a solver's message that could be a package's name."""
    return {canonical_name(word) for word in re.findall(r"[A-Za-z][\w.-]*\w", text)}


class NoFit(Exception):
    """An attempt failed. `names` are the packages that the reason is about."""

    def __init__(
        self, reason: str, names: Sequence[str] = (), *, wanted_wheels: bool = False, mentioned: Collection[str] = ()
    ) -> None:
        super().__init__(reason)
        self.reason, self.names = reason, set(names)
        self.mentioned = words_of(reason).union(mentioned)  # by the whole reason, which may have been shortened
        self.wanted_wheels = wanted_wheels  # whether building from source might get past it
