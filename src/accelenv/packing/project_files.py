"""The files of a project that go in a pack, and putting them in place on the other machine."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from accelenv.base import messages
from accelenv.base.errors import BadInput
from accelenv.base.files import sha256_of
from accelenv.base.secrets import is_in_address, without_credentials
from accelenv.base.textfiles import read_package_list
from accelenv.project.projects import Project
from accelenv.project.workspace import locks_of
from accelenv.repository import local_sources

FOLDER = "project"  # within a pack
_LARGEST_SETTINGS = 1_000_000  # a larger file is data, and isn't read as text
_SETTINGS_SUFFIXES = (".txt", ".in", ".toml", ".cfg", ".yml", ".yaml", ".lock", ".pip", "")


def gather(project: Project, included: Sequence[Path]) -> dict[str, Path | bytes]:
    """The settings, the locks, the files that those were made from, and what the user asked for."""
    locks = locks_of(project)
    made_from = [project.root / name for name in locks.input_files()]
    settings = [project.pyproject, locks.path, *locks.path.rglob("[!.]*"), *made_from]
    whole = [file for path in made_from if path.is_dir() for file in local_sources.files(path)]
    for path in included:
        if not path.exists():
            raise BadInput(f"There is no {path} to include.", "Check its name.")
        _name_of(path, project)
        whole += _visible_files(path) if path.is_dir() else [path]
    members: dict[str, Path | bytes] = {_name_of(path, project): path.resolve() for path in whole}
    for path in filter(Path.is_file, settings):
        members[_name_of(path, project)] = _without_logins(path) or path.resolve()
        if isinstance(members[_name_of(path, project)], bytes):
            messages.warn(f"{path} has a login in an address. The pack's copy of it has none.")
    return members


def _visible_files(folder: Path) -> Iterator[Path]:
    """Hidden files are where secrets and environments live: .env, .git, .venv."""
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__pycache__"))]
        paths = (
            Path(parent, name) for name in sorted(names) if not name.startswith(".") and not name.endswith(".pack")
        )
        yield from filter(Path.is_file, paths)


def _name_of(path: Path, project: Project) -> str:
    relative = os.path.relpath(path, project.root)
    if Path(relative).parts[:1] == ("..",):
        raise BadInput(f"A pack can't hold {path}, which is outside the project.", "Move it into the project.")
    return f"{FOLDER}/{relative}"


def _without_logins(path: Path) -> bytes | None:
    """None if the file has none."""
    if path.suffix not in _SETTINGS_SUFFIXES or path.stat().st_size > _LARGEST_SETTINGS:
        return None
    text = read_package_list(path)
    if not is_in_address(text):
        return None
    if is_in_address(clean := without_credentials(text)):
        raise BadInput(
            f"{path} has a token in an address, which a pack must not hold.", "Move it to a variable or .netrc."
        )
    return clean.encode()


@contextlib.contextmanager
def put_in_place(unpacked: Path, root: Path, overwrite: bool, spare: Path) -> Iterator[None]:
    """The files are taken back if the body fails. Until then, those that were replaced wait in `spare`."""
    new = {root / path.relative_to(unpacked): path for path in sorted(unpacked.rglob("*")) if path.is_file()}
    differing = [path for path, source in new.items() if path.exists() and not _says_the_same(path, source)]
    if differing and not overwrite:
        names = messages.some_of(str(path.relative_to(root)) for path in differing)
        raise BadInput(
            f"{root} has files that differ from the pack's: {names}.",
            "Install it in another folder, or give --overwrite to replace them.",
        )
    with contextlib.ExitStack() as undo:
        for number, (path, source) in enumerate(new.items()):
            if path in differing:
                undo.callback(shutil.move, shutil.copy2(path, spare / str(number)), path)
            elif path.exists():
                continue
            for folder in reversed([each for each in path.parents if not each.exists()]):
                folder.mkdir()
                undo.callback(_remove_if_empty, folder)
            undo.callback(path.unlink, missing_ok=True)
            shutil.copy(source, path)
        yield
        undo.pop_all()


def _says_the_same(path: Path, packed: Path) -> bool:
    """A checkout may have other line ends, and the login that the pack's copy lost."""
    if not path.is_file() or sha256_of(path) == sha256_of(packed):
        return path.is_file()
    is_settings = (
        path.suffix in _SETTINGS_SUFFIXES and max(path.stat().st_size, packed.stat().st_size) <= _LARGEST_SETTINGS
    )
    return is_settings and without_credentials(read_package_list(path)) == without_credentials(
        read_package_list(packed)
    )


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
