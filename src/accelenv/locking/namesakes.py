"""Refusing a public package that has taken the place of a private one, as pip's rule for extra indexes allows."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from packaging.utils import parse_wheel_filename

from accelenv.base.errors import BadInput
from accelenv.base.lease import Lease
from accelenv.base.messages import some_of
from accelenv.locking.releases import tag_ranks
from accelenv.model.lock import Lock
from accelenv.network.downloads import Downloads
from accelenv.network.session import shown
from accelenv.network.sources import Sources

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage


def refuse(locks: Sequence[Lock], lease: Lease, sources: Sources) -> None:
    """Nothing tells a stranger's package from a newer release of one that the index copies, so the user must say."""
    settings = sources.wheels
    if settings.strategy == "first-index" or "index-strategy" in settings.uv_options:
        return
    wheels = {wheel.name for lock in locks for wheel in lock.wheels if wheel.is_from_index and not wheel.vendor}
    names = sorted(wheels - set(settings.pinned))
    for index in (each for each in settings.extras if each.is_private):
        listing = Downloads(lease, sources.with_only(index)).index_listing
        # A refused login has its own warning, and an index that has pip is a copy of the public one.
        if sources.session.status_of(index.page("pip")) == 401 or listing("pip"):
            continue
        with ThreadPoolExecutor(8) as pool:
            listed = dict(zip(names, pool.map(listing, names), strict=True))
        if replaced := sorted({name for lock in locks for name in _replaced(lock, listed)}):
            raise BadInput(
                f"{shown(index.url)} has {some_of(replaced)}, but the main index's package of that name would win.",
                "If it is a private package, name its index in UV_INDEX. If the index only copies public packages, "
                "set UV_INDEX_STRATEGY=unsafe-best-match.",
            )


def _replaced(lock: Lock, listed: dict[str, list[DistributionPackage]]) -> list[str]:
    platforms = {tag.platform for tag in tag_ranks(lock.platform, lock.python_version)}

    def is_rival(file: DistributionPackage) -> bool:
        """A local version, such as +cpu, is a build of the public package."""
        tags = parse_wheel_filename(file.filename)[3] if file.package_type == "wheel" else ()
        return "+" not in (file.version or "+") and (not tags or any(tag.platform in platforms for tag in tags))

    found = []
    for wheel in (each for each in lock.wheels if each.is_from_index):
        files = listed.get(wheel.name, [])
        hashes = {each.digests.get("sha256", wheel.sha256) for each in files if each.filename == wheel.file}
        if wheel.sha256 not in hashes and any(map(is_rival, files)):
            found.append(wheel.name)
    return found
