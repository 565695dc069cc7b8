"""What one Python file or notebook takes from other modules, read from its syntax tree. Nothing is run."""

from __future__ import annotations

import ast
import gc
import json
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

# What stands between the start of its function, or of the file, and a use.
Guard = Literal[
    "",
    "script",  # `if __name__ == "__main__"`
    "condition",  # any other `if`, also `if TYPE_CHECKING`
    "try",  # the code goes on without it
]
_STRICTNESS: dict[Guard, int] = {"": 0, "script": 1, "condition": 2, "try": 3}
_CATCHES_A_MISSING_NAME = {"ImportError", "ModuleNotFoundError", "AttributeError", "Exception", "BaseException"}
_CALLED_BY_THE_FRAMEWORK = re.compile(r"__\w+__|forward|call|setup|build|\w+_step|configure_\w+|\w+_dataloader")
_IMPORT_LINE = re.compile(r"(?m)^(?:import [\w., ]+|from [\w.]+ import (?:\([\w,\s]+\)|[\w,* ]+))")
_MAGIC = re.compile(r"(?m)^([ \t]*)(?:\w+ *= *)?[%!](?!=).*(?:\\\n.*)*")
_OTHER_LANGUAGE = re.compile(r"\s*%%(?!time|capture)")
_NO_CODE = {"ctx", "op", "ops", "annotation", "returns", "type_comment", "type_params", "id", "arg", "name", "attr"}


class Use(NamedTuple):
    name: str  # in full: `jnp.ones` is jax.numpy.ones. That of a relative import starts with its dots
    module: str  # for an import, the module that it names. Empty for an attribute
    line: int  # in a notebook, the number of the cell
    guard: Guard
    function: str  # the function or class whose use runs it. Empty if importing the file does


@dataclass
class PythonFile:
    uses: list[Use] = field(default_factory=list)
    words: set[str] = field(default_factory=set)  # every name and attribute that it reads
    patched: set[str] = field(default_factory=set)  # the names of other modules that it assigns to
    is_script: bool = False  # whether it has `if __name__ == "__main__"`
    keras_backend: str = ""  # what it sets KERAS_BACKEND to
    backend_is_default: bool = False  # that is set with setdefault


def read(text: str) -> PythonFile:
    return _Reader().read([text], is_notebook=False)


