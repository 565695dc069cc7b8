"""Restoring a traceback's lines from what a logger, a terminal or a web page made of them."""

from __future__ import annotations

import re

from accelenv.diagnosis.explain import wording

_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d\xa0", "''\"\" ")
_MARKDOWN = re.compile(r"^ {0,3}(?:> )*(?:`{1,3}|\*\*|\" ?(?=\w+Error))?")
_COLAB_LINK = re.compile(r"\[([^\[\]]{1,400})\]\(https?://[^ )]{1,200}\)(?= in\b)")
_FRAME = re.compile(r'File "[^"]{1,400}", line \d')
# In a traceback that has become one line: before each frame, and before each error that has a message.
_JOINTS = re.compile(
    r'\\n(?=  |[A-Z]\w+Error)|(?=File "[^"]{1,400}", line \d)|(?=During handling of|The above exception|Traceback \(m)'
    r"|(?<= )(?=(?:\w{1,40}\.){0,6}[A-Z]\w{0,50}(?:Error|Exception): )"
)
_SOURCE_IN_A_FRAME = re.compile(r'(File "[^"]+", line \d+, in(?: (?!from |import )\S+)?) +(?![\w<>]+\s*$)(\S.*)')
_PATH_IN_A_BOX = re.compile(r"│ ((?:[/~]|[A-Za-z]:\\)\S{40,400}(?: in)?) {1,2}│\s*")
_NUMBERS = re.compile(r"\d+")
_LONGEST_PREFIX = 200


class Restorer:
    """Takes a log's lines in order."""

    def __init__(self) -> None:
        self._prefix: re.Pattern[str] | None = None
        self._wrapped_path = ""

    def lines(self, line: str) -> list[str]:
        line = _MARKDOWN.sub("", _COLAB_LINK.sub(r"\1", line.translate(_QUOTES))).rstrip("`")
        line = self._without_prefix(line)
        if self._wrapped_path and line.startswith("│ "):
            gap = " " if self._wrapped_path.endswith(" in") or line.startswith("│ in ") else ""
            line = f"│ {self._wrapped_path}{gap}{line[2:]}"
        wrapped = _PATH_IN_A_BOX.fullmatch(line)
        self._wrapped_path = wrapped[1] if wrapped else ""
        return [] if wrapped else _unjoined(line)

    def _without_prefix(self, line: str) -> str:
        """What stands before a frame is the logger's, whatever its form, and so it is on the lines that follow."""
        if self._prefix and (found := self._prefix.match(line)):
            return line[found.end() :]
        frame = _FRAME.search(line, 0, _LONGEST_PREFIX + 420)
        prefix = line[: frame.start()].rstrip() if frame else ""
        # A rank's label tells the tracebacks apart, and one that is logged as a warning was survived.
        if not prefix or wording.TRACEBACK in prefix or wording.RANK.search(line[:160]) or "WARN" in prefix.upper():
            return line
        self._prefix = re.compile(r"\d+".join(map(re.escape, _NUMBERS.split(prefix))) + " ?")
        return line[len(prefix) + 1 :]


def _unjoined(line: str) -> list[str]:
    frame = _FRAME.search(line)
    if not frame or not re.search("(?:Error|Exception): ", line[frame.end() :]):
        return [line]
    parts = []
    for part in filter(str.strip, _JOINTS.split(line)):
        with_source = _SOURCE_IN_A_FRAME.match(part)
        parts += [with_source[1], f"    {with_source[2]}"] if with_source else [part]
    return parts
