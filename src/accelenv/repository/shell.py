"""The programs that a command starts, seen through wrappers such as `env`, and through shell scripts."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_text

_DEEPEST = 4  # scripts that call scripts
_LONGEST_WORD = 2000
SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "source", "."}
PYTHON = re.compile(r"python[\d.]*|\$\{?PYTHON\w*(:-\w*)?\}?")
# Words that run the rest of their line, each with those of its options that take a value.
_WRAPPERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("if", "then", "elif", "else", "do", "while", "until", "!", "{", "nohup", "setsid"), ()),
    "exec": ("-a",),
    "env": ("-u", "--unset", "-C", "--chdir"),
    "time": ("-o", "-f"),
    "nice": ("-n",),
    "stdbuf": ("-i", "-o", "-e"),
    "timeout": ("-s", "--signal", "-k", "--kill-after"),
    "taskset": (),
    "numactl": ("-N", "-m", "-C", "-i"),
}
_WRAPPERS_WITH_AN_OPERAND = {"timeout", "taskset"}
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?[ \t]*(['\"]?)(\w+)\1([^\n]*\n).*?^\t*\2$", re.DOTALL | re.MULTILINE)
# Not shlex, which takes a `#` in a word for a comment, and can't tell a quoted `;` from a real one.
_TOKEN = re.compile(
    r"""\#[^\n]*|(?P<end>[;&|()`\n])|(?P<word>(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|()`'"\\])+)""", re.DOTALL
)


@dataclass(frozen=True)
class Call:
    """One program that is started. For Python, one of `script`, `module` and `code` says what it runs."""

    name: str
    arguments: Sequence[str]
    script: Path | None = None
    module: str = ""
    code: str = ""
    keras_backend: str = ""  # if the shell sets KERAS_BACKEND for it
    seen_in: str = ""  # the shell script's file, if it is in one


class Command(NamedTuple):
    """One simple command of a script, as it is written."""

    words: list[str]
    line: int  # where it starts, from 0
    after: str  # the operators since the command before it, such as "&&"
    depth: int  # how many brackets it is in


def commands(text: str) -> Iterator[Command]:
    text = _HERE_DOCUMENT.sub(lambda found: found[3] + "\n" * (found[0].count("\n") - 1), text) + "\n"
    words: list[str] = []
    line, counted, after, depth = 0, 0, "", 0
    for token in _TOKEN.finditer(text):
        if word := (token["word"] or "").replace("\\\n", ""):
            if not words:
                line, counted = line + text.count("\n", counted, token.start()), token.start()
            words.append("".join(shlex.split(word)) if re.search(r"""['"\\]""", word) else word)
        elif token["end"]:
            if words:
                yield Command(words, line, after, depth)
                words, after = [], ""
            after = (after + token["end"].strip())[-8:]
            depth = max(0, depth + (token["end"] == "(") - (token["end"] == ")"))


def unwrapped(words: list[str]) -> tuple[list[str], dict[str, str]]:
    """The program with its arguments, and the variables that are set before it."""
    variables = {}
    while words:
        name = os.path.basename(words[0])
        if _ASSIGNMENT.match(words[0]):
            variable, _, value = words[0].partition("=")
            variables[variable], words = value, words[1:]
        elif name == "export":
            words = [word for word in words[1:] if _ASSIGNMENT.match(word)]
        elif name in _WRAPPERS:
            words = split_options(words[1:], _WRAPPERS[name])[1][name in _WRAPPERS_WITH_AN_OPERAND :]
        else:
            break
    return words, variables


def expanded(word: str, variables: Mapping[str, str]) -> str:
    """A variable that has neither a value nor a default stays as it is written."""

    def value(found: re.Match[str]) -> str:
        return variables.get(found[1] or found[3]) or found[2] or found[0]

    return re.sub(r"\$\{(\w+)(?::?-([^{}$]*))?\}|\$(\w+)", value, word[:_LONGEST_WORD])[:_LONGEST_WORD]


def python_call(arguments: Sequence[str], folder: Path) -> Call:
    words, script, module, code = iter(arguments), None, "", ""
    for word in words:
        if not word.startswith("-"):
            script = folder / word
            break
        if option := re.fullmatch(r"-[A-Za-z]*?([mcWX])(.*)", word, re.DOTALL):  # as in -um NAME or -mNAME
            value = option[2] or next(words, "")
            if option[1] in "mc":
                module, code = (value, "") if option[1] == "m" else ("", value)
                break
    return Call("python", list(words), script, module, code)


def calls(command: Sequence[str], folder: Path) -> list[Call]:
    return list(_ScriptReader(folder).command(list(command), "", 0))


def text_of(path: Path) -> str:
    """Return "" for what is absent, too large or no text. It may exist only on the node."""
    with contextlib.suppress(BadInput, OSError, ValueError):
        return read_text(path) if path.is_file() else ""
    return ""


class _ScriptReader:
    def __init__(self, folder: Path) -> None:
        self._folder, self._backend = folder, ""
        self._read: set[Path] = set()

    def command(self, words: list[str], seen_in: str, depth: int) -> Iterator[Call]:
        words, variables = unwrapped(words)
        self._backend = variables.get("KERAS_BACKEND", self._backend)
        if not words or depth > _DEEPEST:
            return
        name, arguments = os.path.basename(words[0]) or words[0], words[1:]
        if name == "cd" and arguments and os.path.isdir(self._folder / arguments[0]):
            self._folder /= arguments[0]
        elif name in SHELLS:
            options, operands = split_options(arguments, ("-o", "-O", "-eo", "-euo", "-euxo"))
            if operands and any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in options):
                yield from self._script(operands[0], operands[2:], seen_in, depth)
            elif operands:
                yield from self._script_file(operands, depth)
        elif PYTHON.fullmatch(name):
            yield replace(python_call(arguments, self._folder), keras_backend=self._backend, seen_in=seen_in)
        else:
            path = self._folder / words[0]
            first_line = text_of(path).partition("\n")[0] if "/" in words[0] else ""
            if name.endswith(".sh") or re.match(r"#!.*\b(ba|da|z|k)?sh\b", first_line):
                yield from self._script_file(words, depth)
            script = path if name.endswith(".py") or re.match(r"#!.*python", first_line) else None
            yield Call(name, arguments, script, keras_backend=self._backend, seen_in=seen_in)

    def _script_file(self, words: list[str], depth: int) -> Iterator[Call]:
        path = self._folder / words[0]
        if path not in self._read:
            self._read.add(path)
            yield from self._script(text_of(path), words[1:], words[0], depth)

    def _script(self, text: str, arguments: list[str], seen_in: str, depth: int) -> Iterator[Call]:
        values: dict[str, list[str]] = {"@": arguments, **{str(n): [word] for n, word in enumerate(arguments, 1)}}
        for command in commands(text.replace("\r\n", "\n")):
            words: list[str] = []
            for word in command.words:
                variable = re.fullmatch(r"\$\{?(\w+|@)\}?", word)
                words += values.get(variable[1], [word]) if variable else [word]
            for name, _, value in (word.partition("=") for word in words if _ASSIGNMENT.match(word)):
                values[name] = value.split()  # as in LAUNCHER="torchrun --standalone"
            yield from self.command(words, seen_in, depth + 1)


def split_options(words: list[str], with_value: Sequence[str]) -> tuple[list[str], list[str]]:
    count = 0
    while count < len(words) and words[count].startswith("-"):
        count += 2 if words[count] in with_value else 1
    return words[:count], words[count:]
