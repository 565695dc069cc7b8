"""What a Python program uses, read from its source and from that of the local modules that it imports."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from accelenv.repository import python_file
from accelenv.repository.shell import Call, text_of

_DEEPEST = 3  # imports of imports
_MOST_FILES = 60


@dataclass
class Usage:
    names: set[str] = field(default_factory=set)  # in full: `jnp.ones` is jax.numpy.ones
    keras_backend: str = ""  # what the code sets KERAS_BACKEND to
    backend_is_default: bool = False  # it is set with setdefault


def usage_by_depth(calls: Sequence[Call], folders: Sequence[Path]) -> list[Usage]:
    """Return what the programs themselves use, then what the modules that they import use, and so on."""
    roots = [*(call.script.parent for call in calls if call.script), *folders]
    files = [call.script for call in calls if call.script]
    modules = [f"{call.module}.__main__" for call in calls if call.module]
    files += _local_files(modules, roots)
    levels = [Usage(set(modules))]
    for call in calls:
        _read(call.code, levels[0])
    seen: set[Path] = set()
    for depth in range(_DEEPEST + 1):
        usage = levels[depth]
        following: list[Path] = []
        for path in dict.fromkeys(files):
            if path not in seen and len(seen) < _MOST_FILES:
                seen.add(path)
                for dots, name in _read(text_of(path), usage):
                    following += _local_files([name], list(path.parents)[dots - 1 : dots])
        files = [*following, *_local_files(sorted(usage.names), roots)]
        levels.append(Usage())
    return levels


def _local_files(names: Iterable[str], roots: Sequence[Path]) -> Iterator[Path]:
    for name in names:
        for root in dict.fromkeys(roots):
            place = root
            for part in name.split("."):
                place /= part[:200]  # a file's name has a limit
                yield from filter(_is_file, (place.with_name(f"{place.name}.py"), place / "__init__.py"))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _read(text: str, usage: Usage) -> list[tuple[int, str]]:
    """Add what the source uses. Return its relative imports, each with its number of dots."""
    source = python_file.read(text)
    usage.names.update(use.name for use in source.uses if not use.name.startswith("."))
    if source.keras_backend:
        usage.keras_backend, usage.backend_is_default = source.keras_backend, source.backend_is_default
    relative = (use.name for use in source.uses if use.module.startswith("."))
    return [(len(name) - len(name.lstrip(".")), name.lstrip(".")) for name in relative if name.strip(".")]
