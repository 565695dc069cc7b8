"""The programs that a command starts, seen through wrappers such as `env`, and through shell scripts."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_text

_DEEPEST = 4  # scripts that call scripts
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "source", "."}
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
        words = self._unwrapped(words)
        if not words or depth > _DEEPEST:
            return
        name, arguments = os.path.basename(words[0]) or words[0], words[1:]
        if name == "cd" and arguments and os.path.isdir(self._folder / arguments[0]):
            self._folder /= arguments[0]
        elif name in _SHELLS:
            options, operands = _split_options(arguments, ("-o", "-O", "-eo", "-euo", "-euxo"))
            if operands and any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in options):
                yield from self._script(operands[0], operands[2:], seen_in, depth)
            elif operands:
                yield from self._script_file(operands, depth)
        elif re.fullmatch(r"python[\d.]*|\$\{?PYTHON\w*(:-\w*)?\}?", name):
            yield self._python(arguments, seen_in)
        else:
            path = self._folder / words[0]
            first_line = text_of(path).partition("\n")[0] if "/" in words[0] else ""
            if name.endswith(".sh") or re.match(r"#!.*\b(ba|da|z|k)?sh\b", first_line):
                yield from self._script_file(words, depth)
            script = path if name.endswith(".py") or re.match(r"#!.*python", first_line) else None
            yield Call(name, arguments, script, keras_backend=self._backend, seen_in=seen_in)

    def _unwrapped(self, words: list[str]) -> list[str]:
        while words:
            name = os.path.basename(words[0])
            if _ASSIGNMENT.match(words[0]):
                if words[0].startswith("KERAS_BACKEND="):
                    self._backend = words[0].partition("=")[2]
                words = words[1:]
            elif name == "export":
                words = [word for word in words[1:] if _ASSIGNMENT.match(word)]
            elif name in _WRAPPERS:
                words = _split_options(words[1:], _WRAPPERS[name])[1][name in _WRAPPERS_WITH_AN_OPERAND :]
            else:
                break
        return words

    def _python(self, arguments: list[str], seen_in: str) -> Call:
        words, script, module, code = iter(arguments), None, "", ""
        for word in words:
            if not word.startswith("-"):
                script = self._folder / word
                break
            if option := re.fullmatch(r"-[A-Za-z]*?([mcWX])(.*)", word, re.DOTALL):  # as in -um NAME or -mNAME
                value = option[2] or next(words, "")
                if option[1] in "mc":
                    module, code = (value, "") if option[1] == "m" else ("", value)
                    break
        return Call("python", list(words), script, module, code, self._backend, seen_in)

    def _script_file(self, words: list[str], depth: int) -> Iterator[Call]:
        path = self._folder / words[0]
        if path not in self._read:
            self._read.add(path)
            yield from self._script(text_of(path), words[1:], words[0], depth)

    def _script(self, text: str, arguments: list[str], seen_in: str, depth: int) -> Iterator[Call]:
        text = _HERE_DOCUMENT.sub(r"\3", text.replace("\r\n", "\n").replace("\\\n", ""))
        values: dict[str, list[str]] = {"@": arguments, **{str(n): [word] for n, word in enumerate(arguments, 1)}}
        words: list[str] = []
        for token in _TOKEN.finditer(text + "\n"):
            if token["word"]:
                word = "".join(shlex.split(token["word"]))
                variable = re.fullmatch(r"\$\{?(\w+|@)\}?", word)
                words += values.get(variable[1], [word]) if variable else [word]
            elif token["end"]:
                for name, _, value in (word.partition("=") for word in words if _ASSIGNMENT.match(word)):
                    values[name] = value.split()  # as in LAUNCHER="torchrun --standalone"
                yield from self.command(words, seen_in, depth + 1)
                words = []


def _split_options(words: list[str], with_value: Sequence[str]) -> tuple[list[str], list[str]]:
    count = 0
    while count < len(words) and words[count].startswith("-"):
        count += 2 if words[count] in with_value else 1
    return words[:count], words[count:]
