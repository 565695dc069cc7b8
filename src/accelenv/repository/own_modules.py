"""Telling a repository's own modules from installed ones, by the names of its files."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from accelenv.knowledge import modules

_MODULE_FILES = (".py", ".pyx", ".so")


class OwnModules:
    """Paths are relative to the repository's top, which is the empty path."""

    def __init__(self, files: Iterable[str]) -> None:
        self._files: dict[str, str] = {}  # by the path that a dotted name gives. Empty for a folder with no __init__
        for name in sorted((each for each in files if each.endswith(_MODULE_FILES)), reverse=True):
            folder, stem = posixpath.dirname(name), posixpath.basename(name).partition(".")[0]
            if stem == "__init__":
                self._files[folder] = name
            elif not self._files.get(path := posixpath.join(folder, stem)):
                self._files[path] = name
            while folder:
                self._files.setdefault(folder, "")
                folder = posixpath.dirname(folder)
        self._folders_with: dict[str, list[str]] = defaultdict(list)
        for path in sorted(self._files, key=len):
            self._folders_with[posixpath.basename(path)].append(posixpath.dirname(path))

    def names_in(self, folders: Collection[str]) -> set[str]:
        """The modules and the packages that these folders hold."""
        return {
            name
            for name, places in self._folders_with.items()
            if any(self._is_module(place, name) for place in folders if place in places)
        }

    def on_path(self, name: str, path: Sequence[str]) -> str | None:
        """The folder of `path` from which Python would import it."""
        top = name.partition(".")[0]
        for folder in (each for each in path if posixpath.join(each, top) in self._files):
            # An installed package comes before a folder that has no __init__.py.
            if self._is_module(folder, top) or self._has_submodule(folder, name) or not _is_well_known(name):
                return folder
        return None

    def elsewhere(self, name: str, importer: str, added: Collection[str]) -> str | None:
        """The folder that the importer must put on the path itself. `added` are the words with which it may do so."""
        top = name.partition(".")[0]
        folders = self._folders_with.get(top, ())
        if modules.pythons_with(top):
            return None
        if _is_well_known(name):
            folders = [
                folder
                for folder in folders
                if not self._files.get(folder)  # within a package, a module may have any name
                and (
                    self._has_submodule(folder, name)
                    or (self._is_module(folder, top) and is_added(folder, importer, added))
                )
            ]
        return max(folders, key=lambda folder: len(posixpath.commonpath([folder, importer])), default=None)

    def files_of(self, name: str, folder: str) -> Iterator[str]:
        """The files that importing it from that folder runs."""
        for part in filter(None, name.split(".")):
            folder = posixpath.join(folder, part)
            if self._files.get(folder, "").endswith(".py"):
                yield self._files[folder]

    def _is_module(self, folder: str, name: str) -> bool:
        return bool(self._files.get(posixpath.join(folder, name)))

    def _has_submodule(self, folder: str, name: str) -> bool:
        return "." in name and posixpath.join(folder, *name.split(".")[:2]) in self._files


def is_added(folder: str, importer: str, added: Collection[str]) -> bool:
    """Whether a file that changes sys.path, and has these words, may mean that folder."""
    return bool(added) and (importer.startswith(f"{folder}/") or posixpath.basename(folder) in added)


def _is_well_known(name: str) -> bool:
    return bool(modules.distributions_of(name) or modules.pythons_with(name))
