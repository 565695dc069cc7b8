"""Refusing a public package that has taken the place of a private one."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from accelenv.base.errors import BadInput, SourceUnavailable
from accelenv.base.messages import some_of
from accelenv.base.secrets import without_credentials
from accelenv.knowledge import servers
from accelenv.model.packages import Wheel
from accelenv.model.requirement import OtherLock
from accelenv.network.downloads import Downloads
from accelenv.network.indexes import Index, IndexSettings
from accelenv.network.session import shown

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage


def refuse(chosen: Sequence[Wheel], known: Collection[str], settings: IndexSettings, downloads: Downloads) -> None:
    """pip's rule for extra indexes allows that. `known` are the packages of accelenv's own targets."""
    searched = settings.in_order()
    if settings.is_closed or len(searched) < 2 or "index-strategy" in settings.uv_options:
        return
    public = next((index for index in searched if servers.is_public_index(index.url)), settings.public)
    wheels = [
        wheel
        for wheel in dict.fromkeys(chosen)
        if wheel.is_from_index and not (wheel.vendor or wheel.name in known or settings.pinned_index(wheel.name))
    ]
    for index in searched:
        if index.url == public.url or index.role not in ("beside", "main") or servers.has_hardware_layout(index.url):
            continue
        with ThreadPoolExecutor(8) as pool:
            verdicts = pool.map(_Rivals(index, public, downloads).has_replaced, wheels)
            replaced = sorted({wheel.name for wheel, verdict in zip(wheels, verdicts, strict=True) if verdict})
        if replaced:
            raise BadInput(
                f"{shown(index.url)} has its own {some_of(replaced)}, but the public package of that name would win.",
                "To take the private one, pin its version, or name its index in UV_INDEX or as a [[tool.uv.index]]. "
                "To take the highest version of either, set UV_INDEX_STRATEGY=unsafe-best-match.",
            )


def require_indexes_of(other: OtherLock, settings: IndexSettings) -> None:
    """Without a hash, only its index tells a package of another tool's lock from a namesake."""
    searched = {without_credentials(each.url).rstrip("/") for each in settings.with_pinned().in_order()}
    for pin in (each for each in other.pins if "://" in each.index_url and not each.hashes):
        is_public = servers.is_public_index(pin.index_url) or servers.has_hardware_layout(pin.index_url)
        if not is_public and without_credentials(pin.index_url).rstrip("/") not in searched:
            problem = f"{other.file} has {pin.name} from {shown(pin.index_url)}, which isn't searched."
            raise BadInput(problem, "Name that index in UV_INDEX, or as a [[tool.uv.index]] in pyproject.toml.")


class _Rivals:
    def __init__(self, private: Index, public: Index, downloads: Downloads) -> None:
        self._private, self._public, self._downloads = private, public, downloads

    def has_replaced(self, wheel: Wheel) -> bool:
        """A wheelhouse or a mirror has the public releases. A private package has releases or files of its own."""
        try:
            listed = self._downloads.files_on(self._private, wheel.name)
        except SourceUnavailable:  # the resolver has dealt with that
            return False
        own = [each for each in listed if "+" not in (each.version or "+")]  # +cpu is a build of the public package
        if not own or any(_is_file(each, wheel.file, wheel.sha256) for each in listed):
            return False
        public = self._downloads.files_on(self._public, wheel.name)
        hashes = {each.filename: each.digests.get("sha256", "") for each in public}
        if wheel.file not in hashes or any(_is_file(each, each.filename, hashes.get(each.filename)) for each in own):
            return False
        versions = {each.version for each in public}
        return any(each.filename in hashes or each.version not in versions for each in own)


def _is_file(file: DistributionPackage, name: str, sha256: str | None) -> bool:
    return sha256 is not None and file.filename == name and file.digests.get("sha256", sha256) == sha256
