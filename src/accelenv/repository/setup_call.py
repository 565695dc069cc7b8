"""The arguments that a setup.py gives to setup(): read from its text, or recorded while it runs."""

from __future__ import annotations

import ast
import importlib.util
import json
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from accelenv.base import processes, resources
from accelenv.base.limits import LARGEST_FILE, MOST_VALUES, PastLimit

SECONDS_TO_RUN = 30


def is_packaging(text: str) -> bool:
    """Some repositories have a setup.py that downloads data or prepares a machine. That one is never run."""
    return bool(re.search(r"\b(setuptools|distutils|skbuild)\b", text) and re.search(r"\bsetup\b", text))


def strings(value: Any) -> Iterator[str]:
    """setuptools takes lines of text, or lists of them, with comments."""
    for each in value if isinstance(value, list) else [] if value is None else [value]:
        if isinstance(each, list):
            yield from strings(each)
        else:
            yield from filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in str(each).split("\n")))


def recorded(path: Path, text: str, environ: Mapping[str, str]) -> dict[str, Any]:
    """Run the text as that script. The answer has `arguments`, which may be None, `problem` and the files `opened`.

    If the script ended by itself, it also has all its `problems`, and the number of its `extensions` or None.
    """
    script = resources.GUEST_PACKAGE / "record_setup.py"
    packaging = importlib.util.find_spec("packaging")  # a job's copy of accelenv has none
    libraries = Path(packaging.origin).parent.parent if packaging and packaging.origin else script.parent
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


def written(text: str, place: str, keywords: Collection[str], needed: Collection[str]) -> dict[str, Any] | None:
    """The arguments of setup(), with None for each that is computed. None if the call can't be found.

    Those that are `needed` count as computed wherever the call may hide them.
    """
    tree = parsed(text)
    nodes = list(ast.walk(tree)) if tree else []
    calls = [node for node in nodes if isinstance(node, ast.Call) and _last_name(node.func) == "setup"]
    if not calls:
        return None
    if len(calls) > 1:  # which of them counts is decided as it runs
        return dict.fromkeys(needed)
    constants = _constants(nodes)
    found: dict[str, Any] = {}
    for keyword in calls[0].keywords:
        if keyword.arg is None:  # **options
            found = dict.fromkeys(needed) | found
        elif keyword.arg == "pbr":  # which takes them from this file
            found["pbr"] = True
        elif keyword.arg in keywords:
            try:
                found[keyword.arg] = _Evaluator(constants, place).value(keyword.value)
            except (ValueError, TypeError, KeyError, RecursionError):
                found[keyword.arg] = None
    return found


def parsed(text: str) -> ast.Module | None:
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
    def __init__(self, constants: dict[str, ast.expr], place: str) -> None:
        self._constants, self._place = constants, place
        self._values = self._characters = 0

    def value(self, node: ast.expr) -> Any:
        self._values += 1
        if self._values > MOST_VALUES or self._characters > LARGEST_FILE:
            # Variables that each repeat the one before can stand for billions.
            raise PastLimit(self._place, f"gives setup() over {MOST_VALUES:,} values")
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
