"""Two questions about files that the standard library leaves to each program. It also runs alone, on Python 3.9."""

from __future__ import annotations

import hashlib
from pathlib import Path


def children(folder: Path) -> list[Path]:
    """Sorted, and empty if the folder is absent or can't be read."""
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def sha256_of(path: Path | str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
