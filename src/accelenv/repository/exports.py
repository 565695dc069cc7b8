"""What a module's source defines, and whether it may define more than can be seen. Nothing is run."""

from __future__ import annotations

import ast
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from accelenv.repository.export_tables import Keys, keys_of, loop_variables, serves, strings_in, union, withdrawn_in

# Any other decorator may add attributes, or take keywords of its own.
_PLAIN_DECORATORS = {"staticmethod", "classmethod", "abstractmethod", "overload", "override", "final", "no_grad"}
_PLAIN_BASES = {"object", "ABC", "ABCMeta", "Generic", "Protocol"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_PARSING = threading.Lock()  # neither the filter of warnings nor, in some Pythons, the parser is safe in threads


class Reference(NamedTuple):
    """Another name for what `attributes` lead to in `module`."""

    module: str
    attributes: tuple[str, ...] = ()


class Function(NamedTuple):
    keywords: frozenset[str]
    takes_any: bool
    is_decorated: bool


@dataclass(eq=False)
class Class:
    bases: list[Reference | None]
    members: dict[str, list[Definition]]
    is_decorated: bool  # or has a metaclass
    is_open: bool  # it may have attributes that aren't among the members


Definition = Reference | Function | Class | None  # None for any other value


@dataclass
class Exports:
    names: dict[str, list[Definition]] = field(default_factory=dict)  # several, from the branches of an `if` or `try`
    stars: list[str] = field(default_factory=list)  # the modules of `from module import *`
    typed_stars: list[str] = field(default_factory=list)  # those under `if TYPE_CHECKING`
    tables: dict[str, Keys] = field(default_factory=dict)
    is_open: bool = False  # it makes names at run time
    is_declared: bool = False  # it spells out for type checkers what it makes at run time
    stand_in: Reference | None = None  # the class whose instance it puts in its own place
    getattr_function: ast.FunctionDef | None = None
    served: set[str] = field(default_factory=set)  # given to a factory of `__getattr__`
    withdrawn: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)  # those at its top level, which may be names
    set_elsewhere: set[str] = field(default_factory=set)  # attributes that it gives to other modules
    affixes: set[str] = field(default_factory=set)  # by which the `__getattr__` of a class tells names apart

    def serves(self, name: str) -> bool | None:
        """Whether `__getattr__` gives it. None if the source doesn't tell."""
        return serves(self.getattr_function, name, self.tables) if self.getattr_function else name in self.served


