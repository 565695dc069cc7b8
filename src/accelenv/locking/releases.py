"""What the index and the files of a release tell: whether it is meant to be built, what it needs, and its size."""

from __future__ import annotations

import hashlib
import re
from typing import Any, Literal

from packaging.utils import InvalidSdistFilename, InvalidWheelFilename, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from accelenv.base.errors import AccelenvError, BadInput
from accelenv.base.memo import Memo
from accelenv.base.secrets import without_credentials
from accelenv.knowledge.platforms import Platform, version_numbers
from accelenv.locking import metadata
from accelenv.locking.wheel_files import PylockFile
from accelenv.model.targets import Target
from accelenv.network import footprint
from accelenv.network.downloads import Downloads
from accelenv.repository import source_package
from accelenv.tools.uv import Uv
from accelenv.tools.uv_messages import NeedsBuild

Verdict = Literal["source only", "for older Pythons", "for other systems"]


class Releases:
    def __init__(self, uv: Uv) -> None:
        indexes = " ".join(without_credentials(index.url) for index in uv.sources.wheels.with_pinned().in_order())
        # Two indexes can have different packages under one name.
        self._memo = Memo(uv.lease.home, f"releases-{hashlib.sha256(indexes.encode()).hexdigest()[:12]}")
        self._downloads, self._uv = Downloads(uv.lease, uv.sources), uv
        self._measured = Memo(uv.lease.home, "wheels")
        self._files: dict[str, list[tuple[Version, str, str, str]]] = {}

    def versions(self, name: str) -> set[Version]:
        return {version for version, *_ in self._files_of(name)}

    def verdict(self, name: str, version: str, platform: Platform, python: str) -> Verdict:
        """Why a release has no wheel here. If it has wheels elsewhere, its makers don't expect users to build it."""
        key = f"wheels {name} {version}"
        if key not in self._memo.facts:
            files = [file for each, file, *_ in self._files_of(name) if each == Version(version)]
            self._memo.keep(key, [file for file in files if file.endswith(".whl")])
        tags = [tag for file in self._memo.facts[key] for tag in parse_wheel_filename(file)[3]]
        family = "macosx.*(arm64|universal2)" if platform.is_mac else f"manylinux.*{platform.processor}"
        ours = [tag for tag in tags if re.fullmatch(family, tag.platform) and not tag.interpreter.startswith("pp")]
        if not ours:
            # Wheels for Windows or the Mac alone say little: on Linux, such a package is usually built.
            has_linux_wheels = any(re.fullmatch("manylinux.*x86_64", tag.platform) for tag in tags)
            return "for other systems" if has_linux_wheels else "source only"
        bound_to = [re.match(r"cp(\d)(\d+)", tag.abi) for tag in ours]  # None for abi3, which later Pythons take too
        are_all_older = all(each and (int(each[1]), int(each[2])) < version_numbers(python)[:2] for each in bound_to)
        return "for older Pythons" if are_all_older else "for other systems"

    def described(self) -> list[dict[str, Any]]:
        """uv's `dependency-metadata`, for each archive whose metadata uv couldn't read without building it."""
        return [fact for key, fact in self._memo.facts.items() if key.startswith("metadata ")]

    def describe(self, name: str, version: str) -> None:
        """Add a release to `described`. Raises BadInput if its archive doesn't tell."""
        url, sha256 = self._archive(name, version)
        folder = self._downloads.unpacked(self._downloads.file(url, sha256))
        package = metadata.of_source(folder, self._uv)
        row = {"name": name, "version": version, "requires-dist": package.requires, "provides-extra": package.extras}
        if package.requires_python:
            row["requires-python"] = package.requires_python
        self._memo.keep(f"metadata {name} {version}", row)

    def build_kind(self, url: str, sha256: str) -> str:
        if f"build {sha256}" not in self._memo.facts:
            folder = self._downloads.unpacked(self._downloads.file(url, sha256))
            self._memo.keep(f"build {sha256}", source_package.build_kind(folder))
        return str(self._memo.facts[f"build {sha256}"])

    def failure_to_build(self, unbuilt: NeedsBuild) -> AccelenvError:
        return self._uv.failure(unbuilt.output)

    def measure(self, file: PylockFile, vendors_target: Target | None) -> tuple[list[int], list[str]]:
        """A wheel's size, its bytes and files once installed, and the `__init__` files of its top packages."""
        sha256, sources = file["hashes"]["sha256"], self._uv.sources
        if sha256 not in self._measured.facts:
            session = (sources.of_vendor(vendors_target) if vendors_target else sources).session
            sizes, listing = footprint.measure(session, file["url"], file.get("size", 0))
            self._measured.keep(
                sha256, [sizes, [each for each in listing if each.count("/") == 1 and "/__init__" in each]]
            )
        sizes, top_packages = self._measured.facts[sha256]
        return list(sizes), top_packages

    def _archive(self, name: str, version: str) -> tuple[str, str]:
        for each, file, url, sha256 in self._files_of(name):
            if each == Version(version) and not file.endswith(".whl"):
                return url, sha256
        raise BadInput(f"The index lists no source archive of {name} {version}.")

    def _files_of(self, name: str) -> list[tuple[Version, str, str, str]]:
        if name not in self._files:
            self._files[name] = []
            for file, url, sha256 in self._downloads.index_files(name):
                try:
                    version = (parse_wheel_filename if file.endswith(".whl") else parse_sdist_filename)(file)[1]
                except (InvalidWheelFilename, InvalidSdistFilename):
                    continue  # an egg or an installer
                self._files[name].append((version, file, url, sha256))
        return self._files[name]
