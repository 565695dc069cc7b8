"""A folder that pip could install. Its pyproject.toml, setup.cfg and setup.py each fill in what the others lack."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

from accelenv.base.textfiles import is_file, read_text
from accelenv.model.requirement import Fault, Requirement
from accelenv.repository import pyproject, setup_files
from accelenv.repository.contents import Contents, Item


def read(folder: Path, root: Path, environ: Mapping[str, str] | None, tools: Collection[str] = ("uv",)) -> Contents:
    """With no `environ`, setup.py isn't run."""
    toml = folder / "pyproject.toml"
    contents = pyproject.read(toml, root, tools) if is_file(toml) else Contents()
    contents.has_extensions |= has_extensions(folder)
    if not (_is_settled(contents) and contents.name) or _leaves_extras_to_setup(toml):
        for other in _setup_files(folder, root, environ):
            _fill(contents, other)
    return contents


def has_extensions(folder: Path) -> bool:
    return (folder / "setup.py").is_file() and setup_files.has_extensions(read_text(folder / "setup.py"))


def _setup_files(folder: Path, root: Path, environ: Mapping[str, str] | None) -> list[Contents]:
    """As in setuptools, the arguments of setup() come before setup.cfg, provided that they could be told."""
    found = []
    if (folder / "setup.cfg").is_file():
        found.append(setup_files.read_cfg(folder / "setup.cfg", root))
    if (folder / "setup.py").is_file():
        script = setup_files.read(folder / "setup.py", root, environ)
        found.insert(0 if script.has_requirements else len(found), script)
    return found


def _is_settled(contents: Contents) -> bool:
    return contents.has_requirements and any(map(is_requirement, contents.items))


def is_requirement(item: Item) -> bool:
    if isinstance(item, Requirement):
        return item.kind in ("pip", "conda", "url", "git", "path")
    return isinstance(item, Fault)


def _leaves_extras_to_setup(toml: Path) -> bool:
    return '"optional-dependencies"' in read_text(toml).replace("'", '"')


def _fill(contents: Contents, other: Contents) -> None:
    is_settled = _is_settled(contents)
    contents.items += [item for item in other.items if not (is_settled and is_requirement(item))]
    contents.extras = other.extras | contents.extras
    contents.name, contents.version = contents.name or other.name, contents.version or other.version
    contents.build_requires += other.build_requires
    contents.has_requirements |= other.has_requirements
    if other.items or other.extras or other.files[0].suffix == ".py":
        contents.files += other.files
