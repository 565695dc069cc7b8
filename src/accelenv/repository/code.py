"""What a repository's code takes from other packages, found by following its imports from the entry points."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from accelenv.repository import entry_points, installable, python_file
from accelenv.repository.in_tree import InTree, in_tree_packages
from accelenv.repository.own_modules import OwnModules, is_added
from accelenv.repository.package_folder import PackageFolder
from accelenv.repository.python_file import PythonFile
from accelenv.repository.shell import text_of

_IMPORTS_BY_NAME = {"import_module", "__import__", "iter_modules", "walk_packages", "instantiate", "locate"}

When = Literal[
    "start",  # a main program can't start without it
    "later",  # in a function that a main program calls
    "aside",  # another script or module can't do without it
    "maybe",  # under an `if`, or in a `try`
]


class Need(NamedTuple):
    """A use of a name from outside the repository."""

    name: str
    module: str  # empty for an attribute
    file: str
    line: int
    when: When

    @property
    def place(self) -> str:
        return f"{self.file}, {'cell' if self.file.endswith('.ipynb') else 'line'} {self.line}"


class _Start(NamedTuple):
    file: str
    folder: str  # of the script that is run, which Python searches first
    is_run: bool  # as a script, and not only imported


@dataclass
class _Part:
    """Some files, with all the repository's modules that importing them runs."""

    files: set[str] = field(default_factory=set)
    needs: list[tuple[Need, str]] = field(default_factory=list)  # each with the function that must be called for it
    leads: list[tuple[_Start, str]] = field(default_factory=list)  # likewise: own modules that it may import later


class Code:
    def __init__(self, root: Path, files: Sequence[str], named: Sequence[str] = (), paths: Sequence[str] = ()) -> None:
        """`files` are all the repository's, `named` the scripts that its instructions run, `paths` its own setting."""
        self._root, self._files, self._own = root, files, OwnModules(files)
        self.package = installable.read(PackageFolder(root, None))
        folders = (*paths, *self.package.layout.declared, *self.package.layout.usual, ".")
        self._path = ["" if each == "." else each for each in dict.fromkeys(map(posixpath.normpath, folders))]
        self.in_tree = {module: each for each in in_tree_packages(root, files) for module in each.modules}
        self.entry_points = entry_points.find(files, named, self.package, self._own, self._path)
        self._read: dict[str, tuple[PythonFile, set[str]]] = {}
        self._main = self._follow([_script(each) for each in self.entry_points.main], "start", ())
        self._words = self._words_of(self._main.files)

    @property
    def own_names(self) -> set[str]:
        """Its top-level modules and packages."""
        return self._own.names_in({*self._path, *map(posixpath.dirname, self.entry_points.main)})

    @property
    def keras_backend(self) -> str:
        return next(filter(None, (self._file(each)[0].keras_backend for each in sorted(self._main.files))), "")

    def main_needs(self) -> list[Need]:
        patched = {name for each in self._main.files for name in self._file(each)[0].patched}
        return [need for need in self._called(self._main, self._words) if need.name not in patched]

    def other_needs(self, is_unwelcome: Callable[[Need], bool]) -> tuple[list[Need], list[Need]]:
        """Those of the rest of the code. Second, for each script that is left out, the need that it is left out for."""
        taken, left_out = _Part(set(self._main.files)), list[Need]()
        words, passed_over = set(self._words), set[str]()
        waiting = [*self._main.leads, *((_script(each), "") for each in self.entry_points.others)]
        waiting += ((_Start(each, "", False), "") for each in self._imported_by_name())
        for start, function in waiting:  # which grows
            if start.file in taken.files or start.file in passed_over or (function and function not in words):
                continue
            part = self._follow([start], "aside", taken.files)
            at_start = [need for need, function in part.needs if need.when == "aside" and not function]
            if obstacle := next(filter(is_unwelcome, at_start), None):
                left_out.append(obstacle)
                passed_over.add(start.file)
            elif not any(need.module in ("pytest", "unittest") for need in at_start):
                taken.files |= part.files
                taken.needs += part.needs
                words |= self._words_of(part.files)
                waiting += part.leads
        return list(self._called(taken, words)), left_out

    def _imported_by_name(self) -> list[str]:
        """Code that imports by a name from its settings may mean any module of the packages that it uses."""
        if not self._words & _IMPORTS_BY_NAME:
            return []
        folders = tuple({each.partition("/")[0] + "/" for each in self._main.files if "/" in each})
        found = (each for each in self._files if each.endswith(".py") and each.startswith(folders))
        return [each for each in found if not entry_points.is_side_code(each) and not self._file(each)[0].is_script]

    def _follow(self, starts: Sequence[_Start], when: When, known: Collection[str]) -> _Part:
        part, waiting = _Part({each.file for each in starts}), list(starts)
        for start in waiting:  # which grows
            source, added = self._file(start.file)
            found: dict[str, list[str] | None] = {}
            for use in source.uses:
                if use.name not in found:
                    found[use.name] = self._own_files(use.name, start, added)
                is_called = start.is_run and (use.function in source.words or use.function == "main")
                function = "" if is_called else use.function
                if use.guard == "script" and not start.is_run:
                    continue
                is_guarded = use.guard in ("condition", "try")
                if (files := found[use.name]) is None:
                    level: When = "maybe" if is_guarded else "later" if use.function and when == "start" else when
                    part.needs.append((Need(use.name, use.module, start.file, use.line, level), function))
                elif use.module and use.guard != "try":
                    new = [
                        _Start(each, start.folder, False)
                        for each in files
                        if each not in part.files and each not in known
                    ]
                    if is_guarded or function:
                        part.leads += ((each, function) for each in new)
                    else:
                        waiting += new
                        part.files.update(each.file for each in new)
        return part

    def _own_files(self, name: str, importer: _Start, added: set[str]) -> list[str] | None:
        """The repository's files that importing the name runs. None if it comes from outside."""
        folder: str | None = importer.file
        if name.startswith("."):
            for _ in range(len(name) - len(name.lstrip("."))):
                folder = posixpath.dirname(folder or "")
            return list(self._own.files_of(name, folder or ""))
        folder = self._own.on_path(name, [importer.folder, *self._path])
        if folder is None:
            package: InTree | None = self.in_tree.get(name.partition(".")[0])
            if package and not is_added(package.folder, importer.file, added):
                return None  # it is meant to be installed
            folder = self._own.elsewhere(name, importer.file, added)
        return None if folder is None else list(self._own.files_of(name, folder))

    def _file(self, name: str) -> tuple[PythonFile, set[str]]:
        """What it uses. And if it changes sys.path, its words, since those name the folders."""
        if name not in self._read:
            text = text_of(self._root / name)
            source = python_file.read_notebook(text) if name.endswith(".ipynb") else python_file.read(text)
            self._read[name] = source, set(re.findall(r"[\w-]+", text)) if "sys.path." in text else set()
        return self._read[name]

    def _words_of(self, files: Iterable[str]) -> set[str]:
        return set().union(*(self._file(each)[0].words for each in files))

    @staticmethod
    def _called(part: _Part, words: set[str]) -> Iterator[Need]:
        return (need for need, function in part.needs if not function or function in words)


def _script(file: str) -> _Start:
    is_package = file.endswith("__init__.py")
    return _Start(file, "" if is_package else posixpath.dirname(file), not is_package)
