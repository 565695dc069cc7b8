"""Reading text files within the limits and the formats that this release knows, and writing them all or not at all."""

from __future__ import annotations

import codecs
import contextlib
import io
import json
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accelenv.base import secrets
from accelenv.base.conflicts import refuse_markers
from accelenv.base.errors import BadInput
from accelenv.base.limits import DEEPEST, LARGEST_FILE, LONGEST_NUMBER, MOST_VALUES, PastLimit

if TYPE_CHECKING:
    from configparser import RawConfigParser

# Pipes that a shell hands over on purpose, as with `<(...)`. Any other may never end.
_STREAMS = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/", os.devnull)
_unsaved: dict[Path, bytes] = {}
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_TOO_DEEP = f"is nested over {DEEPEST} levels deep"
_TOO_LARGE_A_NUMBER = 10**LONGEST_NUMBER
_PART_OF_A_KEY = r"""\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""


def read_text(path: Path) -> str:
    content = _read_bytes(path)
    if content.startswith(_UTF_16):
        raise BadInput(f"{path} is in UTF-16.", "Save it as UTF-8.")
    return decoded(content)


def read_package_list(path: Path) -> str:
    """For pip's and conda's files. PowerShell's `>` writes UTF-16, and web pages give no-break spaces."""
    content = _read_bytes(path)
    return decoded(content, "utf-16" if content.startswith(_UTF_16) else "utf-8-sig").replace("\xa0", " ")


@contextlib.contextmanager
def as_if_saved(path: Path, content: bytes) -> Iterator[None]:
    """Meanwhile, this module reads the file as it will be. So an edit can be tried before anything is written."""
    _unsaved[path] = content
    try:
        yield
    finally:
        del _unsaved[path]


def is_file(path: Path) -> bool:
    return path in _unsaved or path.is_file()


def _read_bytes(path: Path) -> bytes:
    if path in _unsaved:
        return _unsaved[path]
    try:
        if not stat.S_ISREG(path.stat().st_mode) and not str(path).startswith(_STREAMS):
            raise BadInput(f"{path} is a folder, a pipe or a device.", "Put a plain file in its place.")
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise BadInput(f"Can't read {path}: {error.strerror}.", "Check its name and permissions.") from None
    if len(content) > LARGEST_FILE:
        raise PastLimit(path, f"is over {LARGEST_FILE // 10**6} MB")
    return content


def decoded(content: bytes, encoding: str = "utf-8-sig") -> str:
    """With Unix line ends. Everything that matters in these files is ASCII: a Latin-1 comment mustn't stop the work."""
    return io.TextIOWrapper(io.BytesIO(content), encoding, errors="replace").read()


def parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    return tomllib.loads(text)


def read_merged_text(path: Path) -> str:
    """For a format in which git's markers could pass for content."""
    text = read_text(path)
    refuse_markers(text, path)
    return text


def read_toml(path: Path, most_values: int = LARGEST_FILE) -> dict[str, Any]:
    return checked_toml(read_text(path), path, most_values)


def checked_toml(text: str, path: Path, most_values: int = LARGEST_FILE) -> dict[str, Any]:
    document = _parsed_toml(text, path)
    _require_within_limits(document, path, most_values)
    return document


def _parsed_toml(text: str, path: Path) -> dict[str, Any]:
    # Before parsing, whose time and memory grow with the square of a dotted key's length.
    long_lines = (line for line in text.split("\n") if line.count(".") >= DEEPEST)
    if any(re.search(f"(?:{_PART_OF_A_KEY}){{{DEEPEST}}}", line) for line in long_lines):
        raise PastLimit(path, _TOO_DEEP)
    try:
        return parse_toml(text)
    except RecursionError:
        raise PastLimit(path, _TOO_DEEP) from None
    except ValueError as error:
        refuse_markers(text, path)
        raise BadInput(
            f"{path} is not valid TOML: {secrets.shortened(str(error), 200)}.", "Correct that line."
        ) from None


