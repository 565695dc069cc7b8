"""The source files of a package that is built from a folder of the project. Their hash stands in the lock."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

# What building or version control leaves in the folder.
_NOT_SOURCE = r"\..*|build|dist|__pycache__|accelenv(-locks|\.lock)|.*\.(egg-info|pyc|o|so)"


def files(folder: Path) -> list[Path]:
    found = []
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not re.fullmatch(_NOT_SOURCE, name)]
        found += [Path(parent, name) for name in names if not re.fullmatch(_NOT_SOURCE, name)]
    return sorted(path for path in found if path.is_file())


def digest(path: Path) -> str:
    """Of a file as it is, or of a folder's sources whatever line ends git gave them."""
    if path.is_file():
        return hashlib.sha256(path.read_bytes()).hexdigest()
    whole = hashlib.sha256()
    for each in files(path):
        whole.update(os.fsencode(each.relative_to(path)) + b"\0")
        whole.update(hashlib.sha256(each.read_bytes().replace(b"\r\n", b"\n")).digest())
    return whole.hexdigest()
