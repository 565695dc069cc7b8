"""Getting intact packages out of caches that may be damaged. Neither rattler nor uv checks its own."""

from __future__ import annotations

import shutil
from collections.abc import Callable

from accelenv.base import messages
from accelenv.base.errors import CheckFailed, ToolFailed
from accelenv.environments import source_builds
from accelenv.model.lock import Lock
from accelenv.tools.conda import Conda
from accelenv.tools.uv import Uv


def until_intact(lock: Lock, conda: Conda, uv: Uv, attempt: Callable[[set[str]], set[str]]) -> None:
    """`attempt` is told which packages have been dropped from the cache, and names those that came out damaged."""
    home = conda.lease.home
    suspects = [cache for cache in (home.conda_cache, home.wheel_cache) if cache.exists()]
    evicted: set[str] = set()
    while True:
        try:
            faulty = attempt(evicted)
        except ToolFailed as failure:
            if failure.cache not in suspects:
                raise
            suspects.remove(failure.cache)
            messages.say(f"emptying {failure.cache}, which seems damaged")
            shutil.rmtree(failure.cache)
            continue
        if not faulty:
            return
        names = messages.some_of(sorted(faulty))
        if evicted.issuperset(faulty):
            raise CheckFailed(
                f"Files of {names} are missing or changed straight after a fresh download.",
                f"Check the disk of {home.root}, or set ACCELENV_HOME to another.",
            )
        messages.say(f"the cached files of {names} are damaged: downloading them again")
        evicted.update(faulty)
        conda.evict(package for package in lock.conda if package.name in faulty)
        source_builds.evict((wheel for wheel in lock.wheels if wheel.name in faulty), conda.lease)
        uv.evict((wheel for wheel in lock.wheels if wheel.name in faulty), lock.platform)