def read_notebook(text: str) -> PythonFile:
    try:
        cells = ["".join(cell["source"]) if cell["cell_type"] == "code" else "" for cell in json.loads(text)["cells"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        cells = []
    code = ["" if _OTHER_LANGUAGE.match(cell) else _MAGIC.sub(r"\1pass", cell) for cell in cells]
    return _Reader().read(code, is_notebook=True)


def _parsed(text: str) -> ast.Module:
    """Of code for another Python than this one, only the imports at the left margin are read."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.Module(list(_plain_imports(text)), [])


def _plain_imports(text: str) -> Iterator[ast.stmt]:
    for found in _IMPORT_LINE.finditer(text):
        try:
            yield ast.increment_lineno(ast.parse(found[0]).body[0], text.count("\n", 0, found.start()))
        except SyntaxError:
            continue


class _Reader:
    def __init__(self) -> None:
        self._file = PythonFile()
        self._imported: dict[str, str] = {}  # what each name was imported as
        self._assigned: set[str] = set()
        self._attributes: list[tuple[str, Use]] = []  # each with the name that it starts at
        self._cell = 0

    def read(self, texts: Sequence[str], is_notebook: bool) -> PythonFile:
        for number, text in enumerate(texts, 1):
            self._cell = number if is_notebook else 0
            gc.disable()  # a syntax tree has no cycles, and searching it for some takes a third of the time
            try:
                self._text(text)
            except RecursionError:  # a chain of a thousand `elif`s
                continue
            finally:
                gc.enable()
        # A variable may have the name of a module, as `data` and `transforms` often do.
        self._file.uses += [use for start, use in self._attributes if start not in self._assigned]
        return self._file

    def _text(self, text: str) -> None:
        tree = _parsed(text)
        self._block(tree.body, "", "", "")
        for node in ast.walk(tree) if "KERAS_BACKEND" in text else ():
            self._note_backend(node)

    def _block(self, statements: Sequence[Any], guard: Guard, function: str, owner: str) -> None:
        """`owner` is the class whose body this is."""
        for node in statements:
            kind = type(node)
            if kind is ast.Import or kind is ast.ImportFrom:
                self._import(node, guard, function)
            elif kind is ast.FunctionDef or kind is ast.AsyncFunctionDef:
                self._expressions([node.args, *node.decorator_list], guard, function)
                if node.decorator_list and not owner:  # as a command line's are, which no code calls
                    self._file.words.add(node.name)
                name = owner if owner and _CALLED_BY_THE_FRAMEWORK.fullmatch(node.name) else node.name
                self._block(node.body, guard, function or name, "")
            elif kind is ast.ClassDef:
                self._expressions([*node.bases, *node.keywords, *node.decorator_list], guard, function)
                self._block(node.body, guard, function, node.name)
            elif kind is ast.If:
                self._if(node, guard, function, owner)
            elif hasattr(node, "handlers"):
                self._try(node, guard, function, owner)
            elif hasattr(node, "cases"):
                self._expressions([node.subject], guard, function)
                for case in node.cases:
                    self._block(case.body, _stricter(guard, "condition"), function, owner)
            elif hasattr(node, "body"):  # a loop or a `with`
                head = [getattr(node, name) for name in ("target", "iter", "test") if hasattr(node, name)]
                items = getattr(node, "items", [])
                self._expressions([*head, *items], guard, function)
                inner: Guard = "try" if any(_is_call_of("suppress", each.context_expr) for each in items) else guard
                self._block([*node.body, *getattr(node, "orelse", ())], inner, function, owner)
            else:
                self._expressions([node], guard, function)

    def _if(self, node: ast.If, guard: Guard, function: str, owner: str) -> None:
        self._expressions([node.test], guard, function)
        match node.test:
            case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
                self._file.is_script = True
                self._block(node.body, _stricter(guard, "script"), function, owner)
            case _:
                self._block(node.body, _stricter(guard, "condition"), function, owner)
        self._block(node.orelse, _stricter(guard, "condition"), function, owner)

    def _try(self, node: ast.Try, guard: Guard, function: str, owner: str) -> None:
        fallbacks = [each for each in node.handlers if _catches_a_missing_name(each) and not _gives_up(each)]
        start = len(self._file.uses)
        self._block([*node.body, *node.orelse], "try" if fallbacks else guard, function, owner)
        tried = {use.module.partition(".")[0] for use in self._file.uses[start:]}
        for handler in node.handlers:
            start = len(self._file.uses)
            self._block(handler.body, "try", function, owner)
            if handler in fallbacks and tried and not tried & sys.stdlib_module_names:
                # Another package stands in for the one that was tried, and one of the two must be there.
                self._file.uses[start:] = [
                    use if use.module.partition(".")[0] in tried else use._replace(guard=guard)
                    for use in self._file.uses[start:]
                ]
        self._block(node.finalbody, guard, function, owner)

    def _import(self, node: ast.Import | ast.ImportFrom, guard: Guard, function: str) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                module = name = alias.name
                local = alias.asname or name.partition(".")[0]
                meaning = name if alias.asname else local
            else:
                module = "." * node.level + (node.module or "")
                name = meaning = module if alias.name == "*" else f"{module}{'.' * bool(node.module)}{alias.name}"
                local = alias.asname or alias.name
                self._file.words.add(alias.name)
            if self._imported.setdefault(local, meaning) != meaning:
                self._assigned.add(local)
            self._file.uses.append(Use(name, module, self._cell or node.lineno, guard, function))

    def _expressions(self, waiting: list[Any], guard: Guard, function: str) -> None:
        """Most of the time goes here, so it is one loop. ast.walk alone would take longer than the parsing."""
        words = self._file.words
        while waiting:
            node = waiting.pop()
            kind = type(node)
            if kind is ast.Name:
                (words if type(node.ctx) is ast.Load else self._assigned).add(node.id)
            elif kind is ast.Attribute:
                start, parts = node, []
                while type(start) is ast.Attribute:
                    parts.append(start.attr)
                    start = start.value
                words.update(parts)
                waiting.append(start)
                if type(start) is ast.Name and start.id in self._imported:
                    name = ".".join([self._imported[start.id], *reversed(parts)])
                    if type(node.ctx) is ast.Load:
                        self._attributes.append((start.id, Use(name, "", self._cell or node.lineno, guard, function)))
                    else:
                        self._file.patched.add(name)
            elif kind is ast.arg:
                self._assigned.add(node.arg)
            elif (kind is ast.IfExp or kind is ast.BoolOp or kind is ast.Lambda) and _STRICTNESS[guard] < 2:
                self._expressions([node], "condition", function)
            elif kind is not ast.Constant:
                for name in _CHILDREN.get(kind, ()):
                    if type(child := getattr(node, name)) is list:
                        waiting += child
                    else:
                        waiting.append(child)

    def _note_backend(self, node: ast.AST) -> None:
        match node:
            case ast.Assign([ast.Subscript(slice=ast.Constant("KERAS_BACKEND"))], ast.Constant(str(name))):
                self._file.keras_backend, self._file.backend_is_default = name, False
            case ast.Call(ast.Attribute(attr="setdefault"), [ast.Constant("KERAS_BACKEND"), ast.Constant(str(name))]):
                self._file.keras_backend, self._file.backend_is_default = name, True


_CHILDREN = {
    kind: [name for name in kind._fields if name not in _NO_CODE]
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
}


def _stricter(one: Guard, other: Guard) -> Guard:
    return max(one, other, key=_STRICTNESS.__getitem__)


def _catches_a_missing_name(handler: ast.ExceptHandler) -> bool:
    named = {each.id for each in ast.walk(handler.type) if isinstance(each, ast.Name)} if handler.type else None
    return named is None or bool(named & _CATCHES_A_MISSING_NAME)


def _gives_up(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    return isinstance(last, ast.Raise) or (isinstance(last, ast.Expr) and _is_call_of("exit", last.value))


def _is_call_of(name: str, node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and name in (getattr(node.func, "id", ""), getattr(node.func, "attr", ""))
