"""Keeping credentials out of a project's lock."""

from __future__ import annotations

from collections.abc import Iterable

from accelenv.base import secrets
from accelenv.base.addresses import Address
from accelenv.base.errors import BadInput
from accelenv.model.requirement import Options
from accelenv.project.settings import TargetSettings


def refuse_in_settings(targets: Iterable[TargetSettings], options: Options) -> None:
    if any(name.startswith("t/") and name.count("/") > 1 for name in options.channels):
        raise BadInput(
            "A channel's name starts with a conda token, which would go into the lock.",
            "Name the channel alone, and give its address with the token in .condarc (`custom_channels`).",
        )
    for target in targets:
        entries = (*target.requirements, *target.dev_requirements)
        for text in (*(entry.text for entry in entries), *target.own.get("pins", ())):
            secrets.refuse_in_locked_address(text)


def refuse_in_lock(text: str) -> None:
    for line in text.splitlines():
        if "://" in line and secrets.is_in_address(line):
            problem = f"The lock would hold a login: {secrets.shortened(line.strip(), 200)}"
            raise BadInput(problem, secrets.WHERE_LOGINS_GO)


def as_locked(index: str) -> str:
    """An own target's index. Its whole address is read from pyproject.toml whenever it is needed."""
    return secrets.hidden(str(Address.of(index).for_strangers()._replace(query=""))) if "://" in index else index
