"""setuptools' setup.cfg."""

from __future__ import annotations

import configparser
import re
from collections.abc import Iterator
from pathlib import Path

from accelenv.base.textfiles import read_ini, read_text
from accelenv.repository import lines, markers
from accelenv.repository.contents import Contents, Item, Spot
from accelenv.repository.requirements import RequirementLines


def read(path: Path, root: Path) -> Contents:
    text, spot = read_text(path), Spot(root, path)
    parser = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True)
    read_ini(path, parser)
    numbers: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        numbers.setdefault(line.strip(), number)
        numbers.setdefault(line.partition("=")[2].strip(), number)

    def option(section: str, key: str) -> str:
        values = (parser.get(section, name, fallback="") for name in (key, key.replace("_", "-")))
        return next(filter(None, values), "")

    def listed(value: str) -> Iterator[Item]:
        reader = RequirementLines(contents)
        for line in filter(None, value.split("\n")):
            here = spot.at(numbers.get(line, 0))
            if line.startswith("file:") and not line.startswith("file:/"):
                parts = [f"-r {name.strip()}" for name in line.removeprefix("file:").split(",")]
            else:
                # On one line, a semicolon separates packages, unless a marker follows it.
                parts = re.split(r""";(?![^;]*["'])""", re.sub(r"\s#.*", "", line))
            for part in parts:
                yield from reader.of_line(part, here)

    version = option("metadata", "version")
    contents = Contents(files=[path], name=option("metadata", "name"), version="" if ":" in version else version)
    contents.build_requires = [line for line in option("options", "setup_requires").split("\n") if line]
    if python := option("options", "python_requires") or option("metadata", "python_requires"):
        contents.items += lines.python(python, spot.at(numbers.get(python, 0)))
    if required := option("options", "install_requires"):
        contents.items += listed(required)
        contents.has_requirements = True
    if parser.has_section("options.extras_require"):
        for key, value in parser.items("options.extras_require"):
            add_extra(contents, key, list(listed(value or "")))
    return contents


def add_extra(contents: Contents, key: str, items: list[Item]) -> None:
    """setuptools takes `name`, `name:marker` and `:marker`. The last is no extra: it is always required there."""
    name, _, marker = key.partition(":")
    target = contents.extra(name.strip()) if name.strip() else contents.items
    target += [markers.only_where(item, marker.strip()) for item in items]
