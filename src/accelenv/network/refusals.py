"""Noticing that an index refuses the login.

When uv searches several indexes it takes a refusal for "no such package". It then blames the requirement, or takes
someone else's package of that name from the next index.
"""

from __future__ import annotations

from accelenv.base.addresses import Address
from accelenv.base.errors import SourceUnavailable
from accelenv.model.targets import Target
from accelenv.network import logins
from accelenv.network.indexes import Index
from accelenv.network.session import shown
from accelenv.network.sources import Sources


class Refusals:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._statuses: dict[str, int] = {}  # by address, because one lock runs uv many times
        self.warnings: list[str] = []

    def raise_if_refused(self, package: str, target: Target) -> None:
        """After uv has failed to find the package."""
        for sources in (self._sources.for_installing(), *([self._sources.of_vendor(target)] if target.vendor else [])):
            for index in sources.wheels.in_order():
                if status := self._refusal(sources, index, package):
                    raise SourceUnavailable(_problem(index, status), logins.WHERE)

    def note_success(self) -> None:
        """After uv has succeeded, perhaps without one of the indexes."""
        wheels = self._sources.wheels
        self.warnings = [
            f"{_problem(index, 401)} Packages are taken from the other indexes.\n{logins.WHERE}"
            for index in (wheels.in_order() if wheels.extras else ())
            if self._refusal(self._sources, index, "pip") == 401
        ]

    def _refusal(self, sources: Sources, index: Index, package: str) -> int | None:
        if not index.url.startswith("http") or Address.of(index.url).is_public:
            return None
        status = self._status(sources, index.page(package))
        # Some indexes answer 403 for what they don't have.
        return status if status == 401 or (status == 403 and self._status(sources, index.url) == 403) else None

    def _status(self, sources: Sources, url: str) -> int:
        if url not in self._statuses:
            self._statuses[url] = sources.session.status_of(url)
        return self._statuses[url]


def _problem(index: Index, status: int) -> str:
    return f"The index {shown(index.url)} answers {status}: its login is missing or wrong."
