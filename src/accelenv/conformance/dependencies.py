"""Which modules to import for each package that a project names itself."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from accelenv.environments.inspection.packages import Package
from accelenv.knowledge.names import canonical_name
from accelenv.model.lock import Lock

# A Python file or a compiled module. A plain `libfoo.so` is a C library, which can't be imported.
_MODULE_FILE = re.compile(r"(\w+)\.(?:py|(?:cpython-[\w-]+|abi3)\.so)|(?!lib)(\w+)\.so")
# Many packages install these by mistake, and importing one can run a script or need a test runner.
_STRAYS = {"benchmarks", "build", "conftest", "demo", "doc", "docs", "example", "examples", "scripts", "setup"}
_STRAYS |= {"test", "testing", "tests", "tools"}
_LOADED_BY_TENSORFLOW = {"tensorflow-io-gcs-filesystem"}


class Importable(NamedTuple):
    modules: Sequence[str] = ()
    folders: Sequence[str] = ()  # where they are, if they aren't installed
    why_not: str = ""  # why there is nothing to import


def of_project(lock: Lock, installed: list[Package], root: Path | None) -> dict[str, Importable]:
    """Return what to import for each direct dependency in the lock. `root` is the project's, if it is at hand."""
    found = {}
    imported_in_place = {wheel.name: wheel.path for wheel in lock.wheels if wheel.build == "none"}
    for name in _locked_names(lock):
        if name in imported_in_place:
            found[name] = _in_the_project(name, imported_in_place[name], lock.import_paths, root)
        elif name in _LOADED_BY_TENSORFLOW:
            found[name] = Importable(why_not=f"TensorFlow loads {name} itself, and a second load fails")
        elif modules := modules_of(name, _installed_files(name, lock, installed)):
            found[name] = Importable(modules)
        else:
            found[name] = Importable(why_not=f"{name} has no module to import")
    return found


def modules_of(name: str, files: Iterable[str]) -> list[str]:
    """Choose a distribution's modules from its files, which are given relative to site-packages.

    That is the module named like the distribution if there is one, and otherwise all the public ones.
    """
    modules = _outermost_modules(files)
    public = [module for module in modules if not module.startswith("_") and module.split(".")[0] not in _STRAYS]
    return _named_like(name, modules) or public or [module for module in modules if module.startswith("_")]


def _locked_names(lock: Lock) -> list[str]:
    """A project may write `tensorflow` for the lock's tensorflow-cpu, or conda's `pytorch` for torch."""
    provided_by = {package.name: list(package.provides) for package in lock.conda}
    names: list[str] = []
    for name in map(canonical_name, lock.direct):
        spellings = [each for each in (name, f"{name}-cpu") if each in lock.distributions]
        names += spellings[:1] or provided_by.get(name, [])
    return sorted(set(names))


def _installed_files(name: str, lock: Lock, installed: list[Package]) -> list[str]:
    owners = {("wheel", name), *(("conda", each.name) for each in lock.conda if name in each.provides)}
    paths = (file.path for package in installed if (package.kind, package.name) in owners for file in package.files)
    return [path.partition("site-packages/")[2] for path in paths if "site-packages/" in path]


def _outermost_modules(files: Iterable[str]) -> list[str]:
    """Look inside a namespace such as `google`, because importing the bare folder would prove nothing."""
    packages, single_files = set(), set()
    for path in map(PurePosixPath, files):
        folders, match = path.parts[:-1], _MODULE_FILE.fullmatch(path.name)
        if not match or not all(part.isidentifier() for part in (*folders, match[1] or match[2])):
            continue
        stem = match[1] or match[2]
        if stem == "__init__" and folders:
            packages.add(folders)
        elif not stem.startswith("__"):
            single_files.add((*folders, stem))
    outermost = (
        parts for parts in packages | single_files if not any(parts[:n] in packages for n in range(1, len(parts)))
    )
    return sorted(".".join(parts) for parts in outermost)


def _named_like(name: str, modules: list[str]) -> list[str]:
    return [module for module in modules if canonical_name(module) == name]


def _in_the_project(name: str, path: str, import_paths: Sequence[str], root: Path | None) -> Importable:
    """A local package has no installed files. Only its main module is taken, since the others may be scripts."""
    if root is None:
        return Importable(why_not=f"{name} is imported from the project's folder, which isn't here")
    folders = [Path(os.path.normpath(root / each)) for each in import_paths]
    own = [folder for folder in folders if folder.is_relative_to(os.path.normpath(root / path))]
    packages = [file.parent.name for folder in own for file in folder.glob("*/__init__.py")]
    packages = [package for package in packages if package.isidentifier() and package not in _STRAYS]
    single_files = [file.stem for folder in own for file in folder.glob("*.py")]
    modules = _named_like(name, packages + single_files) or packages
    if len(modules) != 1:
        return Importable(why_not=f"the folder of {name} doesn't show which module is its main one")
    return Importable(modules, list(map(str, folders)))
