"""The large part of a lock that seldom changes. Projects share it, and each has a thin layer for the rest."""

from __future__ import annotations

from accelenv.knowledge.names import is_core, is_gpu_runtime, is_tied_to_its_folder
from accelenv.model.graph import Graph
from accelenv.model.lock import Lock


def base_of(lock: Lock) -> Lock:
    """conda's packages, the frameworks, and the wheels that those need. Nothing in it is built from source."""
    roots = [
        wheel.name
        for wheel in lock.wheels
        if is_core(wheel.name)
        or is_tied_to_its_folder(wheel.name)
        or any(map(is_gpu_runtime, lock.requires.get(wheel.name, ())))  # as CuPy, which looks beside itself
    ]
    needed = Graph(lock).closure(roots)
    wheels = [wheel for wheel in lock.wheels if wheel.name in needed and not wheel.build]
    requires = {wheel.name: lock.requires.get(wheel.name, ()) for wheel in wheels}
    return Lock(lock.target, lock.platform, lock.conda, wheels, requires)
