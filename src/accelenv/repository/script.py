"""A script that states its own requirements, as PEP 723 has it. `run` waits for this module, so it imports late."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import as_if_saved, checked_toml, decoded

if TYPE_CHECKING:
    from accelenv.repository.contents import Contents

_START, _END = "# /// script", "# ///"


def metadata(path: Path) -> str | None:
    """As the text of a pyproject.toml, with each line where the script has it. None if the script has none."""
    content = path.read_bytes()
    if _START.encode() not in content:
        return None
    lines = [line.rstrip() for line in decoded(content).split("\n")]
    starts = [number for number, line in enumerate(lines) if line == _START]
    if not starts:
        return None
    block: list[str] = []
    for line in lines[starts[0] + 1 :]:
        if not re.match(r"#( |$)", line):
            break
        block.append(line)
    if _END not in block:
        problem = f"{path}, line {starts[0] + 1}: the script's metadata has no end."
        raise BadInput(problem, f"Begin each of its lines with `# `, and end it with `{_END}`.")
    if starts[1:]:
        raise BadInput(f"{path}, line {starts[1] + 1}: the script has metadata already.", "Join the two blocks.")
    while block.pop() != _END:  # the last one ends it
        pass
    return "\n" * starts[0] + "\n".join(["[project]", *(line[2:] for line in block), ""])


def read(path: Path, root: Path, text: str) -> Contents:
    """`text` is the script's `metadata`."""
    from accelenv.repository import pyproject
    from accelenv.repository.contents import relative, table_at

    # Without the heading, so that the keys stand as they were written.
    document = checked_toml(text.replace("[project]", "", 1), path)
    if unknown := set(document) - {"dependencies", "requires-python", "tool"}:
        raise BadInput(
            f"The metadata of {path} has the unknown key {min(unknown)[:80]!r}.",
            "It can have `dependencies`, `requires-python` and [tool.uv].",
        )
    if table_at(document, "tool", "accelenv"):
        raise BadInput(f"{path} has [tool.accelenv], which is only for projects.", "Run `accelenv init` instead.")
    with as_if_saved(path, text.encode()):
        contents = pyproject.read(path, root)
    name = relative(path, root)  # from accelenv's home, that is a long way
    contents.items = [item._replace(place=item.place.replace(name, path.name, 1)) for item in contents.items]
    return contents
