"""Correcting what a package says of its own files, where its vendor got that wrong.

The archive's sha256 is what a lock vouches for. Once the installed record agrees with the files that came out of that
archive, every later check can trust the record alone, on any machine and for any user.
"""

from __future__ import annotations

import base64
import csv
import io
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from accelenv.base.files import sha256_of
from accelenv.base.textfiles import write_files
from accelenv.environments.inspection.packages import OwnedFile, Package


def measured(prefix: Path, found: list[Package]) -> dict[str, OwnedFile]:
    """These packages' files as they are, by path."""
    return measured_paths(
        prefix, {file.path for each in found for file in each.files if not file.path.endswith(".pyc")}
    )


def measured_paths(prefix: Path, paths: Iterable[str]) -> dict[str, OwnedFile]:
    return {
        path: OwnedFile(path, sha256_of(prefix / path), (prefix / path).stat().st_size)
        for path in paths
        if (prefix / path).is_file() and not (prefix / path).is_symlink()
    }


def correct(prefix: Path, found: list[Package], actual: Mapping[str, OwnedFile]) -> None:
    """Record the `actual` files, which must be known to be as their archives have them."""
    doubted = [(package, file) for package in found for file in package.files if not _is_true(file, actual)]
    if not doubted:
        return
    # Where another package's file has won a path, the loser's record stays, as the evidence of that collision.
    won = {file.path for package in found for file in package.files if file.sha256 and _has_true_hash(file, actual)}
    first_claims: dict[str, str] = {}
    untrue: dict[str, dict[str, OwnedFile]] = defaultdict(dict)
    for package, file in doubted:
        is_first = file.path not in won and first_claims.setdefault(file.path, file.sha256) == file.sha256
        if is_first or _has_true_hash(file, actual):
            untrue[package.record][file.path] = actual[file.path]
    for record, files in untrue.items():
        if record.endswith(".json"):
            write_files({prefix / record: _corrected_conda_record(prefix / record, files)})
        else:
            write_files({prefix / record / "RECORD": _corrected_wheel_record(prefix, record, files)})


def _is_true(file: OwnedFile, actual: Mapping[str, OwnedFile]) -> bool:
    real = actual.get(file.path)
    return real is None or (file.sha256 == real.sha256 and file.size in (None, real.size))


def _has_true_hash(file: OwnedFile, actual: Mapping[str, OwnedFile]) -> bool:
    return file.path in actual and file.sha256 == actual[file.path].sha256


def _corrected_wheel_record(prefix: Path, folder: str, files: Mapping[str, OwnedFile]) -> str:
    corrected = io.StringIO()
    with (prefix / folder / "RECORD").open(newline="", encoding="utf-8") as record:
        for row in filter(None, csv.reader(record)):
            if file := files.get(os.path.normpath(f"{folder}/../{row[0]}")):
                digest = base64.urlsafe_b64encode(bytes.fromhex(file.sha256)).rstrip(b"=").decode()
                row[1:] = f"sha256={digest}", str(file.size)
            csv.writer(corrected, lineterminator="\n").writerow(row)
    return corrected.getvalue()


def _corrected_conda_record(path: Path, files: Mapping[str, OwnedFile]) -> str:
    record = json.loads(path.read_bytes())
    for entry in record["paths_data"]["paths"]:
        if file := files.get(entry.get("original_path") or entry["_path"]):
            entry |= {"sha256_in_prefix": file.sha256, "size_in_bytes": file.size}
    return json.dumps(record, indent=2)


def lists_absent_files(unpacked: Path) -> bool:
    """Of a conda package in the cache."""
    try:
        listing = json.loads((unpacked / "info/paths.json").read_bytes())
        return len(_present(unpacked, listing)) < len(listing["paths"])
    except (OSError, ValueError, KeyError, TypeError):
        return False


def unlist_absent_files(unpacked: Path) -> None:
    path = unpacked / "info/paths.json"
    listing = json.loads(path.read_bytes())
    write_files({path: json.dumps(listing | {"paths": _present(unpacked, listing)})})


def _present(unpacked: Path, listing: Any) -> list[Any]:
    return [
        entry
        for entry in listing["paths"]
        if entry.get("path_type") == "directory" or os.path.lexists(unpacked / entry["_path"])
    ]
