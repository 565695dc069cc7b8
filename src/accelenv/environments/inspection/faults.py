"""What a repair would have to do to make an environment equal its lock."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from accelenv.environments.inspection import files, packages, versions
from accelenv.environments.inspection.files import Damage
from accelenv.environments.inspection.packages import Package
from accelenv.model.lock import Lock


@dataclass(frozen=True)
class Faults:
    to_restore: set[str]  # the names of locked packages
    to_remove: list[Package]
    staying: list[Package]
    damage: list[Damage]

    def __bool__(self) -> bool:
        return bool(self.to_restore or self.to_remove)

    @property
    def only_adds(self) -> bool:
        return not self.to_remove and all(each.problem == "missing" for each in self.damage)


def find(lock: Lock, prefix: Path, *, thorough: bool) -> Faults:
    """Only a `thorough` look reads the files, and objects to packages that were added by hand."""
    installed = packages.installed(prefix)
    unlocked = versions.unlocked(lock, installed)
    to_remove = [each for each in unlocked if thorough or versions.locked_version(lock, each)]
    staying = [each for each in installed if each not in to_remove]
    locked = [each for each in installed if each not in unlocked]
    locked_names = {each.name for each in locked}
    damage = [
        each for each in files.damaged(prefix, staying, read_contents=thorough) if locked_names & set(each.packages)
    ]
    to_restore = {each.name for each in versions.differences(lock, locked)}
    to_restore |= {name for each in damage for name in each.packages} & locked_names
    return Faults(to_restore, to_remove, staying, damage)
