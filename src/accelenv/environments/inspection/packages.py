"""The packages in an environment, and the files that each says it owns."""

from __future__ import annotations

import binascii
import csv
import json
import os
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from email.parser import HeaderParser
from itertools import takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from accelenv.environments.inspection import LAYER_BASE
from accelenv.environments.inspection import site_packages as site_packages
from accelenv.knowledge.names import canonical_name


class OwnedFile(NamedTuple):
    path: str  # relative to the prefix
    sha256: str  # empty where the package recorded none
    size: int | None


@dataclass(frozen=True)
class Package:
    kind: Literal["conda", "wheel"]
    name: str
    version: str
    files: list[OwnedFile]
    build: str = ""
    archive_sha256: str = ""
    record: str = ""  # its file in conda-meta, or its .dist-info folder, relative to the prefix


def installed(
    prefix: Path, sites: Sequence[Path] = (), *, with_base: bool = True, without: Set[str] = frozenset()
) -> list[Package]:
    """List the conda packages, and the wheels in `sites`, which defaults to the prefix's site-packages.

    `without` has records that needn't be read. A package whose record can't be read is left out, so it is reported
    as missing.
    """
    conda = list(filter(None, map(_conda_package, sorted(prefix.glob("conda-meta/*.json")))))
    from_conda = {os.path.dirname(file.path) for package in conda for file in package.files if "-info/" in file.path}
    folders = [folder for site in sites or [site_packages(prefix)] for folder in sorted(site.glob("*.dist-info"))]
    passed_over = from_conda | without
    wheels = (_wheel(path, prefix) for path in folders if os.path.relpath(path, prefix) not in passed_over)
    own = conda + list(filter(None, wheels))
    return own + _of_base(prefix, own) if with_base and (prefix / LAYER_BASE).is_symlink() else own


def _of_base(layer: Path, own: list[Package]) -> list[Package]:
    """The packages that a layer takes from its base, with their paths through its link to that."""
    # Late, because this module also runs in other people's images, which get only a few of accelenv's files.
    from accelenv.environments.inspection import layered

    shown, reinstalled = layered.shown(layer), {(each.kind, each.name, each.version) for each in own}
    return [
        replace(
            each,
            files=[file._replace(path=f"{LAYER_BASE}/{file.path}") for file in each.files],
            record=f"{LAYER_BASE}/{each.record}",
        )
        for each in installed(layer / LAYER_BASE)
        if layered.key(each.kind, each.name) in shown and (each.kind, each.name, each.version) not in reinstalled
    ]


def _conda_package(path: Path) -> Package | None:
    try:
        record = json.loads(path.read_bytes())
        files = []
        for entry in record["paths_data"]["paths"]:
            is_link = entry.get("path_type") in ("softlink", "directory")
            sha256 = "" if is_link else entry.get("sha256_in_prefix") or entry.get("sha256") or ""
            size = None if is_link or "prefix_placeholder" in entry else entry.get("size_in_bytes")
            # When two packages collide, rattler sets one's file aside and notes where it belonged.
            files.append(OwnedFile(entry.get("original_path") or entry["_path"], sha256, size))
        archive, place = record.get("sha256", ""), f"conda-meta/{path.name}"
        return Package("conda", record["name"], record["version"], files, record["build"], archive, place)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _wheel(folder: Path, prefix: Path) -> Package | None:
    try:
        with (folder / "METADATA").open(encoding="utf-8", errors="replace") as metadata:
            headers = HeaderParser().parsestr("".join(takewhile(lambda line: line != "\n", metadata)))
    except OSError:
        return None
    if not (headers["Name"] and headers["Version"]):
        return None
    name, files = canonical_name(headers["Name"]), _recorded_files(folder, prefix)
    return Package("wheel", name, headers["Version"], files, record=os.path.relpath(folder, prefix))


def _recorded_files(folder: Path, prefix: Path) -> list[OwnedFile]:
    base = os.path.relpath(folder.parent, prefix)
    try:
        with (folder / "RECORD").open(newline="", encoding="utf-8") as record:
            return [
                OwnedFile(_joined(base, path), _hex(digest), int(size) if size else None)
                for path, digest, size in filter(None, csv.reader(record))
                # Some vendors edit METADATA after writing RECORD, and no RECORD can know its own size.
                if path not in (f"{folder.name}/METADATA", f"{folder.name}/RECORD")
            ]
    except (OSError, ValueError, csv.Error):
        return [OwnedFile(f"{base}/{folder.name}/RECORD", "", -1)]  # no file has that size, so it shows as damaged


def _joined(base: str, path: str) -> str:
    # Normalising every path of a large environment would take a tenth of a second.
    return os.path.normpath(f"{base}/{path}") if "./" in path or base == "." else f"{base}/{path}"


def _hex(record_digest: str) -> str:
    algorithm, _, encoded = record_digest.partition("=")
    if algorithm != "sha256":
        return ""
    # Some vendors write hexadecimal where the standard asks for base64.
    if len(encoded) == 64:
        return encoded
    try:
        return binascii.a2b_base64(encoded.replace("-", "+").replace("_", "/") + "==").hex()
    except ValueError:
        return record_digest  # which matches no file
