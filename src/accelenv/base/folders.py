"""Listing a folder where `run` waits for it. `Path.glob` takes half a millisecond to compile each pattern."""

from __future__ import annotations

from pathlib import Path


def children(folder: Path) -> list[Path]:
    """Sorted, and empty if the folder is absent or can't be read."""
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []
