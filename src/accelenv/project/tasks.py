"""The named commands of [tool.accelenv.tasks]. `run` waits for this module."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from accelenv.base.errors import BadInput
from accelenv.project.projects import Project

_NEEDS_A_SHELL = r"""[|&;<>()$`\\*?\[\]{}~#!\n]|^\w+=|^(cd|exec|exit|export|set|\.)\s"""
# After these, more words would be lost, or be taken for a command.
_TAKES_NO_MORE = r"(^|[\s;&|])#.*$|[;&|<>\\]$"


def table(project: Project | None) -> dict[str, Any]:
    found = project.table.get("tasks", {}) if project else {}
    if not isinstance(found, dict):
        raise BadInput(
            "`tasks` of [tool.accelenv] is not a table.", 'Write `test = "pytest -q"` under [tool.accelenv.tasks].'
        )
    return found


def command(project: Project, name: str, arguments: Sequence[str]) -> list[str]:
    """The arguments are appended as they are: no shell reads them."""
    import shlex

    task, place = table(project)[name], f"The task {name!r} in {project.pyproject}"
    words = [task.strip()] if isinstance(task, str) else task
    is_text = isinstance(words, list) and all(isinstance(each, str) and "\0" not in each for each in words)
    if not (is_text and words and words[0]):
        raise BadInput(f"{place} is not a command.", 'Write it as "pytest -q", or as ["pytest", "-q"].')
    if isinstance(task, list):
        return [*task, *arguments]
    line = words[0]
    if not re.search(_NEEDS_A_SHELL, line):
        try:
            return [*shlex.split(line), *arguments]
        except ValueError:
            raise BadInput(f"{place} has a quote that isn't closed.", "Close it.") from None
    if not arguments:
        return ["sh", "-ec", line]
    if re.search(_TAKES_NO_MORE, re.sub(r"""'[^'\n]*'|"[^"\n]*\"""", "_", line)):
        raise BadInput(f"{place} ends with a comment or a separator, so it takes no arguments.", "Take that out.")
    return ["sh", "-ec", f'{line} "$@"', name, *arguments]
