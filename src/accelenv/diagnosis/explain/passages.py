"""The few parts of a log that are kept after it has streamed by."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from accelenv.base import secrets

_REACH = 48 << 10  # bytes kept on each side of an error
# Tracebacks have passages of their own, so that a program that logs "ERROR" all the time can't crowd them out.
_MARKS = (
    (b"Traceback (most recent call",),
    (b"Error:", b"Exception:", b"ERROR", b"error:", b"Killed", b"Segmentation fault", b"core dumped"),
)

_END = 16 << 10  # bytes kept from each end of the log
_AROUND = 4 << 10  # bytes kept on each side of a match


class Passages:
    """Keeps the text around the first and last errors, and at the end, of the blocks that pass through `watching`.

    These passages are read line by line. Neither their number nor their size grows.
    """

    def __init__(self) -> None:
        self._kept: dict[str, tuple[int, bytes]] = {}  # each with the number of its first line

    def watching(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        carried, line = b"", 1
        for block in blocks:
            text = carried + block
            # An error near the end of this block waits for the next one, which holds what follows it.
            self._keep_errors(text, line, len(carried) - _REACH, len(text) - _REACH)
            carried = text[-2 * _REACH :]
            line += text.count(b"\n", 0, len(text) - len(carried))
            yield block
        self._keep_errors(carried, line, len(carried) - _REACH, len(carried))
        self._kept["end"] = line, carried

    def _keep_errors(self, text: bytes, line: int, start: int, end: int) -> None:
        def passage(place: int) -> tuple[int, bytes]:
            begin = max(0, place - _REACH)
            return line + text.count(b"\n", 0, begin), text[begin : place + _REACH]

        for kind, marks in enumerate(_MARKS):
            span = max(0, start - 64), max(0, end)  # a mark may straddle `start`
            if (last := max(text.rfind(mark, *span) for mark in marks)) < 0:
                continue
            self._kept[f"last {kind}"] = passage(last)
            if f"first {kind}" not in self._kept:
                first = min(place for mark in marks if (place := text.find(mark, *span)) >= 0)
                self._kept[f"first {kind}"] = passage(first)

    def lines(self) -> list[tuple[int, bytes]]:
        """The lines that aren't blank, in order, with their numbers."""
        lines: dict[int, bytes] = {}
        for first, text in self._kept.values():
            for number, line in enumerate(text.split(b"\n"), first):
                if line.strip() and len(line) > len(lines.get(number, b"")):  # a passage may hold only part of a line
                    lines[number] = line
        return sorted(lines.items())


def around(text: bytes, start: int, end: int) -> bytes:
    return _whole_words(text, start - _AROUND, end + _AROUND)


def _whole_words(text: bytes, start: int, end: int) -> bytes:
    """Leave out a word that the cut would split, because a part of a secret can't be recognized."""
    part = text[max(0, start) : end]
    if start > 0:
        part = b"".join(part.split(maxsplit=1)[1:])
    if end < len(text):
        part = b"".join(part.rsplit(maxsplit=1)[:-1])
    return part


class Ends:
    """Keeps the head and the tail of the blocks that pass through `watching`, for advice to take clues from."""

    def __init__(self) -> None:
        self._head = self._tail = b""

    def watching(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._head += block[: 2 * _END + 1 - len(self._head)]
            self._tail = (self._tail + block[-_END - 1 :])[-_END - 1 :]
            yield block

    def excerpt(self, middles: Iterable[bytes]) -> str:
        """A short log whole; of a long one, the head, then `middles`, then the tail. Secrets are hidden."""
        parts = [self._head]
        if len(self._head) > 2 * _END:
            parts = [_whole_words(self._head, 0, _END), *middles, _whole_words(self._tail, 1, _END + 1)]
        return secrets.for_strangers(b"\n".join(parts).decode(errors="replace"))
