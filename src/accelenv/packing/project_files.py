"""The files of a project that go in a pack, and putting them in place on the other machine."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from accelenv.base import leaks, messages
from accelenv.base.errors import AccelenvError, BadInput
from accelenv.base.files import sha256_of
from accelenv.base.textfiles import read_package_list
from accelenv.packing import settings_files
from accelenv.project import freshness, projects
from accelenv.project.projects import Project
from accelenv.project.workspace import locks_of
from accelenv.tools import local_sources
from accelenv.tools.kept_files import KeptFiles

FOLDER = "project"  # within a pack
_NEVER_MISSED = r"(.*/)?(\.git(ignore|attributes|modules)?|\.venv|__pycache__|[^/]*\.pack)"


def gather(project: Project, included: Sequence[Path], environ: Mapping[str, str]) -> dict[str, Path | bytes]:
    """The settings, the locks, the files that those were made from, and what the user asked for."""
    locks, root = locks_of(project), project.root
    made_from = (root / name for name in locks.input_files())
    settings = list(filter(Path.is_file, [project.pyproject, locks.path, *locks.path.rglob("[!.]*"), *made_from]))
    local = {wheel.path: wheel for lock in locks.every() for wheel in lock.wheels if wheel.path}
    built = [wheel for wheel in local.values() if wheel.build != "none" and (root / wheel.path).is_dir()]
    whole = [file for wheel in built for file in local_sources.files(wheel, root)]
    left_out = [link for wheel in built for link in local_sources.links_left_out(wheel, root)]
    for path in included:
        if not path.exists():
            raise BadInput(f"There is no {path} to include.", "Check its name.")
        _name_of(path, project)
        whole += _files_to_include(path, root, left_out) if path.is_dir() else [path]
    files = {_name_of(path, project): path for path in (*whole, *settings)}
    cleaned = {}
    for path in filter(settings_files.is_text, settings):
        if (text := settings_files.without_secrets(path, environ)) != read_package_list(path):
            cleaned[_name_of(path, project)] = text.encode()
    leaks.refuse((path for name, path in files.items() if name not in cleaned), environ, root, "a pack")
    members: dict[str, Path | bytes] = {name: cleaned.get(name, path.resolve()) for name, path in files.items()}
    if cleaned:
        _require_fit_to_pack(cleaned, members, environ)
        messages.warn(f"The pack's copy of {messages.some_of(cleaned)} lacks the logins and tokens that yours has.")
    if left_out := [each for each in dict.fromkeys(left_out) if each.rpartition(" (")[0] not in members]:
        messages.warn(f"The pack lacks {messages.some_of(left_out, 20)}. To pack one, give it its own --include.")
    return {f"{FOLDER}/{name}": source for name, source in members.items()}


def _files_to_include(folder: Path, root: Path, left_out: list[str]) -> list[Path]:
    """Even if git keeps them, hidden files are where secrets live. Adds to `left_out`."""
    found, top = KeptFiles(folder, root).followed(), Path(os.path.relpath(folder, root))
    names = {name for name in found.files if "/." not in f"/{name}"}
    if not names:  # git ignores all of it, as it does data, and the user has named it all the same
        visible = (
            os.path.relpath(path, folder) for path in folder.rglob("*") if not path.is_symlink() and path.is_file()
        )
        names = {name for name in visible if "/." not in f"/{name}"}
    left_out += [str(top / each) for each in found.left_out]
    folders = {os.path.join(*Path(name).parts[:end]) for name in names for end in range(1, len(Path(name).parts))}
    for inner in sorted({"", *folders}):
        for name in (os.path.join(inner, each) for each in sorted(os.listdir(folder / inner))):
            is_said = any(each.startswith(f"{name} (") for each in found.left_out)
            if not (name in names or name in folders or is_said or re.fullmatch(_NEVER_MISSED, name)):
                left_out.append(f"{top / name} ({'hidden' if '/.' in f'/{name}' else 'ignored or empty'})")
    return [folder / name for name in sorted(names)]


def _name_of(path: Path, project: Project) -> str:
    relative = os.path.relpath(path, project.root)
    if Path(relative).parts[:1] == ("..",):
        raise BadInput(f"A pack can't hold {path}, which is outside the project.", "Move it into the project.")
    return relative


def _require_fit_to_pack(
    cleaned: Mapping[str, bytes], members: Mapping[str, Path | bytes], environ: Mapping[str, str]
) -> None:
    """The other machine can't lock again, so the lock must answer to the cleaned files too."""
    stuck = [name for name, content in cleaned.items() if leaks.holds_secret(name, content, environ)]
    with tempfile.TemporaryDirectory() as folder:
        for name, source in members.items():
            (copy := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(source, bytes):
                copy.write_bytes(source)
            else:
                copy.symlink_to(source)
        try:
            there = projects.at(Path(folder))
            assert there is not None
            freshness.require_fresh(there, locks_of(there), environ)
        except AccelenvError:
            stuck = list(cleaned)
    if stuck:
        raise BadInput(
            f"{messages.some_of(stuck)} has a token that a pack must not hold, and that can't be left out.",
            "Move it to a variable or .netrc, and run `accelenv lock`.",
        )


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
    """A checkout may have other line ends, and the secrets that the pack's copy lost."""
    if not path.is_file() or sha256_of(path) == sha256_of(packed):
        return path.is_file()
    if not (settings_files.is_text(path) and settings_files.is_text(packed)):
        return False
    theirs = read_package_list(packed)
    return "\ufffd" not in theirs and theirs in (read_package_list(path), settings_files.without_secrets(path, {}))


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
