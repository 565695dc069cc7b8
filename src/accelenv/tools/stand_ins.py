"""Empty wheels that tell uv about a package which it must not fetch.

One stands for each distribution that conda provides, so that other wheels' requirements on it are checked against
conda's version. Others stand for packages with an address, and for a vendor's wheels when its index can't be reached.
"""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import NamedTuple

_MEMBERS = ("METADATA", "WHEEL", "RECORD")


class StandIn(NamedTuple):
    name: str
    version: str
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()

    def write(self, folder: Path) -> str:
        """Write the wheel, and return a requirement that names it."""
        stem = f"{self.name.replace('-', '_')}-{self.version}"
        path = folder / f"{stem}-py3-none-any.whl"
        metadata = ["Metadata-Version: 2.1", f"Name: {self.name}", f"Version: {self.version}"]
        metadata += [f"Requires-Dist: {requirement}" for requirement in self.requires]
        metadata += [f"Provides-Extra: {extra}" for extra in self.extras]
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata) + "\n")
            archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
            archive.writestr(f"{stem}.dist-info/RECORD", "".join(f"{stem}.dist-info/{each},,\n" for each in _MEMBERS))
        return f"{self.name} @ {path.as_uri()}"
