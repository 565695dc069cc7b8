"""The user's index, as a diagnosis asks it. It takes long to import."""

from __future__ import annotations

from accelenv.locking.lookup import Lookup
from accelenv.locking.releases import ReleaseFile


class Index(Lookup):
    def files_of(self, distribution: str) -> list[ReleaseFile]:
        return self._releases.files_of(distribution)

    def newest(self, distribution: str) -> str | None:
        """Of those with a wheel. It needs no dates, which many mirrors don't give."""
        wheels = (each for each in self.files_of(distribution) if each.name.endswith(".whl") and not each.is_yanked)
        version = max((each.version for each in wheels if not each.version.is_prerelease), default=None)
        return version.public if version else None