def exports_of(source: bytes, module: str, is_package: bool) -> Exports:
    reader = _Reader(module, is_package)
    try:
        with _PARSING, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
        return reader.read(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Exports(is_open=True)


class _Reader:
    def __init__(self, module: str, is_package: bool) -> None:
        self._module, self._package = module, module if is_package else module.rpartition(".")[0]
        self._found = Exports()
        self._functions: dict[str, ast.AST] = {}  # those not yet seen to be used at import
        self._withdrawn: dict[str, set[str]] = {}  # by table
        self._table_strings: dict[str, set[str]] = {}
        self._is_typing = False
        self._assigned: set[str] = set()  # in the current block, where a new value takes the old one's place

    def read(self, tree: ast.Module) -> Exports:
        for statement in tree.body:
            self._statement(statement)
            if isinstance(statement, ast.Delete):  # under a condition, the name may stay
                for target in statement.targets:
                    self._found.names.pop(_last_name(target) if isinstance(target, ast.Name) else "", None)
        for node in _statements_in(tree.body):
            for name in node.names if isinstance(node, ast.Global) else ():
                self._bind(name)
        return self._found

    def _bind(self, name: str, definition: Definition = None) -> None:
        self._found.names.setdefault(name, []).append(definition)

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        outer, self._assigned = self._assigned, set()
        for statement in statements:
            self._statement(statement)
        self._assigned = outer

    def _statement(self, node: ast.stmt) -> None:
        found = self._found
        match node:
            case ast.Import():
                for each in node.names:
                    top = each.name.partition(".")[0]
                    self._bind(each.asname or top, Reference(each.name if each.asname else top))
            case ast.ImportFrom():
                self._import_from(node)
            case ast.FunctionDef(name="__getattr__"):
                found.getattr_function = node
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._bind(node.name, _function(node))
                self._functions[node.name] = node
                for decorator in node.decorator_list:
                    self._effects(decorator)
            case ast.ClassDef():
                self._bind(node.name, defined := self._class(node))
                is_enum = any(_last_name(base).endswith(("Enum", "Flag")) for base in node.bases)
                found.tables[node.name] = frozenset(defined.members) if is_enum else None
                found.is_open |= any(_last_name(each) == "global_enum" for each in node.decorator_list)
            case ast.If(test=test) if _last_name(test).endswith("TYPE_CHECKING"):
                self._for_type_checkers(node.body, node.orelse)
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), comparators=[ast.Constant(value="__main__")])):
                self._block(node.orelse)
            case ast.If():
                self._effects(node.test)
                self._block(node.body)
                self._block(node.orelse)
            case ast.For():
                self._effects(node.iter)
                self._effects(node.target)
                found.tables |= loop_variables(node.target, node.iter, found.tables)
                self._block([*node.body, *node.orelse])
            case ast.Assign(targets=targets, value=value):
                self._assign(node, targets, value)
            case ast.AnnAssign(target=target, value=value):
                self._assign(node, [target], value)
            case _:
                self._other(node)

    def _other(self, node: ast.AST) -> None:
        if not any(hasattr(node, part) for part in ("body", "cases")):
            self._effects(node)
            return
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt):
                self._block([child])
            else:
                self._other(child)

    def _import_from(self, node: ast.ImportFrom) -> None:
        base = self._package.rsplit(".", node.level - 1)[0] if node.level else ""
        module = ".".join(filter(None, (base, node.module)))
        for each in node.names:
            name = each.asname or each.name
            if name == "*":
                (self._found.typed_stars if self._is_typing else self._found.stars).append(module)
                self._found.is_declared |= self._is_typing
            else:
                self._bind(name, Reference(module, (each.name,)))
                self._found.tables[name] = None
                self._found.is_open |= name == "__getattr__"

    def _for_type_checkers(self, typed: Sequence[ast.stmt], at_run_time: Sequence[ast.stmt]) -> None:
        self._is_typing = True
        self._block(typed)
        self._is_typing = False
        self._block(at_run_time)
        self._found.is_declared |= bool(at_run_time and self._found.stand_in)

    def _assign(self, node: ast.stmt, targets: Sequence[ast.expr], value: ast.expr | None) -> None:
        found = self._found
        for target in targets:
            if any(_last_name(each) == "__getattr__" for each in getattr(target, "elts", [target])):
                self._getattr_from(value)
            match target:
                case ast.Name(id=name):
                    self._bind(name, self._reference(value))
                    keys = keys_of(value, found.tables)
                    is_added = name in found.tables and name not in self._assigned
                    found.tables[name] = union(found.tables[name], keys) if is_added else keys
                    self._assigned.add(name)
                    if isinstance(value, ast.Dict):
                        self._withdrawn[name] = withdrawn_in(value)
                        self._table_strings[name] = strings_in(value)
                case ast.Subscript(value=table, slice=ast.Name(id="__name__")) if _last_name(table) == "modules":
                    found.stand_in = self._reference(value.func) if isinstance(value, ast.Call) else None
        is_plain = all(isinstance(target, ast.Name) and target.id != "__path__" for target in targets)
        if value:  # an annotation alone, as stubs give `__path__`, changes nothing
            self._effects(value if is_plain else node)

    def _getattr_from(self, value: ast.expr | None) -> None:
        """A factory is taken to serve the names in the tables that it is given."""
        found = self._found
        arguments = [*value.args, *(each.value for each in value.keywords)] if isinstance(value, ast.Call) else []
        tables = [each for each in arguments if not (isinstance(each, ast.Constant) or _last_name(each) == "__name__")]
        found.is_open |= not tables
        for table in tables:
            keys, name = keys_of(table, found.tables), _last_name(table)
            found.is_open |= keys is None
            found.served |= {*(keys or ()), *strings_in(table), *self._table_strings.get(name, ())}
            found.withdrawn |= self._withdrawn.get(name, set())

    def _effects(self, root: ast.AST, in_function: bool = False) -> None:
        """What code that runs at import does to the module's names and tables."""
        found = self._found
        harmless: set[ast.AST] = set()  # the walk comes to a node before its children
        for node in ast.walk(root):
            match node:
                case ast.Constant(value=str(text)) if not in_function:
                    found.strings.add(text)
                case ast.Name(id=name, ctx=ast.Store()) if not in_function:
                    self._bind(name)
                    found.is_open |= name == "__path__"
                case ast.Name(id=name) if name in self._functions:
                    self._effects(self._functions.pop(name), in_function=True)
                case ast.Compare(comparators=read):
                    harmless.update(read)
                case ast.Subscript(value=table, ctx=ast.Load() | ast.Del()):
                    harmless.add(table)
                case ast.Subscript(value=table, slice=key) if _is_namespace(table):
                    harmless.add(table)
                    self._fill(key, in_function)
                case (
                    ast.Subscript(value=ast.Name(id=table), slice=key)
                    | ast.AugAssign(target=ast.Name(id=table), value=key)
                ):
                    self._extend(table, [key], in_function)
                case ast.Attribute(value=owner, attr=name, ctx=ast.Store()):
                    self._set_attribute(owner, ast.Constant(name), in_function)
                    found.is_open |= name in ("__class__", "__getattr__") and not self._classes(owner)
                case ast.Call() if not _is_namespace(node):
                    harmless.update(self._call(node, in_function))
                case ast.Call() | ast.Attribute() if node not in harmless:
                    found.is_open |= _is_namespace(node) or _is_import_machinery(node)
                case ast.Expr(value=ast.Call(args=[ast.Name(id="__name__"), *_])):
                    found.is_open = True  # given the module's name, a function can add to it

    def _call(self, node: ast.Call, in_function: bool) -> list[ast.expr]:
        """Returns the parts that it only reads."""
        match node:
            case ast.Call(func=ast.Name(id="setattr"), args=[owner, key, _]):
                self._set_attribute(owner, key, in_function)
                return []
            case ast.Call(func=ast.Name(id="exec")) | ast.Call(func=ast.Attribute(value=ast.Name(id="__path__"))):
                self._found.is_open = True
            case ast.Call(func=ast.Attribute(value=table, attr="get" | "keys" | "items" | "pop")):
                return [table]
            case ast.Call(func=ast.Attribute(value=ast.Name(id=table), attr=method)):
                if method in ("append", "extend", "add", "update", "insert", "setdefault"):
                    self._extend(table, [*node.args, *(ast.Constant(each.arg) for each in node.keywords)], in_function)
        for argument in node.args:
            self._found.is_open |= isinstance(argument, ast.Subscript) and _is_import_machinery(argument.value)
            for each in self._classes(argument) if _last_name(node.func) not in ("isinstance", "issubclass") else ():
                each.is_open = True  # a function that is given a class can add to it
        return []

    def _extend(self, table: str, added: Sequence[ast.expr], in_function: bool) -> None:
        tables = self._found.tables
        if table in tables:
            tables[table] = union(tables[table], *(keys_of(each, {} if in_function else tables) for each in added))

    def _set_attribute(self, owner: ast.expr, key: ast.expr, in_function: bool) -> None:
        is_literal = isinstance(key, ast.Constant)
        for each in (classes := self._classes(owner)):
            each.members |= {name: [None] for name in keys_of(key, {}) or ()}
            each.is_open |= not is_literal
        if not classes and (not is_literal or isinstance(owner, ast.Subscript)):  # it may be this module
            self._fill(key, in_function)
        elif not classes:
            self._found.set_elsewhere |= strings_in(key)

    def _fill(self, key: ast.expr, in_function: bool) -> None:
        names = keys_of(key, {} if in_function else self._found.tables)
        self._found.is_open |= names is None
        for name in names or ():
            self._bind(name)

    def _classes(self, node: ast.expr) -> list[Class]:
        definitions = self._found.names.get(node.id, []) if isinstance(node, ast.Name) else []
        return [each for each in definitions if isinstance(each, Class)]

    def _reference(self, node: ast.expr | None) -> Reference | None:
        match node:
            case ast.Name(id=name):
                return Reference(self._module, (name,))
            case ast.Attribute(value=value, attr=name) if owner := self._reference(value):
                return Reference(self._module, (*owner.attributes, name))
        return None

    def _class(self, node: ast.ClassDef) -> Class:
        members: dict[str, list[Definition]] = {}
        is_open = False
        for statement in _statements_in(node.body):
            match statement:
                case ast.Assign(targets=targets):
                    stored = [each for target in targets for each in getattr(target, "elts", [target])]
                case ast.AnnAssign(target=target) | ast.For(target=target):
                    stored = [target]
                case ast.Expr(value=ast.Call(func=function)):
                    stored = [function] if "setattr" in _last_name(function) or _last_name(function) == "update" else []
                case _:
                    continue
            for each in stored:
                is_open |= any(_last_name(part).strip("_") in ("setattr", "dict", "locals") for part in ast.walk(each))
                if isinstance(getattr(each, "value", None), ast.Name) and isinstance(each, ast.Attribute):
                    members.setdefault(each.attr, [])  # as in `self.name = value`
        for statement in _statements_in(node.body, into_definitions=False):
            if isinstance(statement, _FUNCTIONS):
                members.setdefault(statement.name, []).append(_function(statement))
                if statement.name == "__getattr__":
                    self._found.affixes |= _affixes(statement)
            elif not hasattr(statement, "body") or isinstance(statement, ast.ClassDef | ast.For):
                for name in _bound_by(statement):
                    members.setdefault(name, []).append(None)
        bases = [base.value if isinstance(base, ast.Subscript) else base for base in node.bases]
        metaclasses = [each.value for each in node.keywords if _last_name(each.value) not in _PLAIN_BASES]
        is_decorated = bool(metaclasses) or _is_decorated(node)
        return Class(
            [self._reference(base) for base in bases if _last_name(base) not in _PLAIN_BASES],
            {name: definitions or [None] for name, definitions in members.items()},
            is_decorated,
            is_open or is_decorated or bool({"__getattr__", "__getattribute__", "__slots__"} & members.keys()),
        )


