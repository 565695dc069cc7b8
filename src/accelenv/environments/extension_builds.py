"""Building the project's own extensions for an environment, outside both the checkout and the environment.

The package's back end builds a wheel from a copy. Only what that build made is kept: Python files are still imported
from the checkout, so an edit of one takes effect at once.
"""

from __future__ import annotations

import contextlib
import filecmp
import hashlib
import json
import os
import posixpath
import shutil
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from accelenv.base import lease, resources
from accelenv.base.errors import BadInput
from accelenv.base.lease import Lease
from accelenv.base.textfiles import read_json, write_files
from accelenv.environments import kernels, source_builds
from accelenv.environments.inspection.packages import installed, site_packages
from accelenv.environments.store import Environment
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel
from accelenv.project import own_package
from accelenv.project.own_extensions import Compiled
from accelenv.project.projects import EXTENSIONS, EXTENSIONS_HOOK
from accelenv.project.workspace import Workspace

_COMPILED_PYTHON = "compiled-python.list"


def compiled_python(store: Path) -> list[str]:
    """The Python files that an earlier build turned into extensions. Only a build tells which."""
    with contextlib.suppress(BadInput):
        return list(read_json(store / _COMPILED_PYTHON))
    return []


def built(
    packages: Sequence[Compiled], lock: Lock, environment: Environment, workspace: Workspace, store: Path
) -> Path:
    """The folder for sys.path, within the project's `store`. It is built unless it is there."""
    before = compiled_python(store)
    wheels = [each.as_wheel(before) for each in packages]
    folder = _folder_for(wheels, lock, workspace.environ, store)
    if is_whole(folder):
        return folder
    with lease.hold(workspace.home) as held:
        if is_whole(folder):  # whoever held the lease has built it
            return folder
        assert workspace.project is not None
        versions = own_package.installation(workspace.project, (), workspace.environ).variables
        made = _Made(Path(tempfile.mkdtemp(dir=held.scratch)) / EXTENSIONS)
        for package, wheel in zip(packages, wheels, strict=True):
            if package.locked:
                made.add_installed(package, environment)
                continue
            files = [package.folder / name for name in package.files]
            file = source_builds.own_wheel(lock, wheel, files, versions, environment, held, workspace.sources)
            made.add(package, file, held)
        if made.compiled_python != set(before):
            after = sorted(made.compiled_python)
            write_files({store / _COMPILED_PYTHON: json.dumps(after)})
            folder = _folder_for([each.as_wheel(after) for each in packages], lock, workspace.environ, store)
        made.move_to(folder)
    return folder


def is_whole(folder: Path) -> bool:
    """A scratch disk may have purged some of its files."""
    try:
        return all((folder / name).is_file() for name in read_json(folder.with_name("files.json")))
    except BadInput:
        return False


def _folder_for(wheels: Sequence[Wheel], lock: Lock, environ: Mapping[str, str], store: Path) -> Path:
    parts = [(source_builds.key(each, lock, environ), kernels.has_consent(each, environ)) for each in wheels]
    return store / hashlib.sha256(repr([lock.target.name, parts]).encode()).hexdigest()[:16] / EXTENSIONS


class _Made:
    """The files of wheels that are not in the checkout, laid out as in the wheels."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: list[str] = []
        self._places: dict[str, str] = {}
        self.compiled_python: set[str] = set()
        folder.mkdir()

    def add(self, package: Compiled, wheel: Path, held: Lease) -> None:
        unpacked, namesakes = Path(tempfile.mkdtemp(dir=held.scratch)), defaultdict(list)
        for name in package.files:
            namesakes[posixpath.basename(name)].append(package.folder / name)
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                if member.is_dir() or member.filename.partition("/")[0].endswith((".dist-info", ".data")):
                    continue
                path = Path(archive.extract(member, unpacked))
                name = path.relative_to(unpacked).as_posix()
                folders = package.folders_for(posixpath.dirname(name))
                is_rewritten = path.suffix == ".py" and any((each / path.name).exists() for each in folders)
                if is_rewritten or any(filecmp.cmp(path, each, shallow=False) for each in namesakes[path.name]):
                    continue
                path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
                os.renames(path, self._folder / name)
                self._note(name, package, folders)

    def add_installed(self, package: Compiled, environment: Environment) -> None:
        site, is_package = site_packages(environment.prefix), (package.folder / "__init__.py").exists()
        owners = (each for each in installed(environment.prefix, with_base=False) if each.name == package.name)
        for path in (environment.prefix / file.path for each in owners for file in each.files):
            # One at the top is found in the environment, unless it is imported as a part of its folder.
            if path.suffix == ".so" and path.is_relative_to(site) and (is_package or path.parent != site):
                name = path.relative_to(site).as_posix()
                (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, self._folder / name)
                self._note(name, package, [])

    def _note(self, name: str, package: Compiled, folders: list[Path]) -> None:
        self._files.append(name)
        if name.endswith(".so"):
            twins = (each / f"{posixpath.basename(name).partition('.')[0]}.py" for each in folders)
            self.compiled_python |= {os.path.relpath(each, package.folder.resolve()) for each in twins if each.exists()}
        inner = name
        while inner:  # up to the first folder that the checkout has too
            inner = posixpath.dirname(inner)
            if found := package.folders_for(inner):
                self._places |= dict.fromkeys(map(str, found), inner)
                break

    def move_to(self, folder: Path) -> None:
        """File by file, since a running program may be using what is left there. The list comes last."""
        names = sorted({part.partition(".")[0] for name in self._files for part in name.split("/")} - {"__init__"})
        hook = (resources.GUEST_PACKAGE / "serve_extensions.py").read_text() + f"serve({self._places!a}, {names!a})\n"
        (self._folder / f"{EXTENSIONS_HOOK}.py").write_text(hook)
        files = [*self._files, f"{EXTENSIONS_HOOK}.py"]
        for name in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._folder / name, folder / name)
        write_files({folder.with_name("files.json"): json.dumps(files)})
