"""The two locks of a target in envs/.

conda.lock is JSON, with one package on each line so that a relock gives a readable diff. requirements.lock is a hashed
requirements file that pip and uv read as it is. What they have no syntax for stands in `# key: value` comments.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from accelenv.base.errors import BadInput
from accelenv.base.limits import LONGEST_REQUIREMENT
from accelenv.base.textfiles import read_json, read_merged_text, require_format
from accelenv.model.packages import BUILDS, SHA256, CondaPackage, Wheel

CONDA_FORMAT = 1
RESTORE = "Restore it from version control, or delete it and run `accelenv lock`."
# 2 adds packages that are built from source, or that come from an address or a path. 3 adds development packages.
WHEELS_FORMAT = 3
UNVERIFIED = "the hash is reported, not yet checked against a download"
_PIN = re.compile(r"([a-z0-9][a-z0-9-]*)==(\w[\w.+!]*)\s+--hash=sha256:(\S+)", re.ASCII)
_COMMIT = re.compile(r"([a-z0-9][a-z0-9-]*) @ (git\+\S+@([0-9a-f]{40})(?:#\S+)?)", re.ASCII)
_ADDRESSED = re.compile(r"([a-z0-9][a-z0-9-]*) @ (https?://\S+|file:\S+)\s+--hash=sha256:([0-9a-f]{64})", re.ASCII)
_NOTE = re.compile(r"#\s*([a-z-]+):\s*(.*)")


def conda_text(packages: Sequence[CondaPackage], platform: str, digest: str) -> str:
    """`digest` is of what was asked for."""
    head = {"format": CONDA_FORMAT, "platform": platform, "spec": digest}
    rows = [
        json.dumps({key: value for key, value in package._asdict().items() if value or value == 0})
        for package in sorted(packages, key=lambda package: package.name)
    ]
    return json.dumps(head)[:-1] + ', "packages": [\n' + ",\n".join(rows) + "\n]}\n"


def load_conda(path: Path) -> tuple[list[CondaPackage], str]:
    """The packages, and the digest that `conda_text` was given."""
    document = read_json(path, RESTORE)
    try:
        require_format(document.get("format"), CONDA_FORMAT, path)
        packages = list(map(CondaPackage.of, document["packages"]))
        if not any(package.name == "python" for package in packages):
            raise ValueError("it has no python")
        return packages, document["spec"]
    except (AttributeError, KeyError, TypeError):
        raise BadInput(f"{path} is damaged: an entry is missing or has the wrong form.", RESTORE) from None
    except ValueError as error:
        raise BadInput(f"{path} is damaged: {error}.", RESTORE) from None


class WheelLock(NamedTuple):
    wheels: Sequence[Wheel]
    requires: Mapping[str, Sequence[str]]  # for each wheel, the distributions that it needs
    header: Mapping[str, str]  # the comments at the top


def wheels_text(lock: WheelLock) -> str:
    # The oldest format that can hold it, so that a relock doesn't shut out colleagues with an older accelenv.
    needed_format = 2 if any(wheel.build or wheel.url or wheel.path for wheel in lock.wheels) else 1
    lines = [
        "# Written by `accelenv lock`. Install it on top of conda.lock, whose packages it leaves out.",
        f"# format: {needed_format}",
        *(f"# {key}: {value}" for key, value in lock.header.items()),
    ]
    for wheel in sorted(lock.wheels, key=lambda wheel: wheel.name):
        if wheel.git:
            lines += [wheel.requirement, f"    # version: {wheel.version}"]
        else:
            lines += [f"{wheel.requirement} \\", f"    --hash=sha256:{wheel.sha256}"]
            lines.append(f"    # file: {wheel.file}" if wheel.is_from_index else f"    # version: {wheel.version}")
        if wheel.build:
            lines.append(f"    # build: {wheel.build}")
        if wheel.size:
            lines.append(f"    # size: {wheel.size} bytes, {wheel.disk_bytes} installed, {wheel.disk_files} files")
        if wheel.vendor:
            lines.append(f"    # index: {wheel.vendor}")
        if wheel.unverified:
            lines.append(f"    # unverified: {UNVERIFIED}")
        if wheel.name in lock.requires:
            lines.append(" ".join(["    # requires:", *lock.requires[wheel.name]]))
    return "\n".join(lines) + "\n"


def load_wheels(path: Path) -> WheelLock:
    return parse_wheels(read_merged_text(path), path)


def parse_wheels(content: str, path: Path) -> WheelLock:
    header: dict[str, str] = {}
    entries: list[tuple[int, str, dict[str, str]]] = []
    notes, unfinished = header, ""
    for number, line in enumerate(map(str.strip, content.split("\n")), start=1):
        if line.startswith("#"):
            if note := _NOTE.fullmatch(line):
                notes.setdefault(note[1], note[2])
        elif line.endswith("\\"):
            unfinished += line[:-1] + " "
        elif line or unfinished:
            notes = {}
            entries.append((number, unfinished + line, notes))
            unfinished = ""
    found = header.get("format", "")
    require_format(int(found[:9]) if found.isdecimal() else found or None, WHEELS_FORMAT, path)
    if unfinished:
        raise BadInput(f"{path} is damaged: it ends in the middle of an entry.", RESTORE)
    wheels = [_wheel(text, notes, f"{path}, line {number},") for number, text, notes in entries]
    noted = zip(wheels, (notes for _, _, notes in entries), strict=True)
    requires = {wheel.name: notes["requires"].split() for wheel, notes in noted if "requires" in notes}
    return WheelLock(wheels, requires, header)


def _wheel(text: str, notes: dict[str, str], place: str) -> Wheel:
    if len(text) > LONGEST_REQUIREMENT:
        raise BadInput(f"{place} is over {LONGEST_REQUIREMENT:,} characters long.", RESTORE)
    build = notes.get("build", "")
    if build and build not in BUILDS:
        raise BadInput(f"{place} has an unknown `build`.", RESTORE)
    if (addressed := _ADDRESSED.fullmatch(text)) and "version" in notes:
        name, address, sha256 = addressed.groups()
        wheel = Wheel(name, notes["version"], sha256, "", build=build)
        if address.startswith("file:"):
            return wheel._replace(path=unquote(address.removeprefix("file:")))
        return wheel._replace(url=address)
    if (commit := _COMMIT.fullmatch(text)) and "version" in notes:
        return Wheel(commit[1], notes["version"], commit[3], "", git=commit[2], build=build)
    pin = _PIN.fullmatch(text.split(" #")[0].strip())
    if not pin or not SHA256.fullmatch(pin[3]):
        raise BadInput(f"{place} is not `name==version --hash=sha256:<64 hexadecimal digits>`.", RESTORE)
    size, disk_bytes, disk_files, *_ = [*map(int, re.findall(r"\d{1,15}", notes.get("size", ""))), 0, 0, 0]
    return Wheel(
        name=pin[1],
        version=pin[2],
        sha256=pin[3],
        file=notes.get("file", ""),
        size=size,
        disk_bytes=disk_bytes,
        disk_files=disk_files,
        vendor=notes.get("index", ""),
        unverified="unverified" in notes,
        build=build,
    )
