"""What a site store offers, and which of its environments a lock can be layered over."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import NamedTuple

from accelenv.base import messages
from accelenv.base.errors import MachineCannot
from accelenv.base.formats import require_format
from accelenv.base.home import Home
from accelenv.base.textfiles import read_json, write_files
from accelenv.environments.store import Environment, all_environments
from accelenv.knowledge.names import is_gpu_runtime
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel

_FORMAT = 1
# These find each other's libraries by relative paths, so they work only side by side in one folder.
_TIED_TO_THEIR_FOLDER = r"torch|tensorflow(-cpu|-gpu)?|jaxlib|intel-.*|mkl|onemkl-.*|oneccl.*"


class SiteEnvironment(NamedTuple):
    """An environment of the store, with the SHA-256 of each of its packages."""

    environment: Environment
    conda: dict[str, str]
    wheels: dict[str, str]

    def lacking_wheels(self, lock: Lock) -> list[Wheel]:
        return [each for each in lock.wheels if self.wheels.get(each.name) != each.sha256 or each.build]

    def obstacles(self, lock: Lock) -> list[str]:
        """The lock's packages that this environment doesn't have in the same build, and a layer can't supply."""
        conda = [f"{p.name} {p.version}" for p in lock.conda if self.conda.get(p.name) != p.sha256]
        wheels = [
            f"{each.name} {each.version}"
            for each in self.lacking_wheels(lock)
            if is_gpu_runtime(each.name) or re.fullmatch(_TIED_TO_THEIR_FOLDER, each.name)
        ]
        return wheels + conda

    def distance(self, lock: Lock) -> tuple[int, int, int]:
        return len(self.obstacles(lock)), len(self.lacking_wheels(lock)), len(self.conda) + len(self.wheels)


def announce(lock: Lock, environment: Environment) -> None:
    """Users take an environment only once this is written."""
    conda, wheels = ({each.name: each.sha256 for each in kind} for kind in (lock.conda, lock.wheels))
    write_files({environment.offer_path: json.dumps({"format": _FORMAT, "conda": conda, "wheels": wheels})})
    environment.offer_path.chmod(0o644)


def offers(store: Home) -> list[SiteEnvironment]:
    found = []
    for environment in all_environments(store):
        if environment.is_offered():
            document = read_json(environment.offer_path, "Tell the site's administrator.")
            match document:
                case {"format": number, "conda": dict(conda), "wheels": dict(wheels)}:
                    require_format(number, _FORMAT, environment.offer_path)
                    found.append(SiteEnvironment(environment, conda, wheels))
                case _:
                    messages.warn(f"{environment.offer_path} is damaged, so that environment isn't used.")
    return found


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
