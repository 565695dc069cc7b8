"""Where packages come from on this machine, read from the settings of conda, pip and uv."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from accelenv.base import secrets
from accelenv.model.requirement import Dependencies
from accelenv.model.targets import Target
from accelenv.network import condarc, indexes, project_indexes
from accelenv.network.connection import Network, combine
from accelenv.network.logins import Logins, checked, with_named_login
from accelenv.network.session import Session


@dataclass(frozen=True)
class Sources:
    conda: condarc.CondaSettings
    conda_network: Network
    wheels: indexes.IndexSettings
    wheel_network: Network
    environ: Mapping[str, str]  # the variables that these settings came from; rattler and uv inherit them
    own_indexes: Mapping[str, str] = field(default_factory=dict)  # of the project's own targets, by target
    local_packages: Path = Path()  # the folder from which a lock's paths start
    # When a pack is the source: by name, the wheels that are on no index. It serves a vendor's wheels too.
    packed_wheels: Mapping[str, Path] | None = None

    @classmethod
    def from_settings(cls, environ: Mapping[str, str], local_packages: Path = Path()) -> Sources:
        conda, wheels = condarc.read(environ), indexes.read(environ)
        secrets.remember(repr((conda, wheels)))
        return cls(
            conda=conda,
            conda_network=combine(conda.network, wheels.network, environ, wheels.timeout),
            wheels=wheels,
            wheel_network=combine(wheels.network, conda.network, environ, wheels.timeout),
            environ=environ,
            local_packages=local_packages,
        )

    def of_project(self, table: Mapping[str, Any], dependencies: Dependencies) -> Sources:
        """With what the project's settings and dependency files name."""
        conda = project_indexes.with_channels(self.conda, dependencies, self.environ)
        wheels = project_indexes.added_to(self.wheels, dependencies, self.environ)
        own_indexes = project_indexes.of_own_targets(table)
        secrets.remember(repr((conda, wheels, own_indexes)))
        return replace(self, conda=conda, wheels=wheels, own_indexes=own_indexes)

    def channel_address(self, name: str) -> str:
        return checked(self.conda.address(name), f"the conda channel {name}")

    def vendor_address(self, target: Target) -> str:
        """Of the vendor's own index for this target, or of the user's mirror of it. Empty if it has none."""
        index = target.vendor
        if not index:
            return ""
        if self.packed_wheels is not None:
            return self.wheels.in_order()[0].url
        # An image's build gets ACCELENV_VENDOR_INDEX, because it knows the address but not the index's name.
        chosen = self.environ.get(index.variable) or self.environ.get("ACCELENV_VENDOR_INDEX")
        address = chosen or self.own_indexes.get(target.name) or index.url
        return with_named_login(checked(address, index.variable), index.name, self.environ)

    def of_vendor(self, target: Target) -> Sources:
        """With the target's vendor's index as the only one."""
        return self.with_only(indexes.Index(self.vendor_address(target)))

    def with_only(self, index: indexes.Index) -> Sources:
        return replace(
            self, wheels=replace(self.wheels, main=index, extras=[], of_project=[], pinned={}, is_closed=False)
        )

    def for_installing(self) -> Sources:
        """With every index searched, since the lock's hashes decide which file is the right one."""
        return replace(self, wheels=self.wheels.with_pinned())

    @cached_property
    def logins(self) -> Logins:
        known = [*(index.url for index in self.wheels.with_pinned().in_order()), *self.own_indexes.values()]
        provider = self.environ.get("UV_KEYRING_PROVIDER") or self.wheels.uv_options.get("keyring-provider")
        return Logins(known, self.environ, uses_keyring=provider == "subprocess")

    @cached_property
    def session(self) -> Session:
        return Session(
            self.wheel_network,
            login_of=self.logins.of,
            insecure_hosts=self.wheels.insecure_hosts,
            client_certificate=self.wheels.client_certificate,
        )
