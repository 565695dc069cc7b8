"""What happened in a run: which errors it had, which of them came first, and which it survived."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from accelenv.diagnosis.explain import reading, wording
from accelenv.diagnosis.explain.frames import Frame, frame_in
from accelenv.diagnosis.explain.pasting import Restorer

_LONGEST_LINE = 2000
_LONGEST_JOINED = 30_000  # a whole traceback in one line
_LONGEST_MESSAGE = 60  # lines
_LONGEST_WARNING = 8
# Nearly every traceback passes through these, so that doesn't tie an error to a warning of theirs.
_FRAMEWORKS = {"torch", "tensorflow", "keras", "jax", "numpy", "transformers"}


@dataclass(eq=False)
class LoggedFailure:
    kind: Literal["exception", "crash", "report"]
    line: int
    text: str
    rank: str = ""
    type: str = ""
    last_frame: str = ""
    raised_from: LoggedFailure | None = None  # the first exception of its chain
    is_ignored: bool = False
    is_in_build: bool = False
    lines: dict[int, str] = field(default_factory=dict)  # its whole message
    frames: list[Frame] = field(default_factory=list)  # the innermost last

    @property
    def origin(self) -> LoggedFailure:
        return self.raised_from or self

    @property
    def is_echo(self) -> bool:
        """Whether it may only be passing on the failure of another process."""
        return self.is_ignored or bool(wording.ECHO.search(self.text))

    @property
    def may_concern_accelerators(self) -> bool:
        # The words of a package's build, of a crash or of a launcher say nothing of what went wrong.
        if self.is_in_build or self.kind != "exception" or self.is_echo:
            return True
        frame = wording.ROUTINE_IN_A_FRAME.sub(" ", self.last_frame)
        return bool(wording.ABOUT_ACCELERATORS.search(f"{self.text} {frame}"))

    @property
    def is_ordinary(self) -> bool:
        """Whether it reads as a mistake in the program or its input, which any machine would have met."""
        if wording.ORDINARY_MESSAGE.search(self.text):
            return True
        if self.may_concern_accelerators:
            return False
        is_raised_by_user = self.last_frame.startswith("own ") and " raise " in self.last_frame
        return is_raised_by_user or self.type in wording.ORDINARY_TYPES or "import name" in self.text

    def involves_the_source_of(self, warning: str) -> bool:
        """Whether it was raised in, or names, an add-on that the warning names too."""
        names = {self.last_frame.partition(" ")[0], *re.findall(r"module (?:named )?'(\w+)", self.text)}
        return not (names - _FRAMEWORKS - {"own"}).isdisjoint(re.findall(r"\w+", warning))


@dataclass
class _RankOutput:
    """Where one rank's output has got to. Ranks write to one log, so their lines are interleaved."""

    is_in_traceback: bool = False
    is_chained: bool = False
    is_ignored: bool = False
    last_frame: str = ""
    is_in_build: bool = False
    traceback_lines: list[int] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    awaits_source: bool = False
    last_exception: LoggedFailure | None = None
    open_failure: LoggedFailure | None = None
    warning_until: int = 0
    last_progress: int = 0


