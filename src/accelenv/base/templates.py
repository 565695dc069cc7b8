"""Filling in the Jinja templates that ship with accelenv."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2


def in_folder(folder: Path) -> jinja2.Environment:
    """The templates make scripts, not HTML, so nothing is escaped unless a filter says so."""
    import jinja2

    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
