"""The project's own installation: kept in the home, and reached through variables. project/own_package.py describes it.

`run` waits for this. While the files that it was read from are the same, it only hashes them.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from accelenv import __version__
from accelenv.base import messages, resources
from accelenv.base.errors import MachineCannot
from accelenv.base.home import Home
from accelenv.base.limits import LARGEST_FILE
from accelenv.base.textfiles import write_files
from accelenv.project import lock_file
from accelenv.project.projects import EXTENSIONS, EXTENSIONS_HOOK, METADATA, PRETENDED_VERSION, PROGRAMS, Project
from accelenv.runtimes.isolation import set_path

if TYPE_CHECKING:
    from accelenv.project.workspace import Workspace

# accelenv_guest/startup/sitecustomize.py puts its folders at the end of sys.path, which PYTHONPATH can't do.
VARIABLE = "ACCELENV_PROJECT_PATH"


def folders(workspace: Workspace, target: str, built: Sequence[str] = ()) -> list[str]:
    """The installation's METADATA, if there is a package, then the folders of the code, and those that were `built`."""
    project, home = workspace.enclosing_project, workspace.home
    if project is None:
        return []
    local_paths = workspace.locks.import_paths(target)
    # Named by the two files that a branch changes, so that going back to one finds its note.
    settings = [_state(str(project.root / name)) for name in ("pyproject.toml", lock_file.NAME)]
    settings += [f"{name}={value}" for name, value in workspace.environ.items() if name.startswith(PRETENDED_VERSION)]
    note = home.own_code / f"{_digest([__version__, str(project.root), local_paths, settings])}.json"
    found = _noted(note)
    if found is None:
        found = _install(project, local_paths, workspace, note)
    return [_link_to(each, home) if os.pathsep in each else each for each in (*found, *built)]


def programs(found: Sequence[str]) -> list[str]:
    """The folder of console scripts that goes with those folders, if there are any."""
    beside = (os.path.join(os.path.dirname(each), PROGRAMS) for each in found if is_metadata(each))
    return list(filter(os.path.isdir, beside))


def is_metadata(folder: str) -> bool:
    return os.path.basename(folder) == METADATA


def is_extensions(folder: str) -> bool:
    return os.path.basename(folder) == EXTENSIONS


def enter(variables: dict[str, str], found: Sequence[str]) -> None:
    """Inside another project's `run`, that project's installation goes."""
    outer = list(filter(is_metadata, variables.get(VARIABLE, "").split(os.pathsep)))
    theirs = {"", *outer, *(os.path.join(os.path.dirname(each), PROGRAMS) for each in outer)}
    path, python_path = (
        [each for each in variables.get(name, "").split(os.pathsep) if each not in theirs]
        for name in ("PATH", "PYTHONPATH")
    )
    startup = [str(resources.GUEST_PACKAGE / "startup")] if found else []  # first, as only one sitecustomize is run
    set_path(variables, "PYTHONPATH", [*startup, *python_path, *filter(is_metadata, found)])
    set_path(variables, "PATH", [*programs(found), *path])
    set_path(variables, VARIABLE, list(found))


def as_pth(found: Sequence[str]) -> str:
    """The same folders for an image or a `.venv`, whose Python is also started with no variables of ours."""
    first, last = [each for each in found if is_metadata(each)], [each for each in found if not is_metadata(each)]
    hook = f"; import {EXTENSIONS_HOOK}" if any(map(is_extensions, found)) else ""
    return f"import sys; sys.path[:] = dict.fromkeys({first!a} + sys.path + {last!a}){hook}\n"


def _noted(note: Path) -> list[str] | None:
    try:
        document = json.loads(note.read_bytes())
        is_current = all(_state(path) == state for path, state in document["states"].items())
        return list(document["folders"]) if is_current else None
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None


def _install(project: Project, local_paths: Sequence[str], workspace: Workspace, note: Path) -> list[str]:
    from accelenv.project import own_package

    installation = own_package.installation(project, local_paths, workspace.environ)
    for gap in installation.gaps:
        messages.warn(gap)
    files = installation.files
    folder = note.parent / _digest(sorted(files.items()))  # so a running program keeps its own
    found = [str(folder / METADATA)] if files else []
    found += [os.path.normpath(project.root / each) for each in installation.folders]
    states = {path: _state(path) for path in installation.inputs}
    try:
        _write(folder, files)
    except OSError as error:
        raise MachineCannot(
            f"Can't install the project's own package in {folder}: {error.strerror}.",
            "Make room there, or set ACCELENV_HOME to a folder that you can write to.",
        ) from None
    # Its own files count too, as a scratch disk may purge them.
    states |= {str(folder / name): _state(str(folder / name)) for name in files}
    if installation.gaps and workspace.image_target:  # the home may be shared with a machine that can tell more
        return found
    with contextlib.suppress(OSError):  # it only saves time
        note.parent.mkdir(parents=True, exist_ok=True)
        write_files({note: json.dumps({"folders": found, "states": states})})
    return found


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    """Other commands may be writing and running the same files, so each appears whole."""
    for name, content in files.items():
        path = folder / name
        if _state(str(path)) != hashlib.sha256(content).hexdigest():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = folder / f".{os.urandom(4).hex()}"
            draft.touch(0o777 if name.startswith(f"{PROGRAMS}/") else 0o666)
            draft.write_bytes(content)
            draft.replace(path)


def _state(path: str) -> str:
    try:
        if path.endswith("/"):
            return _digest(sorted(os.listdir(path)))
        if not os.path.isfile(path):
            return "folder" if os.path.isdir(path) else "absent"
        with open(path, "rb") as file:
            return hashlib.sha256(file.read(LARGEST_FILE)).hexdigest()
    except OSError:
        return "absent"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _link_to(folder: str, home: Home) -> str:
    """A list of folders has no way to hold a colon, so such a folder is reached through a link in the home."""
    link = home.root / "links" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    if not link.is_symlink():
        link.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):  # another `run` was first
            link.symlink_to(folder)
    return str(link)
