"""How a trial ended, and whether one got further than another."""

from __future__ import annotations

import enum
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_HEADING = re.compile(r"Traceback \(most recent call last\)|(?:Current thread|Thread) \S+ .*most recent call first")
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+),? in (\S+)')
_INSTALLED = re.compile(r"/(?:site|dist)-packages/|/lib/python\d|/accelenv_guest/|^<(?!string>)")


class Stage(enum.IntEnum):
    """Where it failed."""

    LOCK = 1
    INSTALL = 2
    RUN = 3
    PASSED = 4


class Progress(enum.IntEnum):
    EARLIER = -1
    LEVEL = 0  # in the same statement, or there is no telling
    LATER = 1


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Outcome(NamedTuple):
    stage: Stage
    log: str = ""
    lines_printed: int = 0  # on stdout. stderr would count the warnings of one release and not of another
    frames: Sequence[Frame] = ()  # those of the user's own code, the outermost first
    was_cut_short: bool = False  # by --max-steps
    met_a_limit: bool = False  # of the simulator

    @property
    def has_passed(self) -> bool:
        return self.stage == Stage.PASSED

    def compared_to(self, earlier: Outcome) -> Progress:
        if self.stage != earlier.stage:
            return _order(self.stage, earlier.stage)
        by_output = _order(self.lines_printed, earlier.lines_printed)
        for ours, theirs in zip(self.frames, earlier.frames, strict=False):
            if (ours.file, ours.function) != (theirs.file, theirs.function):
                break
            if ours.line != theirs.line:
                # An earlier line can be a later turn of a loop, and then more was printed.
                is_later = ours.line > theirs.line or by_output == Progress.LATER
                return Progress.LATER if is_later else Progress.EARLIER
        return by_output


def _order(ours: int, theirs: int) -> Progress:
    return Progress((ours > theirs) - (ours < theirs))


def own_frames(log: str, home: Path) -> list[Frame]:
    """From the last traceback that has any. A launcher's comes after the program's, and has none."""
    headings = list(_HEADING.finditer(log))
    ends = [*(each.start() for each in headings[1:]), len(log)]
    for heading, end in reversed(list(zip(headings, ends, strict=False))):
        frames = [Frame(file, int(line), name) for file, line, name in _FRAME.findall(log, heading.end(), end)]
        own = [each for each in frames if not (_INSTALLED.search(each.file) or Path(each.file).is_relative_to(home))]
        if own:
            return own[::-1] if heading[0].endswith("first") else own
    return []
