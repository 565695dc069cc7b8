"""Making an installed environment equal its lock again, without ever taking it away.

The faulty packages are installed in a scratch folder and checked there. Only then are their files renamed into place,
so a repair that fails has changed nothing, and one that is killed leaves each file old or new.
"""

from __future__ import annotations

import filecmp
import glob
import os
import re
import shutil
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

from accelenv.base import messages, progress, signals
from accelenv.base.errors import CheckFailed
from accelenv.base.lease import Lease
from accelenv.environments import fetching, hand_changes, source_builds, unlocked, users
from accelenv.environments.inspection import files, layered, packages, versions
from accelenv.environments.inspection.files import Damage
from accelenv.environments.inspection.packages import Package
from accelenv.environments.store import Environment
from accelenv.model.lock import Lock
from accelenv.network.sources import Sources
from accelenv.tools.conda import Conda
from accelenv.tools.uv import Uv

# What installers write about a package, which differs from one install to the next.
_RECORDS = re.compile(r"^conda-meta/|\.dist-info(/|$)")
_INSTALLERS_OWN = {".lock", ".guard", "CACHEDIR.TAG", "conda-meta/history"}


@dataclass(frozen=True)
class Faults:
    """What a repair would have to do."""

    to_restore: set[str]  # the names of locked packages
    to_remove: list[Package]
    staying: list[Package]
    damage: list[Damage]

    def __bool__(self) -> bool:
        return bool(self.to_restore or self.to_remove)

    @property
    def only_adds(self) -> bool:
        return not self.to_remove and all(each.problem == "missing" for each in self.damage)


def find_faults(lock: Lock, prefix: Path, *, thorough: bool, of_others: Set[str] = frozenset()) -> Faults:
    """Only a `thorough` look reads the files, and objects to packages that were added by hand.

    `of_others` has the keys of a base's packages that only other projects use. They aren't judged.
    """
    everything = packages.installed(prefix)
    installed = [each for each in everything if layered.key(each.kind, each.name) not in of_others]
    by_hand = unlocked.among(installed, lock, prefix) if thorough else versions.unlocked(lock, installed)
    to_remove = [each for each in by_hand if thorough or versions.locked_version(lock, each)]
    staying = [each for each in everything if each not in to_remove]
    locked = [each for each in installed if each not in by_hand]
    locked_names = {each.name for each in locked}
    damage = [
        each for each in files.damaged(prefix, staying, read_contents=thorough) if locked_names & set(each.packages)
    ]
    to_restore = {each.name for each in versions.differences(lock, locked)}
    to_restore |= {name for each in damage for name in each.packages} & locked_names
    return Faults(to_restore, to_remove, staying, damage)


class Repair:
    def __init__(self, lock: Lock, environment: Environment, faults: Faults, held: Lease, sources: Sources) -> None:
        self._lock, self._environment, self._faults = lock, environment, faults
        self._held, self._sources = held, sources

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
            if any(each.noarch == "python" for each in from_conda):  # python tells rattler where site-packages is
                from_conda = [each for each in lock.conda if each in from_conda or each.name == "python"]
            self._restore(lock._replace(conda=from_conda, wheels=[]), displacing)
        wheels = [each for each in lock.wheels if each.name in faults.to_restore]
        self._restore(
            lock._replace(conda=[], wheels=wheels), [each for each in faults.to_remove if each not in displacing]
        )

    def _fill(self, stage: Path, part: Lock) -> None:
        prefix, held, sources = self._environment.prefix, self._held, self._sources
        if part.conda:
            with progress.step(f"restoring {len(part.conda)} conda packages") as update:
                Conda(held, sources).install_packages(part.conda, part.platform, stage, update, prefix)
        if part.wheels:
            with progress.step(f"restoring {len(part.wheels)} wheels") as update:
                Uv(held, sources).install(self._lock, part.wheels, prefix, update, stage=stage)
            source_builds.install_all(self._lock, part.wheels, self._environment, held, sources, stage)

    def _restore(self, part: Lock, to_remove: list[Package]) -> None:
        """`part` is the lock with only the packages to restore."""
        stage, environment, home = self._held.scratch / "restored", self._environment, self._held.home
        fetching.until_intact(part, stage, lambda: self._fill(stage, part), self._held, self._sources)
        merge = _Merge(stage, environment.prefix, self._faults, to_remove)
        removed = [unlocked.describe(each, self._lock, environment.prefix) for each in to_remove]
        kept_in = hand_changes.new_folder(environment, home)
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
                    f"The files are in {kept_in}. " + unlocked.how_to_keep(removed, environment.project())
                )

    def _refuse_if_used(self, using: list[str]) -> None:
        if using:
            names = sorted({*self._faults.to_restore, *(each.name for each in self._faults.to_remove)})
            raise CheckFailed(
                f"{self._environment.name} differs from its lock in {messages.some_of(names)}, "
                f"and wasn't repaired because it is in use by {messages.some_of(using)}.",
                "Let that end, then run the command again. `accelenv run` still works meanwhile.",
            )


