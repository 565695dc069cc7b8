"""The packages that a repository keeps in folders of their own, and its submodules. Nothing is run."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_text
from accelenv.knowledge.names import canonical_name
from accelenv.repository import installable, setup_call
from accelenv.repository.layout import Layout
from accelenv.repository.package_folder import PackageFolder

FILLS_SUBMODULES = "git submodule update --init --recursive"

_NOT_INSTALLED = {"setup", "conftest", "test", "tests", "docs", "examples", "scripts", "tools", "benchmarks", "build"}
# The first argument of Extension, CUDAExtension and their like.
_EXTENSION = re.compile(r"""\w*Extension\s*\(\s*(?:name\s*=\s*)?["']([\w.]+)["']""")


class InTree(NamedTuple):
    folder: str  # relative to the repository's root
    name: str  # canonical
    modules: tuple[str, ...]  # the top-level imports that it provides, compiled ones too


def in_tree_packages(root: Path, files: Sequence[str]) -> list[InTree]:
    """`files` are all the repository's, relative to `root`. A package that can't be read is passed over."""
    described = (name for name in files if posixpath.basename(name) in ("setup.py", "pyproject.toml"))
    found = []
    for place in sorted({*map(posixpath.dirname, described)} - {""}):
        folder = PackageFolder(root / place, None)
        try:
            package = installable.read(folder)
            if not (package.name or setup_call.is_packaging(folder.text("setup.py"))):
                continue
            own = [name.removeprefix(f"{place}/") for name in files if name.startswith(f"{place}/")]
            modules = sorted({*_python_modules(folder, package.layout, own), *_compiled_modules(folder, own)})
        except BadInput:
            continue
        # A name that only running setup.py would tell is known once the package is locked.
        found.append(InTree(place, canonical_name(package.name or name_of_folder(place)), tuple(modules)))
    return found


def name_of_folder(place: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", posixpath.basename(place)).strip("-") or "package"


def _python_modules(folder: PackageFolder, layout: Layout, files: Sequence[str]) -> Iterator[str]:
    packages = folder.setup.get("packages") or folder.any("tool.setuptools.packages")
    single = folder.setup.get("py_modules") or folder.any("tool.setuptools.py-modules")
    listed = [*(packages if isinstance(packages, list) else ()), *(single if isinstance(single, list) else ())]
    yield from (str(name).partition(".")[0] for name in (*listed, *layout.renamed))
    if isinstance(packages, list):
        return
    for start in ("" if each == "." else f"{each}/" for each in layout.folders):
        for name in (each.removeprefix(start) for each in files if each.startswith(start) and each.endswith(".py")):
            top, _, rest = name.removesuffix(".py").partition("/")
            if top.isidentifier() and (top == layout.module or (rest == "__init__" and top not in _NOT_INSTALLED)):
                yield top


def _compiled_modules(folder: PackageFolder, files: Sequence[str]) -> Iterator[str]:
    script = folder.text("setup.py")
    names = _EXTENSION.findall(script)
    names += [str(each.get("name")) for each in folder.get("tool.setuptools.ext-modules", list) if type(each) is dict]
    if not names and "cythonize" in script:  # which names each module after its file
        names = [name.removesuffix(".pyx") for name in files if name.endswith(".pyx") and "/" not in name]
    if not names and re.search(r"Extension\b", script):  # the class is in a variable, and the name nearly always this
        names = [str(folder.setup.get("name") or "")]
    return filter(str.isidentifier, (name.partition(".")[0] for name in names))


def empty_submodule_around(path: Path, root: Path) -> str:
    inside = Path(os.path.relpath(path, root))
    return next(filter(inside.is_relative_to, empty_submodules(root)), "")


def empty_submodules(root: Path) -> list[str]:
    """The folders of those that aren't checked out, also within those that are."""
    listing = root / ".gitmodules"
    paths = re.findall(r"(?m)^[ \t]*path[ \t]*=(.+)", read_text(listing)) if os.path.isfile(listing) else []
    found = []
    for path in (posixpath.normpath(each.strip().strip('"')) for each in paths):
        folder = root / path
        # git makes a folder for each submodule. An entry without one is left from a submodule that was removed.
        if path.split("/")[0] in ("", ".", "..") or not os.path.isdir(folder) or folder.is_symlink():
            continue
        if set(os.listdir(folder)) <= {".git"}:
            found.append(path)
        else:
            found += [f"{path}/{each}" for each in empty_submodules(folder)]
    return found
