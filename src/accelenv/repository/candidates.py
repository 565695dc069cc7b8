"""Finding a repository's dependency files. Nothing is run."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_package_list, read_text
from accelenv.model.requirement import Requirement
from accelenv.repository import conda_file, formats, package, pyproject, setup_syntax
from accelenv.repository.contents import Contents, relative

_BY_NAME = {
    "pixi.toml": "pixi",
    "pyproject.toml": "pyproject",
    "setup.py": "setup",
    "setup.cfg": "setup",
    "Pipfile": "Pipfile",
}
_REQUIREMENTS = re.compile(r"(?i).*(requ?ire?ments?|(?<![a-z])(reqs?|requires|dependencies)(?![a-z])).*\.(txt|in|pip)")
_FOLDERS_OF_LISTS = ("requirements", "requirement", "reqs")
_NEVER_ENTERED = re.compile(
    r"(?i)\..*|_.*|docs?|tests?|testing|(third|3rd)[-_]?party|extern(al)?s?|vendor(ed)?|submodules|deps|node_modules"
    r"|site-packages|build|dist|accelenv-locks|.*\.egg-info"
)
# A data set may have millions.
_MOST_FOLDERS = 1000
_MOST_NAMES_IN_A_FOLDER = 2000


class Candidate(NamedTuple):
    name: str  # its path from the root
    family: str  # pixi, pyproject, conda, requirements, setup or Pipfile
    contents: Contents | None  # None if it can't be parsed. Reading it then says why


def in_folder(folder: Path, root: Path) -> Iterator[Candidate]:
    """The dependency files in a folder, and in its requirements/ folder."""
    for entry in _listed(folder, None if folder == root else _MOST_NAMES_IN_A_FOLDER):
        if entry.name.lower() in _FOLDERS_OF_LISTS:
            for inner in _listed(folder / entry.name, _MOST_NAMES_IN_A_FOLDER):
                family = "requirements" if inner.name.endswith((".txt", ".in")) else _family(inner.name)
                if family in ("requirements", "conda"):
                    yield from _examined(Path(inner), family, root)
        elif family := _family(entry.name):
            yield from _examined(Path(entry), family, root)


def folders_below(root: Path) -> list[Path]:
    """The repository's own folders, one and two levels down."""
    first = list(itertools.islice(_own_folders(root), _MOST_FOLDERS))
    second = (child for folder in first for child in _own_folders(folder))
    return [*first, *itertools.islice(second, _MOST_FOLDERS)]


def _family(name: str) -> str:
    if name.startswith("."):
        return ""
    if name.lower().endswith((".yml", ".yaml")):
        return "conda"
    return "requirements" if _REQUIREMENTS.fullmatch(name) else _BY_NAME.get(name, "")


def _examined(path: Path, family: str, root: Path) -> Iterator[Candidate]:
    try:
        if not os.path.isfile(path) or not _may_declare(path, family):
            return
    except BadInput:
        if family == "conda":  # most YAML files are something else
            return
    try:
        # pyproject.toml is judged alone here, without the setup files that may complete it.
        contents = pyproject.read(path, root) if family == "pyproject" else formats.read(path, root, None)
    except BadInput:
        yield Candidate(relative(path, root), family, None)
        return
    if family != "pyproject" or _has_dependencies(contents):
        yield Candidate(relative(path, root), family, contents)


def _has_dependencies(contents: Contents) -> bool:
    has_channels = any(
        isinstance(item, Requirement) and item.kind == "channel" for item in contents.items
    )  # so it is pixi's
    return has_channels or bool(contents.groups or contents.extras) or any(map(package.is_requirement, contents.items))


def _may_declare(path: Path, family: str) -> bool:
    if family == "conda" and path.stem.lower() != "environment":
        # Any name will do, as people name it after the project. But Helm charts have `dependencies:` too.
        text = read_package_list(path)
        is_likely = re.search(r"(?i)env|conda", path.name) or re.search(r"(?m)^channels:|- +(python|pip)\b", text)
        return bool(is_likely) and conda_file.is_environment(text)
    if family == "setup":
        text = read_text(path)
        is_packaging = path.suffix == ".cfg" or setup_syntax.is_packaging(text)
        return is_packaging and bool(re.search(r"install[_-]requires|extras[_-]require|setup\(\s*\*\*", text))
    return True


def _own_folders(parent: Path) -> Iterator[Path]:
    """Not links, environments or other repositories."""
    for entry in _listed(parent, _MOST_NAMES_IN_A_FOLDER):
        is_passed_over = _NEVER_ENTERED.fullmatch(entry.name) or entry.name.lower() in _FOLDERS_OF_LISTS
        if is_passed_over or not entry.is_dir(follow_symlinks=False):
            continue
        if not any(os.path.exists(Path(entry, name)) for name in ("pyvenv.cfg", "conda-meta", ".git")):
            yield Path(entry)


def _listed(folder: Path, most: int | None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(itertools.islice(entries, most), key=lambda entry: entry.name)
    except OSError:
        return []
