"""Changing other modules: after they are imported, and wherever they export a name."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import sys
import types
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

Change = Callable[[Any], None]


class _AfterImport:
    def __init__(self) -> None:
        self.changes: dict[str, list[Change]] = {}
        self.finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.changes or name in self.finding:
            return None
        self.finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.finding.discard(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then_change(module: Any) -> None:
                execute(module)
                for change in self.changes.pop(module.__name__, ()):
                    change(module)

            spec.loader.exec_module = execute_then_change  # type: ignore[method-assign]
        return spec


_FINDER = _AfterImport()


def after_import(name: str, change: Change) -> None:
    if name in sys.modules:
        change(sys.modules[name])
        return
    _FINDER.changes.setdefault(name, []).append(change)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def replace(*owners: Any, **values: Any) -> None:
    """Only what an owner has, so that the simulated torch offers no more than the installed one."""
    for name, value in values.items():
        for owner in owners:
            if owner is not None and hasattr(owner, name):
                is_function = isinstance(value, types.FunctionType)
                setattr(owner, name, _posing_as(getattr(owner, name), value) if is_function else value)


@functools.cache
def _posing_as(original: Any, function: Any) -> Any:
    """One copy for each original, with its name: torch._dynamo sorts torch's functions by identity."""
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    for name in ("__module__", "__name__", "__qualname__", "__doc__", "cache_clear"):
        with contextlib.suppress(AttributeError, TypeError):
            setattr(copy, name, getattr(original, name))
    if hasattr(original, "__wrapped__"):
        vars(copy)["__wrapped__"] = _posing_as(original.__wrapped__, function)
    return copy


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorates a function that takes the place of `owner.name`, and gets the original as its first argument."""

    def decorate(change: Callable[..., Any]) -> None:
        if owner is None or (original := getattr(owner, name, None)) is None:
            return

        def changed(*args: Any, **kwargs: Any) -> Any:
            return change(original, *args, **kwargs)

        with contextlib.suppress(AttributeError, TypeError):
            functools.update_wrapper(changed, original)
        setattr(owner, name, changed)

    return decorate


def returning(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value
