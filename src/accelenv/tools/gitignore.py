"""What .gitignore files say, for where git can't be asked: in a copy of a project, and in an image."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

_PARTS = r"\\.|(?<![^/])\*\*+/|(?<=/)\*\*+$|\*+|\[[!^]?\]?(?:\[:\w+:\]|[^\]])*\]|."
_CLASSES = {"digit": "0-9", "lower": "a-z", "upper": "A-Z", "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9", "space": r"\s"}


class Patterns:
    """The lines of one file. A name is relative to that file's folder, and a folder's name ends with a slash."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._rules: list[tuple[re.Pattern[str], bool]] = []
        for line in lines:
            pattern = re.sub(r"(?<!\\) +$", "", line)
            if pattern.strip("!/") and not pattern.startswith("#"):
                with contextlib.suppress(re.error):  # git passes over a bad pattern too
                    self._rules.insert(0, (_compiled(pattern.removeprefix("!")), not pattern.startswith("!")))

    @classmethod
    def of_folder(cls, folder: Path) -> Patterns:
        path = folder / ".gitignore"
        content = path.read_bytes() if os.path.isfile(path) else b""
        return cls(map(os.fsdecode, content.removeprefix(b"\xef\xbb\xbf").splitlines()))

    def verdict(self, name: str) -> bool | None:
        """Whether it is ignored. None if no line speaks of it."""
        return next((ignores for pattern, ignores in self._rules if pattern.fullmatch(name)), None)

    def spare(self, folder: str) -> None:
        """Forget the lines that ignore whatever is in that folder."""
        self._rules = [rule for rule in self._rules if not rule[0].fullmatch(f"{folder}\0")]


class Rules:
    """The .gitignore files from `top` down. Those above `folder` can't ignore all of it, since it was asked for."""

    def __init__(self, folder: Path, top: Path) -> None:
        self._folder = folder
        self._files: dict[str, list[tuple[str, int, Patterns]]] = {}
        self._above = []
        for parent in (each for each in folder.parents if each.is_relative_to(top)):
            patterns, inner = Patterns.of_folder(parent), f"{folder.relative_to(parent)}/"
            patterns.spare(inner)
            self._above.append((inner, 0, patterns))

    def ignore(self, name: str) -> bool:
        """By its own name, within the folder. A walk has already judged the folders that lead to it."""
        for before, cut, patterns in self._nearest_first(os.path.dirname(name.rstrip("/"))):
            if (verdict := patterns.verdict(before + name[cut:])) is not None:
                return verdict
        return False

    def _nearest_first(self, inner: str) -> list[tuple[str, int, Patterns]]:
        """Each file, with what to put before a name and how much to cut from it."""
        if inner not in self._files:
            above = self._nearest_first(os.path.dirname(inner)) if inner else self._above
            self._files[inner] = [("", len(inner) + bool(inner), Patterns.of_folder(self._folder / inner)), *above]
        return self._files[inner]


def _compiled(pattern: str) -> re.Pattern[str]:
    body = pattern.removesuffix("/")
    start = "" if "/" in body else "(?:.*/)?"
    end = "/" if pattern.endswith("/") else "/?"
    parts = "".join(map(_translated, re.finditer(_PARTS, body if start else f"/{body.removeprefix('/')}")))
    return re.compile(f"{start}{parts.removeprefix('/')}(?<!/){end}", re.DOTALL)


def _translated(match: re.Match[str]) -> str:
    part = match[0]
    if part.startswith("*"):
        is_rest = len(part) > 1 and match.string[: match.start()].endswith("/") and match.end() == len(match.string)
        return "(?:.*/)?" if part.endswith("/") else ".+" if is_rest else "[^/]*"
    if part.startswith("[") and len(part) > 2:
        members = re.sub(r"\[:(\w+):\]|[\[&~|]", lambda each: _CLASSES.get(each[1], re.escape(each[0])), part[1:-1])
        return f"(?!/)[{re.sub('^!', '^', members)}]"
    return "[^/]" if part == "?" else re.escape(part[-1])
