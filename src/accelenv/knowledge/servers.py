"""What an address in someone's dependency file stands for, from servers.toml."""

from __future__ import annotations

import functools
import importlib.util
import re
from pathlib import Path

from accelenv.base.addresses import Address
from accelenv.knowledge.tables import table

_TABLE = table("servers")

CHANNELS_AFTER_CONDA_FORGE: list[str] = _TABLE["channels_after_conda_forge"]


def is_public_mirror(url: str) -> bool:
    return any(re.fullmatch(pattern, Address.of(url).host.lower()) for pattern in _TABLE["mirrors"])


@functools.cache
def public_index() -> str:
    """PyPI's address. It is read from pypi_simple's source, because importing that takes a quarter of a second."""
    source = Path(str(getattr(importlib.util.find_spec("pypi_simple"), "origin", ""))).read_text("utf-8")
    return str(re.findall(r'\nPYPI_SIMPLE_ENDPOINT\b.*= "(.+?)/?"', source)[0])


def is_public_index(url: str) -> bool:
    return is_public_mirror(url) or Address.of(url).host.lower() == Address.of(public_index()).host


def has_hardware_builds(url: str) -> bool:
    address = Address.of(url)
    if is_public_mirror(url):
        return "pytorch" in address.path
    return any(re.match(pattern, f"{address.host.lower()}{address.path}/") for pattern in _TABLE["hardware_builds"])


def has_hardware_layout(url: str) -> bool:
    return has_hardware_builds(url) or bool(re.search(_TABLE["hardware_layout"], Address.of(url).path))


def is_usual_channel(name: str) -> bool:
    return bool(re.fullmatch(_TABLE["usual_channels"], name))
