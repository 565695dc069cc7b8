"""Imports one of a project's own dependencies. This module imports nothing else that could get in its way."""

from __future__ import annotations

import importlib
import os
import sys


def import_all(modules: list[str], folders: list[str]) -> None:
    """Import each module. `folders` are those of a local package that is imported from where it is."""
    # `python -m` put the suite's folder on the path, where its files could shadow the package.
    sys.path[:] = [*(folder for folder in sys.path if folder != os.getcwd()), *folders]
    for name in modules:
        importlib.import_module(name)


def import_as_the_code_does(imports: list[list[str]], folders: list[str]) -> None:
    """Each is a module, the name that is taken from it if any, and the place of that line. All failures are told."""
    import_all([], folders)
    failures = []
    for module, name, place in imports:
        try:
            imported = __import__(module, fromlist=[name] if name else [])
            if name:
                getattr(imported, name)
        except Exception as error:
            failures.append(f"{place}: {type(error).__name__}: {error}")
    if failures:
        raise ImportError("\n".join(dict.fromkeys(failures)))
