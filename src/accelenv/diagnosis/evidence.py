"""What is known besides a log. All of it is optional, so that a log from elsewhere can be explained."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from accelenv.project.projects import Project

if TYPE_CHECKING:
    from accelenv.locking.lookup import Lookup


class Evidence(NamedTuple):
    root: Path | None = None  # the checkout
    versions: Mapping[str, str] = {}  # the environment's distributions, and "python"
    lookup: Lookup | None = None  # None when offline
    project: Project | None = None
    environ: Mapping[str, str] = {}
    requires: Mapping[str, Sequence[str]] = {}  # for each distribution, those that it needs
    patience: float | None = None  # the most seconds to wait for the index
    needs_cuda: Sequence[str] = ()  # the packages that the lock leaves out, as its target can't build them