class Story:
    def __init__(self, lines: Iterable[tuple[int, bytes]]) -> None:
        self._failures: list[LoggedFailure] = []
        self._by_line: dict[int, LoggedFailure] = {}
        self._warnings: set[int] = set()
        self._ranks: dict[str, _RankOutput] = defaultdict(_RankOutput)
        self._finish = self._summary = 0
        self._first_rank: str | None = None
        self._printed: LoggedFailure | None = None
        restorer = Restorer()
        for number, line in lines:
            # Each carriage return redraws a progress bar, and a message may follow the last one.
            for part in line.strip(b"\r").split(b"\r")[-3:]:
                for restored in restorer.lines(part[:_LONGEST_JOINED].decode(errors="replace")):
                    self._read(number, restored[:_LONGEST_LINE])
        self._last_progress = max((rank.last_progress for rank in self._ranks.values()), default=0)
        self._last_stop = {
            each.rank: each.line for each in self._failures if each.kind != "report" and not each.is_echo
        }
        self.failures = sorted((each for each in self._failures if not self.was_survived(each)), key=self.order)
        own = [each for each in self.failures if not each.is_echo]
        self.own_failures = [each for each in own if each.kind != "report"] or own

    def _read(self, number: int, whole: str) -> None:
        text = reading.messages(whole.encode()).decode(errors="replace")
        if (printed := wording.PRINTED_ERROR.search(text)) and not wording.OPTIONAL.search(text):
            kind = (
                "AttributeError" if "attribute" in printed[0] else "TypeError" if "(" in printed[0] else "ImportError"
            )
            self._printed = LoggedFailure("exception", number, text.strip(), type=kind, lines={number: text})
        label = wording.RANK.search(whole[:160])
        rank = next(filter(None, label.groups())) if label else ""
        output = self._ranks[rank]
        if wording.ROOT_CAUSE in text:
            self._summary = number
        elif self._summary and number < self._summary + 8 and (named := wording.ROOT_CAUSE_RANK.search(text)):
            self._first_rank = named[1]

        failure, warning = _failure_in(text, number, output.is_in_traceback), wording.WARNING.search(whole)
        # The level comes before the message: a warning may quote an error, and an error may contain the word.
        if warning and not (failure and (failure.is_echo or 0 <= whole.find(failure.text[:20]) < warning.start())):
            self._warnings.add(number)
            output.open_failure, output.warning_until = None, number + _LONGEST_WARNING
            self._note_progress(output, number, text)
            return
        if wording.BUILD.search(text):
            output.is_in_build = True
        if output.is_in_traceback:
            output.traceback_lines.append(number)
        if wording.TRACEBACK in text and not failure:
            output.traceback_lines, output.frames = [], []
            output.is_in_traceback, output.open_failure, output.last_frame, output.warning_until = True, None, "", 0
        elif wording.CHAINED.search(text):
            output.is_chained = True
        elif text.startswith("Exception ignored"):
            output.is_ignored = True
        elif failure and not (failure.kind == "report" and output.is_in_traceback):
            self._begin(failure, rank)
        elif frame := wording.FRAME.search(whole):
            # Of the path, only an installed package's part counts: users' folders are often named after GPUs.
            package = wording.INSTALLED_PACKAGE.search(whole)
            output.last_frame = (
                f"{package[1]} {whole[package.start(1) :]}" if package else f"own {whole[frame.end() :]}"
            )
            output.is_in_traceback, output.awaits_source = True, frame[0].startswith('File "')
            output.frames += filter(None, [frame_in(text) or frame_in(whole)])
        elif not self._note_progress(output, number, text):
            self._continue(output, number, whole, text)

    def _note_progress(self, output: _RankOutput, number: int, text: str) -> bool:
        if wording.FINISHED.search(text):
            self._finish = number
        if (text.startswith("  ") and output.is_in_traceback) or not wording.PROGRESS.search(text):
            return False
        output.last_progress, output.open_failure, output.warning_until = number, None, 0
        return True

    def _begin(self, failure: LoggedFailure, rank: str) -> None:
        output = self._ranks[rank]
        failure.rank, failure.is_ignored, failure.is_in_build = rank, output.is_ignored, output.is_in_build
        if failure.kind == "exception":
            before = output.last_exception
            # A DataLoader quotes its worker's traceback, and some libraries quote the error that they caught.
            if before and (output.is_chained or "Caught " in before.text or output.open_failure is before):
                failure.raised_from = before.origin
            failure.last_frame, output.last_frame = output.last_frame, ""
            failure.frames, output.frames = output.frames, []
            self._by_line.update(dict.fromkeys(output.traceback_lines, failure))
            output.last_exception, output.traceback_lines = failure, []
            output.is_in_traceback = output.is_chained = output.is_ignored = False
        output.open_failure, output.warning_until = failure, 0
        self._failures.append(failure)
        self._by_line[failure.line] = failure

    def _continue(self, output: _RankOutput, number: int, whole: str, text: str) -> None:
        if output.awaits_source and re.search(r"[\[| ]DEBUG[\]| :]", whole[:80]):  # another thread's line
            return
        if output.is_in_traceback and (output.awaits_source or "->" in whole or "❱" in whole):  # a pointer at a line
            output.last_frame, output.awaits_source = f"{output.last_frame[:_LONGEST_LINE]} {whole}", False
            if output.frames:
                output.frames[-1] = output.frames[-1]._replace(source=whole.strip())
        if (failure := output.open_failure) and number < failure.line + _LONGEST_MESSAGE:
            failure.lines[number], self._by_line[number] = text, failure
            if wording.UNFINISHED.search(failure.text[-20:]):
                failure.text += f" {text.strip()}"
        elif number < output.warning_until:
            self._warnings.add(number)

    def order(self, failure: LoggedFailure) -> tuple[bool, bool, int]:
        """Sorts failures by which came first. torchrun's word on that counts for more than the order of the lines."""
        return failure.is_echo, self._first_rank not in (None, failure.rank), failure.line

    def was_survived(self, failure: LoggedFailure) -> bool:
        """Whether the same process worked on, to its end or to another failure. Job scripts say "done" regardless."""
        progress = self._ranks[failure.rank].last_progress
        return failure.line < progress <= max(self._finish, self._last_stop.get(failure.rank, 0))

    def failure_at(self, line: int, text: str) -> LoggedFailure | None:
        """The failure whose message includes this line. Its text decides if it is outside the passages."""
        if line in self._by_line or self.is_warning(line, text):
            return self._by_line.get(line)
        return _failure_in(text, line, is_in_traceback=False)

    def is_warning(self, line: int, text: str) -> bool:
        return line in self._warnings or (line not in self._by_line and bool(wording.WARNING.search(text)))

    def worked_on_after(self, line: int) -> bool:
        return line < self._last_progress

    def finished_after(self, line: int) -> bool:
        return line < min(self._last_progress, self._finish)

    @property
    def ending(self) -> list[LoggedFailure]:
        """The chain of errors that ended the run: of several ranks the first to fail, and otherwise the last."""
        failures = self.own_failures or self.failures
        failures = [each for each in failures if each.kind != "report" or not self.worked_on_after(each.line)]
        if not failures:
            return []
        of_one_rank = [each for each in failures if each.rank == failures[0].rank]
        # A process often crashes while it shuts down after an exception.
        last = ([each for each in of_one_rank if each.kind == "exception"] or of_one_rank)[-1]
        return [each for each in of_one_rank if each.origin is last.origin]

    @property
    def caught(self) -> LoggedFailure | None:
        """An error that the program caught and printed, if nothing after it shows how the run went on or ended."""
        printed = self._printed
        if not printed or self.worked_on_after(printed.line) or printed.line < self._finish:
            return None
        others = (each for each in self.ending if not each.is_echo)
        return printed if all(each.kind == "report" and printed.line in each.lines for each in others) else None


def _failure_in(text: str, line: int, is_in_traceback: bool) -> LoggedFailure | None:
    found = wording.EXCEPTION.search(text) if re.search("Error|Exception|Interrupt|Stop|Mismatch", text) else None
    while found and found["type"] in ("LoadError", "InitError"):  # Julia's wrappers
        if not (inner := wording.EXCEPTION.search(text, found.end())):
            break
        found = inner
    if found and wording.SOURCE_BEFORE_EXCEPTION.search(text, 0, found.start()):
        return None
    may_be_raised = is_in_traceback or wording.QUALIFIED_FAILURE.match(text)
    found = (
        found or wording.PLAIN_MISTAKE.match(text) or (wording.OTHER_EXCEPTION.match(text) if may_be_raised else None)
    )
    if found:
        message = text[found.start() :].strip()
        return LoggedFailure("exception", line, message, type=found["type"] or "error", lines={line: text})
    if wording.CRASH.search(text):
        return LoggedFailure("crash", line, text.strip(), lines={line: text})
    if wording.LOGGED_ERROR.search(text):
        return LoggedFailure("report", line, text.strip(), lines={line: text})
    return None
