"""The two locks of one target on one platform, taken together."""

from __future__ import annotations

import hashlib
from typing import NamedTuple

from accelenv.base.errors import CheckFailed
from accelenv.knowledge.names import canonical_name
from accelenv.model.targets import Target
from accelenv.model.variant import Variant
from accelenv.project import conda_lock, locks_folder, wheel_lock
from accelenv.project.conda_lock import CondaLock, CondaPackage
from accelenv.project.wheel_lock import Wheel, WheelLock

HEADLINE_PACKAGES = ("torch", "torchvision", "tensorflow", "jax", "keras", "intel-extension-for-pytorch")


def variants(target: Target) -> list[Variant]:
    return [Variant(target, target.platform(name)) for name in target.platforms]


class Lock(NamedTuple):
    variant: Variant
    conda: CondaLock
    pip: WheelLock
    lacks_dev: bool = False  # whether `without_dev` has left something out

    @classmethod
    def load(cls, variant: Variant) -> Lock:
        for path in (variant.conda_lock_path, variant.wheel_lock_path):
            if not path.exists():
                remedy = f"Run `accelenv lock {variant.target.name}`."
                raise CheckFailed(
                    f"{path} is missing.", locks_folder.repair_advice(path) if locks_folder.holds(path) else remedy
                )
        return cls(variant, conda_lock.load(variant.conda_lock_path), wheel_lock.load(variant.wheel_lock_path))

    @property
    def digest(self) -> str:
        return content_digest(self.conda.packages, self.pip.wheels)

    @property
    def has_dev(self) -> bool:
        return bool(self.pip.dev or self.pip.dev_conda)

    def without_dev(self) -> Lock:
        """The lock of an image, a job or an export: without the development packages and what only they need.

        It has a digest of its own, and answers to the same spec.
        """
        if not self.has_dev:
            return self
        packages = [package for package in self.conda.packages if package.name not in self.pip.dev_conda]
        wheels = [wheel for wheel in self.pip.wheels if wheel.name not in self.pip.dev]
        gone = self.pip.dev | set(self.conda.provided) - {name for each in packages for name in each.provides}
        requires = {name: [each for each in needs if each not in gone] for name, needs in self.pip.requires.items()}
        is_as_written = self.pip.content_digest == self.digest  # an edited lock must still look edited
        digest = content_digest(packages, wheels) if is_as_written else self.pip.content_digest
        pip = WheelLock(self.pip.spec_digest, digest, wheels, requires)
        return Lock(self.variant, self.conda._replace(packages=packages), pip, lacks_dev=True)

    @property
    def distributions(self) -> dict[str, str]:
        """Every Python distribution and its version, whether conda or a wheel brings it."""
        return {**self.conda.provided, **{wheel.name: wheel.version for wheel in self.pip.wheels}}

    @property
    def names(self) -> set[str]:
        """Every package under each of its names: conda's, and those of the distributions that it provides."""
        return {*self.distributions, *(canonical_name(package.name) for package in self.conda.packages)}

    @property
    def headline_versions(self) -> dict[str, str]:
        found = {
            name.removesuffix("-cpu").removesuffix("-gpu"): version for name, version in self.distributions.items()
        }
        return {"python": self.conda.python_version} | {n: found[n] for n in HEADLINE_PACKAGES if n in found}


def content_digest(packages: list[CondaPackage], wheels: list[Wheel]) -> str:
    """Names an environment. Only what gets installed counts: not comments, order or line ends."""
    lines = [f"conda {package.stem} {package.sha256}" for package in packages]
    lines += [f"wheel {wheel.pin} {wheel.sha256}" for wheel in wheels]
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()
