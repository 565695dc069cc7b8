"""How a project's lock is cut into an image's layers, so that a change rebuilds little that is larger than itself."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from accelenv.model.base_lock import base_of
from accelenv.model.graph import Graph
from accelenv.model.lock import Lock

BASE = "base"
# A layer takes the wheels of this many bytes on disk, and what they need. Adding a smaller one can't change it.
_SMALLEST = {"large": 20 * 10**6, "medium": 10**6}


def below_the_last(locks: Sequence[Lock]) -> dict[str, list[Lock]]:
    """From the bottom, what the environment holds after each layer, for each platform. The last layer has the rest."""
    layers = {BASE: [_part(lock, {wheel.name for wheel in base_of(lock).wheels}) for lock in locks]}
    below = layers[BASE]
    for name, smallest in _SMALLEST.items():
        grown = [_with_wheels_from(smallest, lock, part) for lock, part in zip(locks, below, strict=True)]
        if grown != below:
            layers[name] = below = grown
    return layers


def _with_wheels_from(smallest: int, lock: Lock, below: Lock) -> Lock:
    needed = Graph(lock).closure(wheel.name for wheel in lock.wheels if wheel.disk_bytes >= smallest)
    return _part(lock, needed | {wheel.name for wheel in below.wheels})


def _part(lock: Lock, names: Collection[str]) -> Lock:
    """With nothing else that an `add` changes. Builds come last, because one may import any of the locked wheels."""
    wheels = [wheel for wheel in lock.wheels if wheel.name in names and not (wheel.build or wheel.path)]
    return Lock(lock.target, lock.platform, lock.conda, wheels, fitted=lock.fitted)
