"""Which of a release's wheels works on a platform and a Python."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging import tags
from packaging.utils import parse_wheel_filename

from accelenv.knowledge.platforms import Platform, version_numbers

PylockFile = dict[str, Any]  # one of `wheels`, or `sdist`, in uv's pylock.toml


def file_name(file: PylockFile) -> str:
    return str(file.get("name") or unquote(urlsplit(file.get("url") or file["path"]).path.rpartition("/")[2]))


def best_file(package: dict[str, Any], ranks: dict[tags.Tag, int], kept: Collection[str] = ()) -> PylockFile | None:
    """A file that the lock already has wins, so that a relock changes no more than it must."""
    candidates: list[tuple[Any, PylockFile]] = []
    for file in package.get("wheels", []):
        _, _, build, file_tags = parse_wheel_filename(file_name(file))
        if fitting := [ranks[tag] for tag in file_tags if tag in ranks]:
            candidates.append(((file_name(file) in kept, -min(fitting), build), file))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def tag_ranks(platform: Platform, python_version: str) -> dict[tags.Tag, int]:
    """The wheel tags that work on the platform's floor, best first."""
    python = [int(part) for part in python_version.split(".")[:2]]
    names = _platform_tags(platform)
    interpreter = f"cp{python[0]}{python[1]}"
    abi = f"{interpreter}m" if python < [3, 8] else interpreter
    ordered = [
        *tags.cpython_tags(python, abis=[abi], platforms=names),
        *tags.compatible_tags(python, interpreter, names),
    ]
    return {tag: rank for rank, tag in reversed(list(enumerate(ordered)))}


def _platform_tags(platform: Platform) -> Sequence[str]:
    major, minor, *_ = *version_numbers(platform.floor), 0
    if platform.is_mac:
        return list(tags.mac_platforms((major, minor), platform.processor))
    old_names = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
    names: list[str] = []
    for glibc in range(minor, 4, -1):
        names += filter(None, (f"manylinux_2_{glibc}", old_names.get(glibc)))
    return [f"{name}_{platform.processor}" for name in (*names, "linux")]
