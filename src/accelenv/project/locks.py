"""What commands ask of the locks, whether they are a project's file or a folder of targets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from accelenv.base.errors import MachineCannot
from accelenv.hardware.system import require_platform
from accelenv.model import targets
from accelenv.model.targets import Target

if TYPE_CHECKING:
    from accelenv.model.definition import Definition
    from accelenv.model.lock import Lock


class Locks(ABC):
    """Each part is read when it is first needed, so that `run` parses no list of packages."""

    is_aside = False  # whether it is for one command only, and so isn't what the project works in

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    @abstractmethod
    def targets(self) -> dict[str, Target]: ...

    @abstractmethod
    def lock(self, target: str, platform: str) -> Lock: ...

    @abstractmethod
    def definition(self, target: str, platform: str) -> Definition:
        """Of one of accelenv's targets. A project has those that it adopted, as they were then."""

    @abstractmethod
    def files_of(self, target: str, platform: str) -> list[Path]:
        """Those that `lock` reads."""

    @abstractmethod
    def without_packages(self) -> dict[str, str]:
        """By name, the text of the files that describe the targets. A job needs no more."""

    def require_fresh(self, lock: Lock) -> None:  # noqa: B027
        """Refuse to install a target whose definition has changed. For a project's inputs, see freshness.py."""

    def unserved(self, target: str) -> Mapping[str, str]:
        """The platforms for which a project's packages couldn't be locked, each with its reason."""
        return {}

    def import_paths(self, target: str) -> Sequence[str]:
        """As `Lock.import_paths`."""
        return ()

    def input_files(self) -> list[str]:
        """A project's dependency files and local packages, relative to its top."""
        return []

    def of_target(self, target: str) -> list[Lock]:
        return [self.lock(target, platform) for platform in self.targets[target].platforms]

    def every(self) -> list[Lock]:
        return [lock for target in self.targets for lock in self.of_target(target)]

    def for_machine(self, target: str, platform: str) -> Lock:
        self.require_machine(target, platform)
        return self.lock(target, platform)

    def require_machine(self, target: str, platform: str) -> None:
        """Refuse a machine of a platform that the target doesn't serve."""
        self.require_served(target, platform)
        require_platform(targets.pick(target, self.targets), platform)

    def require_served(self, target: str, platform: str) -> None:
        if reason := self.unserved(target).get(platform):
            raise MachineCannot(
                f"Not run: {target} is unserved on {platform}, because:\n{reason}",
                "Use another target or machine, or change those lines and run `accelenv lock`.",
            )
