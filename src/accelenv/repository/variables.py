"""The environment variables that a conda file or a pixi manifest sets.

They may be secrets, so they go into no lock, and are read from the file at each start. `run` waits for this.
"""

from __future__ import annotations

import os.path
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import parse_yaml, read_package_list, read_toml

_KEY = r"""(?m)^variables ?:|["']variables["'] ?:"""


def read(root: Path, files: Iterable[object], environ: Mapping[str, str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in (root / str(name) for name in files):
        if os.path.isfile(path) and path.suffix != ".py":
            found |= _of_pixi(path, environ) if path.suffix == ".toml" else _of_conda(path)
    if odd := [name for name, value in found.items() if not re.fullmatch(r"\w+", name, re.ASCII) or "\0" in value]:
        raise BadInput(f"The dependency files set a variable {odd[0][:80]!r}, which can't be set.", "Correct it.")
    return found


def _of_conda(path: Path) -> dict[str, str]:
    text = read_package_list(path)
    document = parse_yaml(text, path) if "variables" in text and re.search(_KEY, text) else None
    table = (document.get("variables") if isinstance(document, dict) else None) or {}
    if not isinstance(table, dict):
        raise BadInput(f"`variables` in {path} is not a table.", "Write each as `NAME: value`, with no `- ` before it.")
    return {str(name): "" if value is None else str(value) for name, value in table.items()}


def _of_pixi(path: Path, environ: Mapping[str, str]) -> dict[str, str]:
    if b"activation" not in path.read_bytes():
        return {}
    from string import Template

    from accelenv.repository.contents import table_at

    document = read_toml(path)
    table = table_at(document, "activation", "env") | table_at(document, "tool", "pixi", "activation", "env")
    known = {**environ, "PIXI_PROJECT_ROOT": str(path.parent)}
    return {name: Template(str(value)).safe_substitute(known) for name, value in table.items()}
