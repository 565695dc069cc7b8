"""Packages that come from a git repository, an address or a path, and not from an index."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urldefrag

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename

from accelenv.base import secrets
from accelenv.base.errors import BadInput
from accelenv.knowledge.names import canonical_name
from accelenv.locking import releases
from accelenv.model.packages import GIT_COMMIT, Wheel
from accelenv.model.requirement import Requirement, SourcePackage, git_key
from accelenv.network.downloads import Downloads
from accelenv.repository import in_tree, source_package
from accelenv.tools import cloning, local_sources
from accelenv.tools.uv import Uv


class AddressedPackage(NamedTuple):
    wheel: Wheel  # as it goes into the lock
    metadata: SourcePackage
    tags: frozenset[Tag] = frozenset()  # of a wheel that is built already
    import_path: str = ""  # of a folder that is imported from where it is
    needs_cuda: bool = False  # to be built


class AddressedPackages:
    """Fetches each once, and reads its metadata without building it."""

    def __init__(self, uv: Uv, commits: Mapping[str, str]) -> None:
        """`commits` has what each git address meant when it was locked before, so that a branch doesn't move."""
        self._uv, self._commits = uv, commits
        self._root, self._downloads = uv.sources.local_packages, Downloads(uv.lease, uv.sources)
        self.found: dict[str, AddressedPackage] = {}

    def commits(self) -> dict[str, str]:
        return {text: each.wheel.sha256 for text, each in self.found.items() if each.wheel.git}

    def get(self, entry: Requirement) -> AddressedPackage:
        if entry.text not in self.found:
            secrets.refuse_in_locked_address(entry.text)
            fetch = {"git": self._from_git, "url": self._from_url, "path": self._from_path}[entry.kind]
            self.found[entry.text] = fetch(entry.text)
        return self.found[entry.text]

    def _from_git(self, address: str) -> AddressedPackage:
        repository, revision, folder = cloning.split_address(address)
        keys = address, git_key(repository, revision or ""), git_key(repository, None)
        known = next(filter(None, map(self._commits.get, keys[:1] if GIT_COMMIT.fullmatch(address) else keys)), None)
        checkout, commit = cloning.checkout(self._uv.lease, self._uv.sources, repository, known or revision)
        exact = f"git+{repository}@{commit}" + (f"#subdirectory={folder}" if folder else "")
        return self._of_source(checkout / folder, Wheel("", "", commit, "", git=exact))

    def _from_url(self, address: str) -> AddressedPackage:
        url, fragment = urldefrag(address)
        file = self._downloads.file(url, fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else "")
        return self._of_file(file, Wheel("", "", file.parent.name, "", url=url))

    def _from_path(self, text: str) -> AddressedPackage:
        path = self._root / text
        text = os.path.relpath(path, self._root)
        if empty := in_tree.empty_submodule_around(path, self._root):
            problem = f"{text} needs the git submodule {empty}, which is empty."
            raise BadInput(problem, f"Run `{in_tree.FILLS_SUBMODULES}`.")
        if not path.exists():
            raise BadInput(f"There is no {text}.", "If it is a git submodule, run `git submodule update --init`.")
        if path.is_file():
            return self._of_file(path, local_sources.locked(Wheel("", "", "", "", path=text), self._root))
        package = self._of_source(path, Wheel("", "", "", "", path=text))
        if package.wheel.build != "python":
            return package._replace(wheel=local_sources.locked(package.wheel, self._root))
        # With nothing to compile it is imported from where it is, so that an edit takes effect at once.
        wheel = package.wheel._replace(build="none", sha256=hashlib.sha256(package.wheel.pin.encode()).hexdigest())
        return package._replace(wheel=wheel, import_path=text)

    def _of_file(self, file: Path, wheel: Wheel) -> AddressedPackage:
        if file.suffix != ".whl":
            return self._of_source(self._downloads.unpacked(file), wheel)
        metadata = releases.metadata_of_wheel(file)
        wheel = wheel._replace(name=metadata.name, version=metadata.version)
        return AddressedPackage(wheel, metadata, parse_wheel_filename(file.name)[3])

    def _of_source(self, folder: Path, wheel: Wheel) -> AddressedPackage:
        if wheel.path and not folder.is_relative_to(self._uv.lease.scratch):  # the user's, where nothing may be built
            metadata = source_package.read(folder, self._uv.sources.environ, in_tree.name_of_folder(wheel.path))
        else:
            metadata = releases.metadata_of_source(folder, self._uv)
        name, build = canonical_name(metadata.name), source_package.build_kind(folder)
        wheel = wheel._replace(name=name, version=metadata.version, build=build)
        return AddressedPackage(wheel, metadata, needs_cuda=build != "python" and source_package.needs_cuda(folder))
