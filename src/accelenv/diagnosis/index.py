"""The user's index, as a diagnosis asks it. It takes long to import."""

from __future__ import annotations

from accelenv.locking.lookup import Lookup
from accelenv.locking.releases import ReleaseFile


class Index(Lookup):
    def files_of(self, distribution: str) -> list[ReleaseFile]:
        return self._releases.files_of(distribution)
