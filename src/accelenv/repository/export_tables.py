"""The tables of names in a module's source, such as `__all__`, and what its `__getattr__` does with them."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import Literal

Keys = frozenset[str] | None  # None if the source doesn't tell
Outcome = Literal["returns", "raises", "goes on"]

_COPIES = ("set", "frozenset", "list", "tuple", "dict", "sorted")


def keys_of(node: ast.expr | None, tables: Mapping[str, Keys]) -> Keys:
    """The strings that the value is, holds, or has as its keys."""
    match node:
        case ast.Constant(value=value):
            return frozenset([value] if isinstance(value, str) else [])
        case ast.Name(id=name):
            return tables.get(name)
        case ast.Starred(value=value) | ast.Attribute(value=value, attr="name" | "__members__"):  # of an enum
            return keys_of(value, tables)
        case ast.Dict(keys=keys, values=values):
            return union(*(keys_of(key or value, tables) for key, value in zip(keys, values, strict=True)))
        case ast.List(elts=items) | ast.Set(elts=items) | ast.Tuple(elts=items):
            return union(*(keys_of(_first_of_row(item), tables) for item in items))
        case ast.BinOp(left=left, op=ast.Add() | ast.BitOr(), right=right):
            is_text = isinstance(left, ast.Constant) or isinstance(right, ast.Constant)
            return None if is_text else union(keys_of(left, tables), keys_of(right, tables))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _COPIES:
            return union(*(keys_of(each, tables) for each in arguments))
        case ast.Call(func=ast.Attribute(value=value, attr="keys" | "items" | "copy")):
            return keys_of(value, tables)
        case (
            ast.DictComp(key=item, generators=[loop])
            | ast.ListComp(elt=item, generators=[loop])
            | ast.SetComp(elt=item, generators=[loop])
        ):
            return keys_of(item, {**tables, **loop_variables(loop.target, loop.iter, tables)})
    return None


def _first_of_row(node: ast.expr) -> ast.expr:
    return node.elts[0] if isinstance(node, ast.Tuple) and node.elts else node


def loop_variables(target: ast.expr, over: ast.expr, tables: Mapping[str, Keys]) -> dict[str, Keys]:
    first = _first_of_row(target)
    names = (each for each in ast.walk(target) if isinstance(each, ast.Name))
    return {each.id: keys_of(over, tables) if each is first else None for each in names}


def union(*parts: Keys) -> Keys:
    return None if None in parts else frozenset().union(*filter(None, parts))


def strings_in(node: ast.AST) -> set[str]:
    return {each.value for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str)}


def withdrawn_in(table: ast.Dict) -> set[str]:
    """Rows like `"name": ("why it is gone", None)`, in a table of deprecated names."""
    found = set()
    for key, value in zip(table.keys, table.values, strict=True):
        match key, value:
            case ast.Constant(value=str(name)), ast.Tuple(elts=[_, ast.Constant(value=None)]):
                found.add(name)
    return found


def serves(function: ast.FunctionDef, name: str, tables: Mapping[str, Keys]) -> bool | None:
    """Whether a module's `__getattr__` gives a value for the name. None if its source doesn't tell."""
    parameters = [*function.args.posonlyargs, *function.args.args]
    if not parameters:
        return None
    run = _Run(parameters[0].arg, name, tables)
    outcomes = run.block(function.body)
    if outcomes == {"raises"}:
        return False
    # One that returns for every name has only handed the question on.
    return True if outcomes == {"returns"} and run.has_matched else None


class _Run:
    """Follows a function for one value of its argument, and both ways where a condition depends on anything else."""

    def __init__(self, parameter: str, name: str, tables: Mapping[str, Keys]) -> None:
        self._parameter, self._name, self._tables = parameter, name, dict(tables)
        self._found: dict[str, bool | None] = {}  # variables that hold `table.get(name)`
        self.has_matched = False

    def block(self, statements: Sequence[ast.stmt]) -> set[Outcome]:
        outcomes: set[Outcome] = {"goes on"}
        for statement in statements:
            if "goes on" in outcomes:
                outcomes = outcomes - {"goes on"} | self._statement(statement)
        return outcomes

    def _statement(self, node: ast.stmt) -> set[Outcome]:
        match node:
            case ast.Raise():
                return {"raises"}
            case ast.Return():
                return {"returns"}
            case ast.If(test=test, body=body, orelse=orelse):
                holds = self._holds(test)
                branches = [body, orelse] if holds is None else [body if holds else orelse]
                return {outcome for branch in branches for outcome in self.block(branch)}
            case ast.Try():
                return self._try(node)
            case ast.Assign(targets=[ast.Name(id=variable)], value=value):
                self._tables[variable], self._found[variable] = keys_of(value, self._tables), self._holds(value)
                if variable == self._parameter:
                    self._parameter = ""
        return {"goes on", "returns"} if any(isinstance(each, ast.Return) for each in ast.walk(node)) else {"goes on"}

    def _try(self, node: ast.Try) -> set[Outcome]:
        is_listed = None
        match node.body[0]:
            case ast.Assign(value=ast.Subscript() as row) | ast.Return(value=ast.Subscript() as row):
                is_listed = self._is_in(row.value) if self._is_argument(row.slice) else None
        passed = set() if is_listed is False else self.block([*node.body, *node.orelse])
        return passed if is_listed else passed.union(*(self.block(each.body) for each in node.handlers))

    def _holds(self, test: ast.expr) -> bool | None:
        match test:
            case ast.Name(id=variable):
                return self._found.get(variable)
            case ast.NamedExpr(value=value):
                return self._holds(value)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _negated(self._holds(operand))
            case ast.BoolOp(op=operator, values=values):
                each, deciding = [self._holds(value) for value in values], isinstance(operator, ast.Or)
                return deciding if deciding in each else None if None in each else not deciding
            case ast.Compare(
                left=left, ops=[ast.IsNot() | ast.Is() as operator], comparators=[ast.Constant(value=None)]
            ):
                return self._holds(left) if isinstance(operator, ast.IsNot) else _negated(self._holds(left))
            case ast.Compare(left=left, ops=[operator], comparators=[table]) if self._is_argument(left):
                return self._is_in(table) if isinstance(operator, ast.Eq | ast.In) else _negated(self._is_in(table))
            case ast.Call(func=ast.Attribute(value=table, attr="get"), args=[key] | [key, ast.Constant(value=None)]):
                return self._is_in(table) if self._is_argument(key) else None
        return None

    def _is_argument(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id == self._parameter

    def _is_in(self, table: ast.expr) -> bool | None:
        if (keys := keys_of(table, self._tables)) is None:
            return None
        self.has_matched |= self._name in keys
        return self._name in keys


def _negated(answer: bool | None) -> bool | None:
    return None if answer is None else not answer
