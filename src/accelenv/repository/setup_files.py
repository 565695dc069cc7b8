"""setuptools' files. A setup.py that computes its requirements is run, with stand-ins for what it imports."""

from __future__ import annotations

import ast
import configparser
import json
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import packaging

from accelenv.base import processes, resources
from accelenv.base.limits import LARGEST_FILE, MOST_VALUES, PastLimit
from accelenv.base.textfiles import read_ini, read_merged_text, read_package_list, read_text
from accelenv.repository import lines, markers
from accelenv.repository.contents import Contents, Item, LeftOut, Spot, as_list
from accelenv.repository.requirements import RequirementLines

SECONDS_TO_RUN = 30
KEYWORDS = ("name", "version", "install_requires", "extras_require", "python_requires", "setup_requires")


def read(path: Path, root: Path, environ: Mapping[str, str] | None) -> Contents:
    """With no `environ`, nothing is run."""
    text, spot = read_merged_text(path), Spot(root, path)
    contents = Contents(files=[path], has_extensions=has_extensions(text))
    try:
        given = _written_arguments(text)
    except TooManyValues:
        raise PastLimit(spot.place, f"gives setup() over {MOST_VALUES:,} values") from None
    reason, opened = "", []
    if not is_packaging(text):
        given, reason = None, "it doesn't use setuptools"
    elif environ is not None and (given is None or None in given.values()):
        answer = _run(path, text, environ)
        reason, opened = answer["problem"], [Path(name) for name in answer["opened"]]
        if answer["arguments"] is not None:
            given = {
                key: (given or {}).get(key) if value is None else value for key, value in answer["arguments"].items()
            }
    arguments = given or {}
    contents.name, contents.version = str(arguments.get("name") or ""), str(arguments.get("version") or "")
    contents.build_requires = list(_strings(arguments.get("setup_requires")))
    places = _Places(spot, text, opened, contents)

    def unknown(key: str) -> Item:
        problem = f"can't be worked out{reason and f' ({reason})'}. Name a file that lists the packages with `--from`"
        return lines.fault(places.of(key), key, problem)

    def listed(key: str, value: Any) -> list[Item]:
        if value is None:
            return [unknown(key)]
        reader = RequirementLines(contents)
        return [item for line in _strings(value) for item in reader.of_line(line, places.of(line, key))]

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


def _strings(value: Any) -> Iterator[str]:
    """setuptools takes lines of text, or lists of them, with comments."""
    for each in as_list(value):
        if isinstance(each, list):
            yield from _strings(each)
        else:
            yield from filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in str(each).split("\n")))


def _run(path: Path, text: str, environ: Mapping[str, str]) -> dict[str, Any]:
    script = resources.GUEST_PACKAGE / "record_setup.py"
    libraries = Path(packaging.__file__).parent.parent
    with tempfile.TemporaryDirectory(prefix="accelenv-setup-") as scratch:
        Path(scratch, "source").write_text(text, encoding="utf-8")
        command: processes.Command = [sys.executable, "-ISB", "-Xutf8", script, path.absolute(), scratch, libraries]
        quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), processes.DEVNULL)
        try:
            with processes.started(command, environ, own_group=True, grace=0, cwd=path.parent, **quiet) as child:
                child.wait(SECONDS_TO_RUN)
            return dict(json.loads(Path(scratch, "answer").read_text(encoding="utf-8")))
        except processes.TimeoutExpired:
            problem = f"it ran for over {SECONDS_TO_RUN} seconds"
        except (OSError, ValueError):
            problem = "it ended before calling setup()"
    return {"arguments": None, "problem": problem, "opened": []}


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


class TooManyValues(Exception):
    """Variables that each repeat the one before can stand for billions."""


def is_packaging(text: str) -> bool:
    """Some repositories have a setup.py that downloads data or prepares a machine. That one is never run."""
    return bool(re.search(r"\b(setuptools|distutils|skbuild)\b", text) and re.search(r"\bsetup\b", text))


def has_extensions(text: str) -> bool:
    return bool(re.search(r"""(?m)^[^#\n]*\b(ext_modules|rust_extensions)["'\]]* *[=:](?! *(\[\]|None))""", text))


def _written_arguments(text: str) -> dict[str, Any] | None:
    """The arguments of setup(), with None for each that is computed. None if the call can't be found."""
    tree = _parsed(text)
    nodes = list(ast.walk(tree)) if tree else []
    calls = [node for node in nodes if isinstance(node, ast.Call) and _last_name(node.func) == "setup"]
    if not calls:
        return None
    if len(calls) > 1:  # which of them counts is decided as it runs
        return dict.fromkeys(["install_requires"])
    constants = _constants(nodes)
    found: dict[str, Any] = {}
    for keyword in calls[0].keywords:
        if keyword.arg is None:  # **options
            found = dict.fromkeys(["install_requires"]) | found
        elif keyword.arg == "pbr":  # which takes them from this file
            found["pbr"] = True
        elif keyword.arg in KEYWORDS:
            try:
                found[keyword.arg] = _Evaluator(constants).value(keyword.value)
            except (ValueError, TypeError, KeyError, RecursionError):
                found[keyword.arg] = None
    return found


def _parsed(text: str) -> ast.Module | None:
    without_python_2 = re.sub(r"(?m)^([ \t]*)(print|exec) +[^(\s].*", r"\1pass", text)
    for source in (text, without_python_2):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return None


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def _constants(nodes: list[ast.AST]) -> dict[str, ast.expr]:
    """The variables that are set once, and that nothing can change: they are used only in setup()'s own arguments."""
    assignments = [node for node in nodes if isinstance(node, ast.Assign)]
    values = {_last_name(node.targets[0]): node.value for node in assignments}
    calls = (node for node in nodes if isinstance(node, ast.Call) and _last_name(node.func) == "setup")
    waiting, harmless = [keyword.value for call in calls for keyword in call.keywords], set[ast.AST]()
    while waiting:
        if (node := waiting.pop()) not in harmless:
            harmless.add(node)
            if isinstance(node, ast.Name) and node.id in values:
                waiting.append(values[node.id])
            elif isinstance(node, ast.BinOp | ast.List | ast.Tuple | ast.Dict):
                waiting += (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    stored = Counter(node.id for node in names if isinstance(node.ctx, ast.Store))
    used_elsewhere = {node.id for node in names if isinstance(node.ctx, ast.Load) and node not in harmless}
    return {
        name: value
        for name, value in values.items()
        if stored[name] == 1 and (name not in used_elsewhere or isinstance(value, ast.Constant))
    }


class _Evaluator:
    def __init__(self, constants: dict[str, ast.expr]) -> None:
        self._constants = constants
        self._values = self._characters = 0

    def value(self, node: ast.expr) -> Any:
        self._values += 1
        if self._values > MOST_VALUES or self._characters > LARGEST_FILE:
            raise TooManyValues
        if isinstance(node, ast.Name):
            return self.value(self._constants[node.id])
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return self.value(node.left) + self.value(node.right)
        if isinstance(node, ast.List | ast.Tuple):
            return [self.value(each) for each in node.elts]
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            return {self.value(key or value): self.value(value) for key, value in pairs}
        literal = ast.literal_eval(node)
        self._characters += len(str(literal))
        return literal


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
