"""The compiled extensions of the project's own package: whether a target has any, and what they are built from."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_toml
from accelenv.knowledge.names import canonical_name
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel
from accelenv.project import own_package, settings
from accelenv.project.projects import BUILD_INPUTS, Project
from accelenv.project.workspace import Workspace
from accelenv.repository import cuda_builds, installable, source_package
from accelenv.repository.layout import Layout
from accelenv.repository.package_folder import PackageFolder
from accelenv.tools import local_sources
from accelenv.tools.kept_files import MOST_FILES

_LARGEST_COPIED = 10 * 10**6  # anything larger is data, unless it is of the kinds below
_FOR_A_BUILD = (*BUILD_INPUTS, ".py", ".txt", ".md", ".rst")


class Compiled(NamedTuple):
    """A package of the project that has extensions."""

    name: str
    place: str  # its folder, relative to the project's top
    folder: Path
    layout: Layout
    files: list[str]  # those that its build may read
    build: str  # one of BUILDS. Empty if this target has nothing to build
    needs_cuda: bool = False  # whether that is because it has no CUDA
    locked: Wheel | None = None  # if the lock has it, so that it is installed already

    @property
    def inputs(self) -> list[str]:
        """The files whose change calls for a new build."""
        return [name for name in self.files if name.endswith(BUILD_INPUTS)]

    def _digest(self, compiled_python: Collection[str]) -> str:
        """`compiled_python` are the Python files that Cython compiles too."""
        whole = hashlib.sha256()
        for name in sorted({*self.inputs, *set(compiled_python).intersection(self.files)}):
            path = self.folder / name
            content = _about_building(path) if name == "pyproject.toml" else path.read_bytes()
            whole.update(os.fsencode(name) + b"\0" + hashlib.sha256(content).digest())
        return whole.hexdigest()

    def as_wheel(self, compiled_python: Collection[str]) -> Wheel:
        return self.locked or Wheel(self.name, "0", self._digest(compiled_python), path=self.place, build=self.build)

    def folders_for(self, inner: str) -> list[Path]:
        """The folders of the checkout that a folder of its wheel may stand for. `inner` is empty for the top."""
        renamed = ((name.replace(".", "/"), path) for name, path in self.layout.renamed.items())
        places = [path + inner.removeprefix(start) for start, path in renamed if f"{inner}/".startswith(f"{start}/")]
        places += [f"{top}/{inner}" for top in (*self.layout.declared, *self.layout.usual, ".")]
        return list(dict.fromkeys((self.folder / each).resolve() for each in places if (self.folder / each).is_dir()))


def declaring(project: Project) -> list[str]:
    """The folders of its packages whose files speak of extensions. It reads only those files."""
    return [
        place for place in own_package.own_places(project) if source_package.declares_extensions(project.root / place)
    ]


def find(project: Project, lock: Lock) -> list[Compiled]:
    """Without those that `skip` names, or that the lock builds as any local package."""
    found = []
    for place in declaring(project):
        skipped = settings.options(project).skip
        folder = Path(os.path.normpath(project.root / place))
        package = installable.read(PackageFolder(folder, None))
        name = canonical_name(package.name or project.name)
        if name in skipped or any(wheel.path == place and wheel.build != "none" for wheel in lock.wheels):
            continue
        files = _files(folder, place, project.root)
        build, has_cuda = source_package.build_kind(folder, files), lock.target.device == "cuda"
        needs_cuda = not has_cuda and source_package.needs_cuda(folder, files)
        has_none = build == "python" or (build == "cuda" and cuda_builds.builds_nothing(folder, has_cuda=has_cuda))
        build = "" if needs_cuda or has_none else build
        found.append(Compiled(name, place, folder, package.layout, files, build, needs_cuda))
    return found


def locked(project: Project, lock: Lock) -> list[Compiled]:
    """The local packages that the lock builds. Much code imports those from their folders, and not as installed."""
    found = []
    for wheel in lock.wheels:
        if wheel.path and wheel.build not in ("", "none", "python") and (folder := project.root / wheel.path).is_dir():
            layout = installable.read(PackageFolder(folder, None)).layout
            found.append(Compiled(wheel.name, wheel.path, folder, layout, [], wheel.build, locked=wheel))
    return found


def refuse_in(place: str, workspace: Workspace, target: str) -> None:
    """For an image or a pack, which is used where nothing can be built."""
    project = workspace.project
    if not (project and project.is_locked and declaring(project)):
        return
    for package in (each for lock in workspace.locks.of_target(target)[:1] for each in find(project, lock)):
        if package.build:
            raise BadInput(
                f"{package.name} has compiled extensions of its own, which {place} would lack.",
                f"Use a native environment, which builds them. `accelenv lock --skip {package.name}` leaves "
                "building them to you.",
            )


def _files(folder: Path, place: str, root: Path) -> list[str]:
    kept = local_sources.files(Wheel("", "", "", path=place), root)
    largest = _LARGEST_COPIED if len(kept) <= MOST_FILES else -1  # so many are a data set
    wanted = (path for path in kept if path.name.endswith(_FOR_A_BUILD) or path.stat().st_size <= largest)
    # The user may have built in place, for another Python.
    return [os.path.relpath(path, folder) for path in wanted if ".cpython-" not in path.name]


def _about_building(pyproject: Path) -> bytes:
    """`accelenv add` changes the rest, and must not cost a build."""
    document = read_toml(pyproject)
    tools = {name: table for name, table in document.get("tool", {}).items() if name != "accelenv"}
    return json.dumps([document.get("build-system"), tools], default=str).encode()
