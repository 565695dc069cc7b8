"""Bases: the large, read-only environments that layers stand on. A home has its own, and a site store offers more."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from accelenv.base import messages
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.base.home import Home
from accelenv.base.textfiles import NewerFormat, read_json, require_format, write_files
from accelenv.environments.inspection import files, layered, packages
from accelenv.environments.inspection.packages import Package
from accelenv.environments.store import Environment, all_bases, all_environments
from accelenv.knowledge.names import is_tied_to_its_folder
from accelenv.model.base_lock import base_of
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel

_OFFER_FORMAT = 1
_MOST_FILES_OF_A_LAYER = 30_000  # each change links them all, which for these takes about 2 s and 20 MB
_HASHES = "accelenv-hashes"  # accelenv_guest/layer_startup.py reads it


class Offer(NamedTuple):
    """A base, with the SHA-256 of each of its packages."""

    environment: Environment
    conda: dict[str, str]
    wheels: dict[str, str]

    @classmethod
    def of(cls, lock: Lock, environment: Environment) -> Offer:
        conda, wheels = ({each.name: each.sha256 for each in kind} for kind in (lock.conda, lock.wheels))
        return cls(environment, conda, wheels)

    @classmethod
    def read(cls, environment: Environment) -> Offer | None:
        try:
            document = read_json(environment.offer_path)
            require_format(document["format"], _OFFER_FORMAT, environment.offer_path)
            return cls(environment, dict(document["conda"]), dict(document["wheels"]))
        except NewerFormat:
            raise
        except (BadInput, OSError, KeyError, TypeError, ValueError):
            return None

    def announce(self) -> None:
        """A base is taken only once this is written."""
        path = self.environment.offer_path
        write_files({path: json.dumps({"format": _OFFER_FORMAT, "conda": self.conda, "wheels": self.wheels})})
        path.chmod(0o644)

    @property
    def keys(self) -> set[str]:
        return {layered.key("conda", name) for name in self.conda} | {layered.key("wheel", n) for n in self.wheels}

    def lacking_wheels(self, lock: Lock) -> list[Wheel]:
        return [each for each in lock.wheels if self.wheels.get(each.name) != each.sha256 or each.build]

    def part_of(self, lock: Lock) -> Lock:
        """What a layer takes from this base."""
        lacking = set(self.lacking_wheels(lock))
        return lock._replace(wheels=[each for each in lock.wheels if each not in lacking])

    def obstacles(self, lock: Lock) -> list[str]:
        """The lock's packages that this base doesn't have in the same build, and a layer can't supply."""
        conda = [each for each in lock.conda if self.conda.get(each.name) != each.sha256]
        wheels = [each for each in self.lacking_wheels(lock) if is_tied_to_its_folder(each.name)]
        return [f"{each.name} {each.version}" for each in wheels] + [f"{each.name} {each.version}" for each in conda]

    def distance(self, lock: Lock) -> tuple[int, int, int]:
        return len(self.obstacles(lock)), len(self.lacking_wheels(lock)), len(self.conda) + len(self.wheels)


def keys_of(lock: Lock) -> set[str]:
    return Offer.of(lock, Environment(Path())).keys


def in_home(lock: Lock, home: Home) -> Offer:
    """The home's nearest base that serves the lock. If none does, the one to make for it."""
    wanted, found = base_of(lock), filter(None, (Offer.read(each) for each in all_bases(home) if each.receipt()))
    for offer in sorted(found, key=lambda offer: offer.distance(wanted)):
        if _serves(offer, lock):
            return offer
    if _is_too_thick([each for each in lock.wheels if each not in wanted.wheels]):
        wanted = lock._replace(wheels=[each for each in lock.wheels if not each.build])
    digest = hashlib.sha256(f"base {wanted.digest}".encode()).hexdigest()
    return Offer.of(wanted, Environment(home.bases / f"{lock.target.name}-{digest[:12]}"))


def _serves(offer: Offer, lock: Lock) -> bool:
    # A conda package can't be hidden as a wheel can: programs find its libraries through Python's own.
    if offer.obstacles(lock) or len(offer.conda) != len(lock.conda) or _is_too_thick(offer.lacking_wheels(lock)):
        return False
    # Nor can a wheel that has overwritten another's files.
    hidden = set(offer.wheels) - {each.name for each in offer.part_of(lock).wheels}
    overlaps = files.collisions(packages.installed(offer.environment.prefix)) if hidden else []
    return not any(each.is_code and hidden & set(each.packages) and set(each.packages) - hidden for each in overlaps)


def _is_too_thick(wheels: Iterable[Wheel]) -> bool:
    return sum(each.disk_files for each in wheels if not each.build) > _MOST_FILES_OF_A_LAYER


def note_hashes(installed: Iterable[Package], base: Environment) -> None:
    hashes = (file.sha256 for package in installed for file in package.files if file.path.endswith(".py"))
    (base.prefix / _HASHES).write_bytes(b"".join(bytes.fromhex(each) for each in hashes if len(each) == 64))


def unused(home: Home) -> list[Environment]:
    used = {base.name for each in all_environments(home) if (base := each.base())}
    return [each for each in all_bases(home) if each.name not in used]


def at_site(lock: Lock, store: Home, home: Home) -> Offer | None:
    require_reachable(store.root)
    nearest = min(offers(store), key=lambda offer: offer.distance(lock), default=None)
    if nearest is None:
        reason = "it holds no complete environment"
    elif obstacles := nearest.obstacles(lock):
        reason = (
            f"its nearest environment, {nearest.environment.name}, lacks this build of {messages.some_of(obstacles)}"
        )
    else:
        return nearest
    if not os.path.exists(in_home(lock, home).environment.offer_path):  # or else it has been said, and costs nothing
        messages.warn(
            f"{lock.target.name} can't be layered over the site store {store.root}: {reason}. It is installed whole in "
            f"{home.root}, from the site's cache where that has the packages."
        )
    return None


def offers(store: Home) -> list[Offer]:
    found = {each: Offer.read(each) for each in all_environments(store) if each.is_offered()}
    for environment in (each for each in found if not found[each]):
        messages.warn(f"{environment.offer_path} is damaged, so that environment isn't used.")
    return list(filter(None, found.values()))


def require_reachable(root: Path) -> None:
    """Installing everything instead would fill the user's quota, over a typing error or a disk that is away."""
    try:
        next(Home(root).environments.iterdir(), None)
    except OSError as error:
        raise MachineCannot(
            f"There is no site store to read in {root}: {error.strerror}.",
            "Check ACCELENV_SITE, and that its disk is mounted. To do without it, unset ACCELENV_SITE, and "
            "`accelenv envs remove` any environment that is layered over it.",
        ) from None
