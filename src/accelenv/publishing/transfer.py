"""Moving layers between the engine and a registry."""

from __future__ import annotations

from accelenv.errors import MachineCannot
from accelenv.images.engine import Engine
from accelenv.publishing.registry import Registry


def transfer(verb: str, engine: Engine, registry: Registry, reference: str) -> None:
    plain_http = ["--tls-verify=false"] * (engine.is_podman and registry.is_local)
    status, _ = engine.stream([verb, *plain_http, reference])
    if status != 0:
        raise MachineCannot(
            f"{engine.name} couldn't {verb} {reference}, for the reason above.",
            f"The engine has settings of its own: check its login for {registry.host}, its proxy and its certificates.",
        )
