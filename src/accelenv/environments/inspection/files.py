"""Whether the files on disk are the ones that their packages recorded."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from accelenv.base.files import sha256_of
from accelenv.environments.inspection.packages import OwnedFile, Package

_Claims = dict[str, list[tuple[Package, OwnedFile]]]
_LARGE_FILE = 1 << 20


@dataclass(frozen=True)
class Damage:
    path: str
    problem: str  # "missing" or "changed"
    packages: list[str]


@dataclass(frozen=True)
class Collision:
    path: str
    packages: list[str]

    @property
    def is_code(self) -> bool:
        return bool(re.search(r"\.(py|dylib|so(\.\d+)*)$", self.path))


def damaged(
    prefix: Path, packages: list[Package], *, read_contents: bool, digests: Mapping[str, str] = {}
) -> list[Damage]:
    """Without `read_contents` only presence and size are compared, which takes a fraction of the time.

    `digests` has the sha256 of the files that the caller has just read.
    """
    claims = _claims(packages)

    def examine(path: str) -> Damage | None:
        expected, names = [file for _, file in claims[path]], [package.name for package, _ in claims[path]]
        hashes = {file.sha256 for file in expected}
        if digests.get(path) in hashes:
            return None
        try:
            size = os.lstat(f"{prefix}/{path}").st_size
            if not any(file.size in (None, size) for file in expected):
                return Damage(path, "changed", names)
            if (
                read_contents
                and "" not in hashes
                and (digests.get(path) or sha256_of(f"{prefix}/{path}")) not in hashes
            ):
                return Damage(path, "changed", names)
        except OSError:
            return Damage(path, "missing", names)
        return None

    # Threads help only with large files, where hashing releases the GIL.
    large = {path for path, owners in claims.items() if read_contents and (owners[0][1].size or 0) > _LARGE_FILE}
    with ThreadPoolExecutor(4) as pool:
        in_background = pool.map(examine, large)
        found = [*(examine(path) for path in claims if path not in large), *in_background]
    return sorted(filter(None, found), key=lambda damage: damage.path)


def collisions(packages: list[Package]) -> list[Collision]:
    """Files that two packages ship with different contents, so that one has overwritten the other's."""
    return [
        Collision(path, sorted({package.name for package, _ in owners}))
        for path, owners in sorted(claim for claim in _claims(packages).items() if len(claim[1]) > 1)
        if len({file.sha256 for _, file in owners if file.sha256}) > 1
        and len({id(package) for package, _ in owners}) > 1
    ]


def _claims(packages: list[Package]) -> _Claims:
    claims: _Claims = defaultdict(list)
    for package in packages:
        for file in package.files:
            if not file.path.endswith(".pyc"):  # Python rewrites these as it sees fit
                claims[file.path].append((package, file))
    return claims
