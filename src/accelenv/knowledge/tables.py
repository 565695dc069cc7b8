"""Reading the TOML files in this folder."""

import functools
from pathlib import Path
from typing import Any

from accelenv.base.textfiles import read_toml


@functools.cache
def table(name: str) -> dict[str, Any]:
    return read_toml(Path(__file__).with_name(f"{name}.toml"))
