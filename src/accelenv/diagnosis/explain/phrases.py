"""Finding where each of the catalogue's phrases first occurs in a log.

They are matched on letters and digits alone, so that wrapping and quoting don't matter.
In a phrase, `*` is a gap of up to 200 letters, `#` a number, `(a|b)` a choice, `(a)?` optional and `[a-z]` a class,
which `+` repeats. Any other punctuation is ignored. A phrase that begins with `/` and has no other `/` is a regular
expression, and is matched against the original lines.
"""

from __future__ import annotations

import functools
import re
import string
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from accelenv.base import secrets
from accelenv.diagnosis.explain import passages

_KEPT = (string.ascii_letters + string.digits).encode()
_DROPPED = bytes(set(range(256)) - set(_KEPT))
_LOWER = bytes(range(256)).lower()
_TOKEN = re.compile(r"\[[a-z0-9-]+\]\+?|\)\??|[(|*]|#(?!\d)|[A-Za-z0-9]+")

_OVERLAP = 4096  # bytes that are scanned again with the next block, in case a message straddles the two
_WORD_FORMATS: dict[int, Literal["Q", "I"]] = {8: "Q", 4: "I"}
_BEFORE, _AFTER = 160, 240  # the most characters of context that are shown around a match


def squashed(text: bytes) -> bytes:
    """Keep only the letters and digits, in lower case."""
    return text.translate(_LOWER, _DROPPED)


class Phrase:
    def __init__(self, text: str) -> None:
        self.is_raw = text.startswith("/") and "/" not in text[1:]
        self._source = text[1:] if self.is_raw else ""
        tokens = [] if self.is_raw else _TOKEN.findall(text)
        runs = [""]  # the stretches of plain text outside any group, which every match must contain
        depth = 0
        for token in tokens:
            if token == "(":
                depth += 1
            elif token.startswith(")"):
                depth -= 1
            if token.isalnum() and not depth:
                runs[-1] += token.lower()
            else:
                runs.append("")
            special = {"*": ".{0,200}?", "#": "[0-9]{1,24}", "(": "(?:"}
            self._source += special.get(token, token.lower().replace("]+", "]{1,16}"))
        self.literals = [run.encode() for run in sorted(runs, key=len, reverse=True) if run]

    @functools.cached_property
    def pattern(self) -> re.Pattern[bytes]:
        """The pattern is compiled on first use, because most phrases are ruled out by their literals."""
        return re.compile(self._source.encode(), re.MULTILINE)


class LogLine(NamedTuple):
    line: int
    text: str
    surroundings: bytes = b""  # a few kilobytes of the log, with its secrets


class _Sieve:
    """Rules out most phrases in one pass over the text, instead of one pass for each of hundreds of phrases.

    The text is cut into words of 8 letters. A literal of 15 letters or more always covers one whole word, so a
    phrase can be present only if one of the text's words occurs in its longest literal. Words of 4 letters do the
    same for shorter literals.
    """

    def __init__(self, phrases: dict[str, Phrase]) -> None:
        self._by_word: dict[int, dict[int, set[str]]] = {size: defaultdict(set) for size in _WORD_FORMATS}
        self._always = set()
        for name, phrase in phrases.items():
            longest = phrase.literals[0] if phrase.literals else b""
            size = max((size for size in _WORD_FORMATS if len(longest) >= 2 * size - 1), default=0)
            if not size:
                self._always.add(name)
            for start in range(size):
                self._by_word[size][_words(longest[start:], size)[0]].add(name)

    def candidates(self, letters: bytes) -> set[str]:
        found = set(self._always)
        for size, names in self._by_word.items():
            found.update(*(names[word] for word in set(names).intersection(_words(letters, size))))
        return found


def _words(letters: bytes, size: int) -> memoryview:
    return memoryview(letters)[: len(letters) // size * size].cast(_WORD_FORMATS[size])


class Scanner:
    def __init__(self, wanted: Iterable[str]) -> None:
        self._phrases = {text: Phrase(text) for text in wanted}
        self._sieve = _Sieve(self._phrases)

    def scan(self, blocks: Iterable[bytes]) -> dict[str, LogLine]:
        found: dict[str, LogLine] = {}
        tail, line = b"\n", 0
        for block in blocks:
            text = tail + block
            letters = squashed(text)
            for name in self._sieve.candidates(letters).difference(found):
                if span := _span(self._phrases[name], text, letters):
                    found[name] = _sighting(text, *span, line)
            tail = text[-_OVERLAP:]
            line += text.count(b"\n") - tail.count(b"\n")
        return found


def _span(phrase: Phrase, text: bytes, letters: bytes) -> tuple[int, int] | None:
    if phrase.is_raw:
        if match := phrase.pattern.search(text):
            return match.start() + match[0].startswith(b"\n"), match.end()
    elif all(each in letters for each in phrase.literals) and (match := phrase.pattern.search(letters)):
        return _position(text, match.start()), _position(text, match.end() - 1)
    return None


def _position(text: bytes, letter: int) -> int:
    """Convert an index into `squashed(text)` to an index into `text`, by bisection."""
    start, end = 0, len(text)
    while end - start > 1:
        middle = (start + end) // 2
        count = len(squashed(text[start:middle]))
        if letter < count:
            end = middle
        else:
            start = middle
            letter -= count
    return start


def _sighting(text: bytes, start: int, end: int, lines_before: int) -> LogLine:
    line_start = max(text.rfind(b"\n", 0, start), text.rfind(b"\r", 0, start)) + 1
    before, matched = (part.decode(errors="replace") for part in (text[line_start:start], text[start:end]))
    # Secrets are hidden in the whole line before it is cut, because a part of one can't be recognized.
    whole = secrets.for_strangers(
        before + matched + re.split(rb"[\r\n]", text[end:], maxsplit=1)[0].decode(errors="replace")
    )
    place = whole.find(matched) if matched in whole else len(secrets.for_strangers(before))
    shown = _printable(whole[max(0, place - _BEFORE) : place + len(matched) + _AFTER])
    return LogLine(lines_before + text.count(b"\n", 0, start), shown, passages.around(text, start, end))


def shown_line(line: int, text: str) -> LogLine:
    return LogLine(line, _printable(secrets.for_strangers(text)[: _BEFORE + _AFTER]))


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in " ".join(text.split()))
