"""Where a package's modules are, as each build back end is told."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from accelenv.repository.package_folder import PackageFolder

_Place = tuple[str, str]  # a package and its folder. With no package, a folder to import from


class Layout(NamedTuple):
    """Paths are relative to the package's folder."""

    declared: list[str]  # the folders to import from that its files name
    usual: list[str]  # those where the code is if they name none
    renamed: dict[str, str]  # the packages whose folder has another name, with that folder
    module: str  # the name that its main module is expected to have

    @property
    def folders(self) -> list[str]:
        return self.declared or ([] if self.renamed else self.usual)

    def file_of(self, module: str, folder: PackageFolder) -> str | None:
        places = [(f"{name}.", path) for name, path in self.renamed.items() if f"{module}.".startswith(f"{name}.")]
        for package, path in [*sorted(places, reverse=True), *(("", each) for each in (*self.declared, *self.usual))]:
            stem = posixpath.normpath(posixpath.join(path, f"{module}.".removeprefix(package).replace(".", "/")))
            if found := next(filter(folder.has_file, (f"{stem}/__init__.py", f"{stem}.py")), None):
                return found
        return None


def read(folder: PackageFolder, name: str) -> Layout:
    declared, renamed = [], {}
    for package, written in (*_of_setuptools(folder), *_of_hatch(folder), *_of_others(folder)):
        path, tail = posixpath.normpath(written), package.replace(".", "/")
        if not package or f"/{path}".endswith(f"/{tail}"):
            declared.append(posixpath.normpath(path.removesuffix(tail)))
        elif all(part.isidentifier() for part in package.split(".")):
            renamed[package] = path
    named = ("tool.flit.module.name", "tool.flit.metadata.module", "tool.uv.build-backend.module-name")
    module = next((each for each in map(folder.any, named) if isinstance(each, str)), re.sub(r"[-.]", "_", name))
    if not folder.has_folder("src"):
        return Layout(list(dict.fromkeys(declared)), ["."], renamed, module)
    stems = [each for each in (module.replace(".", "/"), module.lower()) if each]
    is_inside = any(folder.has_folder(f"src/{stem}") or folder.has_file(f"src/{stem}.py") for stem in stems)
    is_beside = any(folder.has_file(f"{stem}{end}") for stem in stems for end in ("/__init__.py", ".py"))
    if folder.has_file("src/__init__.py"):  # it is itself a package
        usual = [".", "src"]
    elif is_inside and not is_beside:
        usual = ["src"]
    else:  # it may hold only kernels
        usual = ["src", "."]
    return Layout(list(dict.fromkeys(declared)), usual, renamed, module)


def _of_setuptools(folder: PackageFolder) -> Iterator[_Place]:
    lines = (line.partition("=") for line in re.split(r"[\n,]", folder.cfg("options", "package_dir")))
    places = {package.strip(): path.strip() for package, equals, path in lines if equals}
    places |= folder.checked(folder.setup.get("package_dir"), dict, "`package_dir`")
    places |= folder.get("tool.setuptools.package-dir", dict)
    for package, path in places.items():
        yield str(package), folder.checked(path, str, f"the folder of the package `{package}`")
    searched = _paths(folder, "tool.setuptools.packages.find.where")
    searched += folder.cfg("options.packages.find", "where").split()
    yield from (("", each) for each in searched)
    if "" not in places and not searched:
        for key in ("packages", "py_modules"):
            if (
                key in folder.setup
                or folder.cfg("options", key)
                or folder.any(f"tool.setuptools.{key.replace('_', '-')}")
            ):
                yield "", "."


def _of_hatch(folder: PackageFolder) -> Iterator[_Place]:
    def key_of(option: str) -> str:
        of_wheels = f"tool.hatch.build.targets.wheel.{option}"
        return of_wheels if folder.any(of_wheels) is not None else f"tool.hatch.build.{option}"

    yield from (("", each) for each in _paths(folder, key_of("dev-mode-dirs")))
    yield from (("", _parent(each)) for each in _paths(folder, key_of("packages")))
    if isinstance(sources := folder.any(key_of("sources")), dict):
        yield from ((str(package).strip("/").replace("/", "."), path.strip("/")) for path, package in sources.items())
    elif sources:
        yield from (("", each.strip("/")) for each in _paths(folder, key_of("sources")))


def _of_others(folder: PackageFolder) -> Iterator[_Place]:
    for entry in folder.get("tool.poetry.packages", list):
        table = folder.checked(entry, dict, "an entry of `tool.poetry.packages`")
        start, included = str(table.get("from", ".")), str(table.get("include", "")).partition("*")[0].strip("/")
        if table.get("to") and included:
            yield f"{table['to']}/{included}".replace("/", "."), f"{start}/{included}"
        else:
            yield "", start
    yield from (("", _parent(each)) for each in _paths(folder, "tool.scikit-build.wheel.packages"))
    for key in ("pdm.build.package-dir", "pdm.package-dir", "uv.build-backend.module-root", "maturin.python-source"):
        if folder.any(f"tool.{key}") is not None:
            yield "", folder.get(f"tool.{key}", str)


def _paths(folder: PackageFolder, key: str) -> list[str]:
    value: Any = folder.any(key)
    listed = list(value.values()) if isinstance(value, dict) else [value] if isinstance(value, str) else value
    return [folder.checked(each, str, f"an entry of `{key}`") for each in folder.checked(listed, list, f"`{key}`")]


def _parent(package: str) -> str:
    return posixpath.dirname(package.strip("/"))
