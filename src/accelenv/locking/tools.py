"""All that the locker asks of the world outside. Tests put their own in its place."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from accelenv.base.lease import Lease
from accelenv.locking.addressed import AddressedPackages
from accelenv.locking.releases import Releases
from accelenv.network.sources import Sources
from accelenv.tools.conda import Conda
from accelenv.tools.uv import Uv
from accelenv.tools.uv_resolving import UvResolver


@dataclass
class Tools:
    conda: Conda
    uv: UvResolver
    releases: Releases
    addressed: AddressedPackages
    conda_answers: dict[str, Any] = field(default_factory=dict)  # many attempts ask conda the same
    wheel_names: dict[str, str] = field(default_factory=dict)  # for conda's names of what was taken as a wheel

    @classmethod
    def of(cls, lease: Lease, sources: Sources, commits: Mapping[str, str], refresh: bool) -> Tools:
        """With `refresh`, the index is asked again for the listings that are cached."""
        uv = Uv(lease, sources)
        return cls(Conda(lease, sources), UvResolver(uv, refresh), Releases(uv), AddressedPackages(uv, commits))
