"""The flags of `init` and `lock` that choose a project's files and versions. They are kept in its settings."""

from __future__ import annotations

import datetime
import os
from collections.abc import Sequence
from typing import NamedTuple

from accelenv.base.errors import BadInput
from accelenv.project import settings as project_settings
from accelenv.project.editing import Pyproject


class OptionFlags(NamedTuple):
    files: Sequence[str] = ()
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()
    skip: Sequence[str] = ()
    channels: Sequence[str] = ()
    python: str | None = None
    torch: str | None = None
    frameworks: str | None = None  # separated by commas
    latest: bool = False
    as_of: str | None = None

    def write_to(self, file: Pyproject) -> datetime.date | None:
        """Returns the project's date if it must be found again from there on, because the new versions may be later."""
        if not any(self):
            return None
        if self.latest and self.as_of:
            raise BadInput("--latest and --as-of exclude each other.", "Give one.")
        table = file.project.table
        if self.files:
            file.set("files", [os.path.relpath(name, file.root) for name in self.files])
        for key in ("extras", "groups", "skip", "channels"):
            if added := [name for each in getattr(self, key) for name in each.split(",")]:
                file.set(key, list(dict.fromkeys([*table.get(key, []), *added])))
        for key in ("python", "torch"):
            if getattr(self, key):
                file.set(key, getattr(self, key))
        if self.frameworks:
            file.set("frameworks", [name.strip().lower() for name in self.frameworks.split(",")])
        if self.latest or self.as_of:
            file.set("latest", self.latest or None)
            file.set("as-of", self.as_of)
        elif (self.python or self.torch) and (earliest := project_settings.options(file.project).as_of):
            file.set("as-of", None)
            return earliest
        return None
