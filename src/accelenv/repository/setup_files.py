"""setuptools' files. A setup.py that computes its requirements is run, with stand-ins for what it imports."""

from __future__ import annotations

import configparser
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from accelenv.base.limits import LARGEST_FILE
from accelenv.base.textfiles import read_ini, read_merged_text, read_package_list, read_text
from accelenv.repository import lines, markers, setup_call
from accelenv.repository.contents import Contents, Item, LeftOut, Spot
from accelenv.repository.requirements import RequirementLines

KEYWORDS = ("name", "version", "install_requires", "extras_require", "python_requires", "setup_requires")


def read(path: Path, root: Path, environ: Mapping[str, str] | None) -> Contents:
    """With no `environ`, nothing is run."""
    text, spot = read_merged_text(path), Spot(root, path)
    contents = Contents(files=[path], has_extensions=has_extensions(text))
    given = setup_call.written(text, spot.place, KEYWORDS, ["install_requires"])
    reason, opened = "", []
    if not setup_call.is_packaging(text):
        given, reason = None, "it doesn't use setuptools"
    elif environ is not None and (given is None or None in given.values()):
        answer = setup_call.recorded(path, text, environ)
        reason, opened = answer["problem"], [Path(name) for name in answer["opened"]]
        if answer["arguments"] is not None:
            given = {
                key: (given or {}).get(key) if value is None else value for key, value in answer["arguments"].items()
            }
    arguments = given or {}
    contents.name, contents.version = str(arguments.get("name") or ""), str(arguments.get("version") or "")
    contents.build_requires = list(setup_call.strings(arguments.get("setup_requires")))
    places = _Places(spot, text, opened, contents)

    def unknown(key: str) -> Item:
        problem = f"can't be worked out{reason and f' ({reason})'}. Name a file that lists the packages with `--from`"
        return lines.fault(places.of(key), key, problem)

    def listed(key: str, value: Any) -> list[Item]:
        if value is None:
            return [unknown(key)]
        reader = RequirementLines(contents)
        return [item for line in setup_call.strings(value) for item in reader.of_line(line, places.of(line, key))]

    if isinstance(arguments.get("python_requires"), str):
        contents.items += lines.python(arguments["python_requires"], places.of("python_requires"))
    if given is None or "install_requires" in given:
        contents.items += listed("install_requires", arguments.get("install_requires"))
        contents.has_requirements = arguments.get("install_requires") is not None
    elif "pbr" in given and (path.parent / "requirements.txt").is_file():
        contents.items += RequirementLines(contents).of_line("-r requirements.txt", spot)
        contents.has_requirements = True
    if isinstance(arguments.get("extras_require"), dict):
        for key, value in arguments["extras_require"].items():
            add_extra(contents, str(key), listed("extras_require", value))
    elif "extras_require" in arguments and environ is not None:
        contents.items.append(LeftOut(places.of("extras_require").place, "the extras, which can't be worked out"))
    return contents


class _Places:
    """Finds a requirement in setup.py, or in a file that it read or imported. Those count as its own."""

    def __init__(self, spot: Spot, text: str, opened: list[Path], contents: Contents) -> None:
        self._spot = spot
        self._found: dict[str, Spot] = {}
        for number, line in enumerate(text.split("\n"), 1):
            for _, string, keyword in re.findall(r"""(["'])(.*?)\1|\b(\w+_requires?)\b|#.*""", line):
                self._found.setdefault("".join((string or keyword).split()), spot.at(number))
        for path in opened:
            if path.is_file() and path.stat().st_size < LARGEST_FILE and not path.name.lower().startswith("readme"):
                contents.files.append(path)
                for number, line in enumerate(read_package_list(path).split("\n"), 1):
                    key = "".join(re.sub(r"(^|\s)#.*", "", line).split()).strip(",").strip("\"'")
                    self._found.setdefault(key.strip("\"'"), Spot(spot.root, path, number))

    def of(self, *texts: str) -> Spot:
        for text in texts:
            key = "".join(text.split())
            if spot := self._found.get(key) or self._found.get(key.strip("\"'")):
                return spot
        return self._spot


def has_extensions(text: str) -> bool:
    return bool(re.search(r"""(?m)^[^#\n]*\b(ext_modules|rust_extensions)["'\]]* *[=:](?! *(\[\]|None))""", text))


def read_cfg(path: Path, root: Path) -> Contents:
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
