"""A target on one platform. It is apart from lock.py so that `run` can find its environment without the parsers."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from accelenv.knowledge.platforms import Platform
from accelenv.model.targets import Target


class Variant(NamedTuple):
    """A target on one of its platforms, and where its files are."""

    target: Target
    platform: Platform

    def __str__(self) -> str:
        return f"{self.target.name} ({self.platform.name})"

    @property
    def folder(self) -> Path:
        return self.target.folder / self.platform.name

    @property
    def spec_path(self) -> Path:
        return self.folder / "environment.yml"

    @property
    def conda_lock_path(self) -> Path:
        return self.folder / "conda.lock"

    @property
    def wheel_lock_path(self) -> Path:
        return self.folder / "requirements.lock"
