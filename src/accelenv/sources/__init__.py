"""Where packages come from on this machine, read from the settings of conda, pip and uv."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass

from accelenv.sources import condarc, indexes
from accelenv.sources.network import Network, combine


@dataclass(frozen=True)
class Sources:
    conda: condarc.CondaSettings
    conda_network: Network
    wheels: indexes.IndexSettings
    wheel_network: Network

    @classmethod
    def from_settings(cls, environ: Mapping[str, str] = os.environ) -> Sources:
        conda, wheels = condarc.read(environ), indexes.read(environ)
        return cls(
            conda=conda,
            conda_network=combine(conda.network, wheels.network, environ),
            wheels=wheels,
            wheel_network=combine(wheels.network, conda.network, environ),
        )