class _Merge:
    """Moves packages from a scratch folder into an environment, by renames alone. Only `apply` changes anything."""

    def __init__(self, stage: Path, prefix: Path, faults: Faults, to_remove: list[Package]) -> None:
        self._stage, self._prefix, self._to_remove = stage, prefix, to_remove
        staged = packages.installed(stage)
        restored = {(each.kind, each.name) for each in staged}
        of_others = _paths([each for each in faults.staying if (each.kind, each.name) not in restored])
        # Where two packages ship one path, the one that has won it keeps it.
        self._not_ours = of_others - {each.path for each in faults.damage} | _INSTALLERS_OWN
        self._additions: list[str] = []
        self._replacements: list[str] = []
        self._in_the_way: list[str] = []
        self._compare("")
        of_removed = _paths(to_remove)
        self._leftovers = [
            path for path in of_removed - _paths(faults.staying) - _paths(staged) if not os.path.lexists(stage / path)
        ]
        self._of_removed = hand_changes.files_of(to_remove, prefix)
        changed = [
            path
            for path in set(self._replacements) - of_removed - self._of_removed
            if not _is_record(path) or path.endswith("/METADATA")
        ]
        self.edits = sorted(changed + self._in_the_way)

    def _compare(self, folder: str) -> None:
        for entry in os.scandir(self._stage / folder):
            path = os.path.join(folder, entry.name)
            present = self._prefix / path
            if path in self._not_ours:
                continue
            if not os.path.lexists(present):
                self._additions.append(path)
            elif entry.is_dir(follow_symlinks=False):
                # A link to the user's own checkout must not be written through.
                if present.is_dir() and self._is_inside(present):
                    self._compare(path)
                else:
                    self._in_the_way.append(path)
            elif present.is_dir() and not present.is_symlink():
                self._in_the_way.append(path)
            elif not path.endswith(".pyc") and not _are_equal(Path(entry), present):
                self._replacements.append(path)

    def apply(self, kept_in: Path) -> None:
        """What can fail on a full disk comes first, and the records last, so that a cut-off repair is noticed."""
        moved_whole = tuple(f"{path}/" for path in self._in_the_way)
        lost = (path for path in {*self.edits, *self._of_removed} if not f"{path}/".startswith(moved_whole))
        hand_changes.keep(lost, self._prefix, kept_in)
        for path in self._in_the_way:
            (kept_in / path).parent.mkdir(parents=True, exist_ok=True)
        for path in sorted([*self._additions, *self._in_the_way, *self._replacements], key=_is_record):
            if path in self._in_the_way:
                os.rename(self._prefix / path, kept_in / path)
            _forget_bytecode(self._prefix / path)
            os.replace(self._stage / path, self._prefix / path)
        self._remove_leftovers()

    def _remove_leftovers(self) -> None:
        leftovers = [self._prefix / path for path in sorted(self._leftovers, key=_is_record)]
        leftovers = [path for path in leftovers if self._is_inside(path.parent)]
        for path in leftovers:
            if path.is_symlink() or not path.is_dir():
                _forget_bytecode(path)
                path.unlink(missing_ok=True)
        for package in self._to_remove:
            if not (self._stage / package.record).exists():
                record = self._prefix / package.record
                shutil.rmtree(record) if record.is_dir() else record.unlink(missing_ok=True)
        # Python would import an empty folder as a package.
        folders = {folder for path in leftovers for folder in path.parents if folder.is_relative_to(self._prefix)}
        for folder in sorted(folders, reverse=True):
            if folder.is_dir() and not folder.is_symlink() and set(os.listdir(folder)) <= {"__pycache__"}:
                shutil.rmtree(folder)

    def _is_inside(self, folder: Path) -> bool:
        return folder.resolve().is_relative_to(self._prefix.resolve())


def _paths(owners: list[Package]) -> set[str]:
    return {file.path for package in owners for file in package.files}


def _is_record(path: str) -> bool:
    return bool(_RECORDS.search(path))


def _are_equal(first: Path, second: Path) -> bool:
    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() and second.is_symlink() and first.readlink() == second.readlink()
    return first.samefile(second) or filecmp.cmp(first, second, shallow=False)


def _forget_bytecode(source: Path) -> None:
    """Python knows a source only by its size and its time in whole seconds."""
    if source.suffix == ".py":
        for cached in (source.parent / "__pycache__").glob(f"{glob.escape(source.stem)}.*.pyc"):
            cached.unlink()