def read_json(path: Path, remedy: str = "Correct it and try again.") -> Any:
    text = read_text(path)
    try:
        document = json.loads(text)
    except RecursionError:
        raise PastLimit(path, _TOO_DEEP) from None
    except ValueError as error:
        refuse_markers(text, path)
        raise BadInput(f"{path} is not JSON: {error if text.strip() else 'it is empty'}.", remedy) from None
    _require_within_limits(document, path)
    return document


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, path: Path, as_nodes: bool = False) -> Any:
    """PyYAML's nodes know their lines."""
    import yaml

    from accelenv.base.yaml_loader import LimitedLoader

    refuse_markers(text, path)
    try:
        loader = LimitedLoader(text, path)
        document = loader.get_single_node() if as_nodes else loader.get_single_data()
    # The others are what PyYAML raises for a value that doesn't suit its tag, such as `!!bool maybe`.
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}," if mark else str(path)
        problem = getattr(error, "problem", None) or getattr(error, "reason", None) or "it can't be parsed"
        raise BadInput(f"{place} is not valid YAML: {problem}.", "Correct it and try again.") from None
    _require_within_limits(document, path)
    return document


def read_ini(path: Path, parser: RawConfigParser) -> None:
    """Fills the parser. A message never quotes a line, which may hold a password."""
    import configparser

    text = read_merged_text(path)
    if text.count("\n") > MOST_VALUES:
        raise PastLimit(path, f"has over {MOST_VALUES:,} lines")
    try:
        # configparser's time grows with the square of a run of spaces.
        parser.read_string(re.sub(r"(?<=\S)[^\S\n]{20,}", " ", text), path.name)
    except (configparser.Error, AttributeError) as error:
        line = getattr(error, "lineno", None) or next((number for number, _ in getattr(error, "errors", ())), None)
        place = f"{path}, line {line}," if line else path
        raise BadInput(f"{place} can't be parsed.", "Write it as `key = value` lines under a [section].") from None


def _require_within_limits(document: Any, path: Path, most_values: int = LARGEST_FILE) -> None:
    level, count = [document], 0
    for _ in range(DEEPEST + 1):
        count += len(level)
        if count > most_values:
            raise PastLimit(path, f"has over {most_values:,} values")
        below: list[Any] = []
        for value in level:
            if type(value) is str:
                continue
            if isinstance(value, (dict, list, tuple)):
                below += value.values() if isinstance(value, dict) else value
            elif isinstance(value, int) and abs(value) >= _TOO_LARGE_A_NUMBER:
                raise PastLimit(path, f"has a number of over {LONGEST_NUMBER} digits")
        if not (level := below):
            return
    raise PastLimit(path, _TOO_DEEP)


def remove_drafts(paths: Iterable[Path]) -> None:
    """Remove what a `write_files` that was killed has left beside these files. No other may be under way."""
    for path in paths:
        for other in path.parent.glob(".*"):
            if re.fullmatch(rf"\.{re.escape(path.name)}\.[0-9a-f]{{8}}\.draft", other.name):
                other.unlink(missing_ok=True)


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write drafts of all the files first and then rename them, so that a full disk leaves the old files intact."""
    drafts = {path: path.with_name(f".{path.name}.{os.urandom(4).hex()}.draft") for path in contents}
    try:
        for path, text in contents.items():
            with drafts[path].open("wb") as file:
                if path.exists():
                    os.fchmod(file.fileno(), path.stat().st_mode & 0o777)
                file.write(text if isinstance(text, bytes) else text.encode(errors="backslashreplace"))
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


class NewerFormat(BadInput):
    """The file isn't damaged, so nothing may pass over it or replace it."""


def require_format(found: object, supported: int, path: Path) -> None:
    """Refuse a stored file that this release can't read whole."""
    if found is None:
        raise BadInput(f"{path} has no format number.", "Restore it from version control.")
    if type(found) is not int or found < 1:
        numbers = " or ".join(str(number) for number in range(1, supported + 1))
        raise BadInput(
            f"`format` in {path} is {found!r:.40}, which is not a format number.",
            f"Write it as {numbers}, without quotes.",
        )
    if found > supported:
        raise NewerFormat(
            f"{path} has format {found}, and this accelenv reads formats up to {supported}.",
            "A newer accelenv wrote it: upgrade accelenv.",
        )


REPORT_FORMAT = 1  # the format of the test suite's report, which is also stored in an image's verdict
LOCK_FORMAT = 1  # of accelenv.lock
