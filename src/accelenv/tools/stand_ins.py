"""Empty wheels that tell the resolver about a package which it must not fetch.

One stands for each distribution that conda provides, so that other wheels' requirements on it are
checked against conda's version. Others stand for a vendor's wheels when its index can't be reached.
"""

from __future__ import annotations

import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename

from accelenv.base.errors import BadInput
from accelenv.base.formats import require_format
from accelenv.base.textfiles import read_toml
from accelenv.model.variant import Variant
from accelenv.project import locks_folder
from accelenv.project.conda_lock import SHA256
from accelenv.project.wheel_lock import Wheel

_MEMBERS = ("METADATA", "WHEEL", "RECORD")


@dataclass(frozen=True)
class Reported:
    wheel: Wheel
    requires: list[str]


def write(folder: Path, name: str, version: str, requires: Iterable[str] = (), extras: Iterable[str] = ()) -> str:
    """Write the wheel, and return a requirement that names it."""
    stem = f"{name.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    metadata += [f"Provides-Extra: {extra}" for extra in extras]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata) + "\n")
        archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        archive.writestr(f"{stem}.dist-info/RECORD", "".join(f"{stem}.dist-info/{each},,\n" for each in _MEMBERS))
    return f"{name} @ {path.as_uri()}"


def reported_wheels(variant: Variant) -> list[Reported]:
    path = variant.folder / "reported.toml"
    if not variant.target.vendor or not path.exists():
        return []
    with locks_folder.reading(path):
        return _reported_in(path, variant.target.vendor.name)


def _reported_in(path: Path, index: str) -> list[Reported]:
    document = read_toml(path)
    require_format(document.get("format"), 1, path)
    reported = []
    try:
        for row in document["wheels"]:
            name, version, _, _ = parse_wheel_filename(row["file"])
            if not SHA256.fullmatch(row["sha256"]):
                raise ValueError
            wheel = Wheel(name, str(version), row["sha256"], row["file"], vendor=index, unverified=True)
            reported.append(Reported(wheel, list(row["requires"])))
    except (KeyError, TypeError, ValueError):
        raise BadInput(f"{path} is malformed.", "Give each wheel a `file`, `sha256` and `requires`.") from None
    return reported
