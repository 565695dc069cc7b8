"""Messages for people. They go to stderr as plain text, so that stdout holds only results."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence

from accelenv.base.secrets import hidden

_CONTROL_CHARACTERS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_quiet = False


class Held:
    """Keeps reports and warnings back, for an attempt whose result may not be the one that counts."""

    current: Held | None = None

    def __init__(self) -> None:
        self.messages: list[tuple[str, str, str]] = []

    def __enter__(self) -> Held:
        self._outer, Held.current = Held.current, self
        return self

    def __exit__(self, *_: object) -> None:
        Held.current = self._outer

    def release(self) -> None:
        for message in self.messages:
            _write_unless_held(*message)


def be_quiet() -> None:
    global _quiet
    _quiet = True


def is_quiet() -> bool:
    return _quiet


def say(text: str, *, may_hold_secrets: bool = True) -> None:
    """Progress or a routine note, which `--quiet` hides. What was dropped or left unchecked is for `warn`.

    The first search for secrets takes a twentieth of `run`'s time. Only text that is wholly our own may skip it.
    """
    if not _quiet:
        _write("accelenv:", "2", text, may_hold_secrets)


def report(text: str) -> None:
    """Part of a command's result, or a choice made for the user, which `--quiet` keeps."""
    _write_unless_held("accelenv:", "2", text)


def warn(text: str) -> None:
    _write_unless_held("warning:", "33", text)


def detail(text: str) -> None:
    _write("verbose:", "2", text)


def error(text: str) -> None:
    _write("error:", "1;31", text)


def _write_unless_held(label: str, colour: str, text: str) -> None:
    if Held.current:
        Held.current.messages.append((label, colour, text))
    else:
        _write(label, colour, text)


def _write(label: str, colour: str, text: str, may_hold_secrets: bool = True) -> None:
    if sys.stderr is None:
        return
    if sys.stderr.isatty() and not os.environ.get("NO_COLOR"):  # noqa: TID251 - errors come before any Workspace
        label = f"\x1b[{colour}m{label}\x1b[0m"
    shown = re.sub(_CONTROL_CHARACTERS, "?", hidden(text)) if may_hold_secrets else text
    print(label, shown, file=sys.stderr, flush=True)


def size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def some_of(items: Iterable[str], most: int = 5) -> str:
    names = list(items)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def columns(rows: Sequence[Sequence[str]]) -> str:
    """A table without borders, which survives a pipe, a narrow log and a copy into a bug report."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def labelled(rows: Mapping[str, str]) -> str:
    """Indented rows whose texts line up. They aren't wrapped, so that a command can be copied whole."""
    width = max(map(len, rows), default=0) + 2
    return "\n".join(f"   {plain(label) + ':':<{width}}{plain(text)}" for label, text in rows.items() if text)


def plain(text: str) -> str:
    """The text on one line, without the control characters that a terminal would obey."""
    return re.sub(_CONTROL_CHARACTERS, "?", " ".join(text.split())).encode(errors="replace").decode()


def either(choices: Iterable[str]) -> str:
    """Join the choices as in "a, b or c"."""
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


def quote(output: str, most_lines: int = 12) -> str:
    """Indent another program's output for a message, starting at its first `error:` line if it has one."""
    lines = [line.rstrip() for line in output.splitlines() if line.strip()]
    start = next((number for number, line in enumerate(lines) if line.startswith("error:")), 0)
    unique = list(dict.fromkeys(line.removeprefix("error: ") for line in lines[start:]))
    return "\n".join(f"  {line}" for line in unique[:most_lines])
