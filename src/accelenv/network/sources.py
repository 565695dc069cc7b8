"""Where packages come from on this machine, read from the settings of conda, pip and uv."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from accelenv.base import secrets
from accelenv.model.definition import Spec
from accelenv.network import condarc, indexes, project_indexes
from accelenv.network.connection import Network, combine
from accelenv.network.logins import Logins, checked, with_named_login
from accelenv.project.projects import Project


@dataclass(frozen=True)
class Sources:
    conda: condarc.CondaSettings
    conda_network: Network
    wheels: indexes.IndexSettings
    wheel_network: Network
    environ: Mapping[str, str]  # the variables that these settings came from; rattler and uv inherit them
    own_indexes: Mapping[str, str] = field(default_factory=dict)  # of the project's own targets, by target
    # When a pack is the source: by name, the wheels that are on no index. It serves a vendor's wheels too.
    packed_wheels: Mapping[str, Path] | None = None

    @classmethod
    def from_settings(cls, environ: Mapping[str, str], project: Project | None = None) -> Sources:
        conda, wheels = condarc.read(environ), indexes.read(environ)
        wheels = project_indexes.added_to(wheels, project, environ) if project else wheels
        own_indexes = project_indexes.of_own_targets(project) if project else {}
        secrets.remember(repr((conda, wheels, own_indexes)))
        return cls(
            own_indexes=own_indexes,
            conda=conda,
            conda_network=combine(conda.network, wheels.network, environ, wheels.timeout),
            wheels=wheels,
            wheel_network=combine(wheels.network, conda.network, environ, wheels.timeout),
            environ=environ,
        )

    def channel_address(self, name: str) -> str:
        return checked(self.conda.address(name), f"the conda channel {name}")

    def vendor_address(self, spec: Spec) -> str:
        """The address of the vendor's own wheel index for this target, or of the user's mirror of that index."""
        if self.packed_wheels is not None:
            return self.wheels.in_order()[0].url
        index = spec.variant.target.vendor
        # An image's build gets ACCELENV_VENDOR_INDEX, because it knows the address but not the index's name.
        chosen = index and (self.environ.get(index.variable) or self.environ.get("ACCELENV_VENDOR_INDEX"))
        if not index:
            return spec.default_vendor_address
        address = chosen or self.own_indexes.get(spec.variant.target.name) or spec.default_vendor_address
        return with_named_login(checked(address, index.variable), index.name, self.environ)

    @cached_property
    def logins(self) -> Logins:
        return self._logins([*self.own_indexes.values()])

    def logins_for(self, spec: Spec) -> Logins:
        """With that of the target's vendor's index too."""
        return self._logins([self.vendor_address(spec)])

    def _logins(self, others: list[str]) -> Logins:
        indexes = [*(index.url for index in self.wheels.with_pinned().in_order()), *others]
        provider = self.environ.get("UV_KEYRING_PROVIDER") or self.wheels.uv_options.get("keyring-provider")
        return Logins(indexes, self.environ, uses_keyring=provider == "subprocess")
