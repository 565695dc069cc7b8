"""A page of Markdown, reST or plain text, as its lines of code and its sentences, each with what stands before it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST_LINE = 4000
_FENCE = re.compile(r"(?:[-*+] |\d+\. )?(`{3,}|~{3,})\s*([^`]*)$|(<pre>)(?:<code>)?$")
_HEADING = re.compile(r"(#{1,6})\s*(\S.*)|<h([1-6])[^>]*>(.*)")
_LABEL = re.compile(
    r"(?:<details[^>]*>\s*)?<summary>(.*)|\*\*([^*]{1,80})\*\*:?$|(?:===|\.\. [\w-]*tab[\w-]*::) +(.*\w.*)"
)
_UNDERLINE = re.compile(r"([=~^*#+\"-])\1{2,}")
_ITEM = re.compile(r"(?:[-*+]|\d+[.)])\s+")
_PROMPT = re.compile(r"(?:\([\w.-]+\) ?)?(?:[\w@:~/.-]*\$|>{1,3}|%) +|[!%](?=[a-z])")
_COMMAND = re.compile(
    r"(?:\$ +)?(?:(?:pip3?|uv|conda|mamba) (?:install|create|env|pip|add) |python3? \S*(?:\.py|-m)\b|cd \S+$)"
)
_SHELL_LANGUAGE = re.compile(r"(?!bibtex|latex|json|ya?ml|toml|diff|c\+\+|cpp|docker)")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!\b\d\.)\s+(?=[A-Z(*\[])")


class Passage(NamedTuple):
    text: str
    line: int
    is_code: bool
    headings: tuple[str, ...]  # without the page's title
    lead: str  # for code, the sentence before it; for an item of a list, the sentence before the list
    is_item: bool = False


def passages(text: str) -> Iterator[Passage]:
    """Code comes a block at a time."""
    return _Page(text).passages()


def without_prompt(line: str) -> str:
    line = line.strip()
    prompt = _PROMPT.match(line)
    return line[prompt.end() :] if prompt else line


class _Page:
    def __init__(self, text: str) -> None:
        self._lines = [line[:_LONGEST_LINE].expandtabs(4).rstrip() for line in text.split("\n")]
        self._headings: list[tuple[int, str]] = []
        self._underlines: list[str] = []
        self._has_title = False
        self._lead = self._list_lead = ""

    def passages(self) -> Iterator[Passage]:
        number = 0
        while number < len(self._lines):
            line, end = self._at(number), number + 1
            if fence := _FENCE.match(line):
                end = self._first(end, "</pre>" if fence[3] else fence[1][:3])
                if _SHELL_LANGUAGE.match((fence[2] or "").lower()):
                    yield self._code(number + 1, end)
                end += 1
            elif line.startswith("<!--"):
                end = self._first(number, "-->") + 1
            elif self._is_code(number):
                while self._at(end) and (self._at(end - 1).endswith("\\") or self._is_code(end, continues=True)):
                    end += 1
                yield self._code(number, end)
            elif line and not line.startswith((".. code", ".. sourcecode", "::")) and not self._take_heading(number):
                while self._continues_paragraph(end):
                    end += 1
                yield from self._sentences(number, end)
            number = end

    def _at(self, number: int) -> str:
        line = self._lines[number].strip() if 0 <= number < len(self._lines) else ""
        return line.lstrip("> ") if line.startswith(">") else line

    def _first(self, start: int, mark: str) -> int:
        return next((n for n in range(start, len(self._lines)) if mark in self._lines[n]), len(self._lines))

    def _is_code(self, number: int, continues: bool = False) -> bool:
        """Indentation alone doesn't tell, as the text of a list's items has it too."""
        line = self._at(number)
        if _COMMAND.match(line):
            return True
        is_indented = self._lines[number].startswith("  ") and not _ITEM.match(line) and not _FENCE.match(line)
        return is_indented and (continues or bool(re.match(r"[#$!%]|\./|\w+=|[a-z][^`]*$", line)))

    def _continues_paragraph(self, number: int) -> bool:
        line = self._at(number)
        starts = (_FENCE, _HEADING, _LABEL, _ITEM, _COMMAND, _UNDERLINE)
        return bool(line) and not line.startswith(("<", "$ ", "|")) and not any(each.match(line) for each in starts)

    def _take_heading(self, number: int) -> bool:
        line, below = self._at(number), self._at(number + 1)
        if _UNDERLINE.fullmatch(line):
            return True
        if heading := _HEADING.match(line):
            level, text = len(heading[1] or "") or int(heading[3]), heading[2] or heading[4]
        elif _UNDERLINE.fullmatch(below):
            self._underlines += [below[0]] * (below[0] not in self._underlines)
            level, text = 2 if below[0] == "-" else self._underlines.index(below[0]) + 1, line
        elif label := _LABEL.match(line):
            level, text = 7, label[1] or label[2] or label[3] or below
        elif line.startswith("</details"):
            level, text = 7, ""
        else:
            return False
        text = _without_markup(text)
        is_title = not self._has_title and level < 7 and number < 30 and (level == 1 or number < 2)
        self._has_title |= level < 7
        self._headings = [each for each in self._headings if each[0] < level]
        # A title is the project's name, whose words mean nothing, unless the page is about one platform or feature.
        if text and (not is_title or re.search(r"(?i)install|set ?up|requirements", text)):
            self._headings.append((level, text))
        self._lead = self._list_lead = ""
        return True

    def _code(self, start: int, end: int) -> Passage:
        text = "\n".join(without_prompt(self._at(number)) for number in range(start, end))
        return Passage(text, start + 1, True, self._path(), self._lead)

    def _sentences(self, start: int, end: int) -> Iterator[Passage]:
        text = "\n".join(_without_markup(self._at(number)) for number in range(start, end))
        item = _ITEM.match(text)
        line, before = start + 1, self._list_lead if item else ""
        sentence, position = "", item.end() if item else 0
        for stop in [*(found.end() for found in _SENTENCE_END.finditer(text, position)), len(text)]:
            written, previous = text[position:stop], sentence
            sentence, position = written.replace("\n", " ").strip()[:_LONGEST_LINE], stop
            # "Optional. Run this:" says it in the sentence before.
            context = f"{before}\n{previous if item or len(previous) < 120 else ''}"
            yield Passage(sentence, line, False, self._path(), context, bool(item))
            line += written.count("\n")
        if re.search(r"\w", sentence):
            self._lead = f"{context}\n{sentence}"
        if not item and not self._lines[start].startswith(" "):
            self._list_lead = sentence if sentence.endswith(":") else ""

    def _path(self) -> tuple[str, ...]:
        return tuple(text for _, text in self._headings)


def _without_markup(text: str) -> str:
    text = re.sub(r"</?code>|`{2,3}", "`", text)
    return re.sub(
        r"\]\([^()\s]*\)|!?\[(?=[^\[\]]*\]\()|</?(?:a|b|i|p|br|h\d|em|strong|summary|div|img)\b[^<>]*>|\*\*", "", text
    )
