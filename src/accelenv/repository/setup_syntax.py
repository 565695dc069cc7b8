"""What can be told of a setup.py without running it."""

from __future__ import annotations

import ast
import re
import warnings
from collections import Counter
from typing import Any

from accelenv.base.limits import LARGEST_FILE, MOST_VALUES

KEYWORDS = ("name", "version", "install_requires", "extras_require", "python_requires", "setup_requires")


class TooManyValues(Exception):
    """Variables that each repeat the one before can stand for billions."""


def is_packaging(text: str) -> bool:
    """Some repositories have a setup.py that downloads data or prepares a machine. That one is never run."""
    return bool(re.search(r"\b(setuptools|distutils|skbuild)\b", text) and re.search(r"\bsetup\b", text))


def has_extensions(text: str) -> bool:
    return bool(re.search(r"""(?m)^[^#\n]*\b(ext_modules|rust_extensions)["'\]]* *[=:](?! *(\[\]|None))""", text))


def arguments(text: str) -> dict[str, Any] | None:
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
    """The variables that are set once and never changed."""
    changes: Counter[str] = Counter()
    values = {}
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            changes[node.id] += 1
        elif isinstance(node, ast.Attribute) or (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)):
            changes[_last_name(node.value)] += 1
        elif isinstance(node, ast.Assign):
            values[_last_name(node.targets[0])] = node.value
    return {name: value for name, value in values.items() if changes[name] == 1}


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
