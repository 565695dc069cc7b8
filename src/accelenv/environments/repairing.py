"""Making an installed environment equal its lock again, without ever taking it away.

The faulty packages are installed in a scratch folder and checked there. Only then are their files renamed into place,
so a repair that fails has changed nothing, and one that is killed leaves each file old or new.
"""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from accelenv.base import messages, progress, signals
from accelenv.base.errors import CheckFailed
from accelenv.environments import fetching, source_builds, unlocked, users
from accelenv.environments.inspection import packages
from accelenv.environments.inspection.faults import Faults
from accelenv.environments.inspection.packages import Package
from accelenv.environments.merging import Merge
from accelenv.environments.store import Environment
from accelenv.environments.unsharing import Unsharer
from accelenv.model.lock import Lock
from accelenv.tools.conda import Conda
from accelenv.tools.uv import Uv


class Repair:
    def __init__(self, lock: Lock, environment: Environment, faults: Faults, conda: Conda, uv: Uv) -> None:
        self._lock, self._environment, self._faults = lock, environment, faults
        self._conda, self._uv, self._held = conda, uv, conda.lease

    def run(self) -> None:
        lock, faults = self._lock, self._faults
        if not faults.only_adds:
            self._refuse_if_used(users.users_of(self._environment, self._held.home))
        if faults.to_restore:
            names = messages.some_of(sorted(faults.to_restore))
            messages.say(f"repairing {self._environment.name}: files of {names} are missing or changed")
        # conda's packages go in first, because installing a wheel takes a Python that works.
        from_conda = [each for each in lock.conda if each.name in faults.to_restore]
        displacing = [each for each in faults.to_remove if any(each.name in (p.name, *p.provides) for p in from_conda)]
        if from_conda:
            self._restore("conda", self._stage_conda_packages, displacing)
        self._restore("wheels", self._stage_wheels, [each for each in faults.to_remove if each not in displacing])

    def _stage_conda_packages(self, stage: Path) -> None:
        lock, names = self._lock, set(self._faults.to_restore)
        if any(each.noarch == "python" for each in lock.conda if each.name in names):
            names.add("python")  # which tells rattler where site-packages is
        wanted = [each for each in lock.conda if each.name in names]
        with progress.step(f"restoring {len(wanted)} conda packages") as update:
            self._conda.install_packages(wanted, lock.platform, stage, update, self._environment.prefix)

    def _stage_wheels(self, stage: Path) -> None:
        if wanted := [each for each in self._lock.wheels if each.name in self._faults.to_restore]:
            with progress.step(f"restoring {len(wanted)} wheels") as update:
                self._uv.install(self._lock, wanted, self._environment.prefix, update, stage=stage)
            source_builds.install_all(self._lock, wanted, self._environment, self._held, self._uv.sources, stage)

    def _restore(self, kind: str, fill: Callable[[Path], None], to_remove: list[Package]) -> None:
        stage, environment, home = self._held.scratch / f"restored-{kind}", self._environment, self._held.home
        unsharer = Unsharer(home, trusts_memory=False)

        def attempt(evicted: set[str]) -> set[str]:
            shutil.rmtree(stage, ignore_errors=True)
            stage.mkdir()
            fill(stage)
            staged = packages.installed(stage)
            locked = self._lock.conda if kind == "conda" else self._lock.wheels
            absent = {each.name for each in locked} & self._faults.to_restore - {each.name for each in staged}
            return absent | unsharer.damaged_packages(stage, staged, evicted)

        fetching.until_intact(self._lock, self._conda, self._uv, attempt)
        merge = Merge(stage, environment.prefix, self._faults, to_remove)
        removed = [unlocked.describe(each, self._lock, environment.prefix) for each in to_remove]
        kept_in = home.root / "undone" / f"{environment.name}-{time.strftime('%Y%m%d-%H%M%S')}-{stage.parent.name[-4:]}"
        self._held.confirm()
        with users.barred(environment, home) as using, signals.deferred():
            if merge.edits or to_remove:  # putting back what is missing takes nothing from a running program
                self._refuse_if_used(using)
            merge.apply(kept_in)
            if merge.edits:
                messages.warn(
                    f"The repair undid changes to {messages.some_of(merge.edits)}. The changed files are in {kept_in}."
                )
            if removed:
                messages.warn(
                    f"The repair removed what was installed by hand: {', '.join(map(str, removed))}. "
                    + unlocked.how_to_keep(removed, environment.project())
                )

    def _refuse_if_used(self, using: list[str]) -> None:
        if using:
            names = sorted({*self._faults.to_restore, *(each.name for each in self._faults.to_remove)})
            raise CheckFailed(
                f"{self._environment.name} differs from its lock in {messages.some_of(names)}, "
                f"and wasn't repaired because it is in use by {messages.some_of(using)}.",
                "Let that end, then run the command again. `accelenv run` still works meanwhile.",
            )