def _function(node: ast.FunctionDef | ast.AsyncFunctionDef) -> Function:
    keywords = frozenset(each.arg for each in (*node.args.args, *node.args.kwonlyargs))
    return Function(keywords, node.args.kwarg is not None, _is_decorated(node))


def _is_decorated(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> bool:
    return any(_last_name(getattr(each, "func", each)) not in _PLAIN_DECORATORS for each in node.decorator_list)


def _affixes(function: ast.AST) -> set[str]:
    calls = (each for each in ast.walk(function) if isinstance(each, ast.Call))
    return {text for call in calls if _last_name(call.func) in ("startswith", "endswith") for text in strings_in(call)}


def _bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [each.asname or each.name for each in statement.names]
    return [each.id for each in ast.walk(statement) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]


def _statements_in(body: Sequence[ast.AST], into_definitions: bool = True) -> Iterator[ast.stmt]:
    """At any depth. Several times faster than `ast.walk`, as it passes over expressions."""
    pending = list(body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt):
            yield node
        if into_definitions or not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            for part in ("body", "orelse", "handlers", "finalbody", "cases"):
                pending += getattr(node, part, ())


def _last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _is_namespace(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and not node.args and _last_name(node.func) in ("globals", "locals", "vars")


def _is_import_machinery(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(value=owner, attr="modules" | "meta_path"):
            return _last_name(owner).endswith("sys")
        case ast.Attribute(value=ast.Subscript(value=table), attr="__dict__"):
            return _is_import_machinery(table)
    return False
