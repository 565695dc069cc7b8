"""Files of variables, in the dotenv format that uv reads. A value may be a secret, so no message quotes a line."""

from __future__ import annotations

import os
import re
from collections import ChainMap
from collections.abc import Iterable, Mapping
from pathlib import Path

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_text

_PIECE = r"""'[^'\0]*'|"(?:[^"\\\0]|\\[^\0])*"|[^\s'"\\\0]|\\[^\n\0]"""
_ASSIGNMENT = rf"(?:export[ \t]+)?(?P<name>[A-Za-z_][A-Za-z0-9_.]*)[ \t]*=[ \t]*(?P<value>(?!#)(?:{_PIECE})*|)"
_LINE = re.compile(rf"[ \t]*(?:{_ASSIGNMENT})?(?:[ \t]*(?<![^\s=])#.*|[ \t]*)(?:\n|\Z)")
_SPECIAL = r"\\(?P<escaped>(?s:.))|\$\{(?P<braced>\w+)\}|\$(?P<bare>[A-Za-z_]\w*)|\$\{"
_QUOTED = r"""'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\(?s:.))*)\""""
_ESCAPES = {"n": "\n", **{each: each for each in "\\'\"$ "}}
_QUOTE_IT = "Write NAME=value, and put a value that has a space, a quote, `\\` or `$` in single quotes."


def read(paths: Iterable[Path], environ: Mapping[str, str]) -> dict[str, str]:
    """The value of each variable that the files name. A later file overrides an earlier one, and `environ` all."""
    found, outer = dict[str, str](), dict(environ)
    for path in paths:
        text, position, own = read_text(path), 0, dict[str, str]()
        while position < len(text):
            try:
                if not (line := _LINE.match(text, position)):
                    raise ValueError("can't be read", _QUOTE_IT)
                if name := line["name"]:
                    if "\N{REPLACEMENT CHARACTER}" in line["value"]:
                        raise ValueError("is not UTF-8", "Save the file as UTF-8.")
                    written = os.fsdecode(line["value"].encode())  # the same bytes in any locale
                    value = _expanded(written, ChainMap(outer, own, found))
                    if own.setdefault(name, value) != value:  # uv would take the first, and a shell the last
                        raise ValueError(f"gives {name} a second value", "Keep one of them.")
            except ValueError as error:
                problem, remedy = error.args
                number = text.count("\n", 0, position) + 1
                raise BadInput(f"{path}, line {number}, {problem}.", remedy) from None
            position = line.end()
        found |= own
    return {name: environ.get(name, value) for name, value in found.items()}


def _expanded(value: str, known: Mapping[str, str]) -> str:
    def special(match: re.Match[str]) -> str:
        if name := match["braced"] or match["bare"]:
            return known.get(name, "")
        if match["escaped"] not in _ESCAPES:
            raise ValueError("has a `\\` or a `${` that means nothing here", _QUOTE_IT)
        return _ESCAPES[match["escaped"]]

    def piece(match: re.Match[str]) -> str:
        if match["double"] is not None:
            return re.sub(_SPECIAL, special, match["double"], flags=re.ASCII)
        return special(match) if match["single"] is None else str(match["single"])

    return re.sub(f"{_QUOTED}|{_SPECIAL}", piece, value, flags=re.ASCII)
