"""The environment that a command is about to use. `run` waits for this, so it imports little."""

from __future__ import annotations

from accelenv import resources
from accelenv.home import Home
from accelenv.install.store import Environment
from accelenv.locks.lock import Lock


def ready(lock: Lock, home: Home, *, trust_receipt: bool = False) -> Environment:
    """An image's is there already. `trust_receipt` spares an installed one the check that its lock is fresh."""
    environment = Environment.of(lock, home)
    if not resources.IMAGE_TARGET:
        if not trust_receipt or environment.receipt() is None:
            from accelenv.install import installer

            installer.install(lock, home)
        environment.note_use()
    return environment
