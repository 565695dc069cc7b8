"""The markers that git leaves in a file which it couldn't merge."""

from __future__ import annotations

import re
from pathlib import Path

from accelenv.base.errors import BadInput

# Without `=======`, which is also how a README in a string underlines its titles.
_MARKER = r"(?m)^(<{7,}|>{7,}|\|{7,})(?: |$)"


class UnfinishedMerge(BadInput):
    pass


def first_marker(text: str) -> int | None:
    """The number of its line."""
    found = ("<<<<<<<" in text or ">>>>>>>" in text) and re.search(_MARKER, text)
    return text.count("\n", 0, found.start()) + 1 if found else None


def refuse_markers(text: str, path: Path) -> None:
    if line := first_marker(text):
        raise UnfinishedMerge(
            f"{path}, line {line}, has the markers of an unfinished merge.",
            "Keep the lines that you want and delete the markers. In a project, then run `accelenv lock`.",
        )


def sides(text: str) -> list[str]:
    """The text as each of the two branches would have it. One text, if they don't differ."""
    ours: list[str] = []
    theirs: list[str] = []
    receivers = [ours, theirs]
    for line in text.split("\n"):
        if re.match(_MARKER, line) or re.fullmatch("={7,}", line):
            receivers = {"<": [ours], "|": [], "=": [theirs], ">": [ours, theirs]}[line[0]]
        else:
            for lines in receivers:
                lines.append(line)
    return list(dict.fromkeys(["\n".join(ours), "\n".join(theirs)]))
