"""Puts a project's packages on its target's image. It runs inside the build, given TARGET and PROJECT_LOCKS."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from accelenv.base import lease, messages, resources
from accelenv.base.errors import AccelenvError
from accelenv.environments import installer, records, source_builds
from accelenv.environments.inspection import packages
from accelenv.environments.store import Environment
from accelenv.hardware.system import this_system
from accelenv.project.workspace import Workspace, locks_in
from accelenv.runtimes.images.populate import forget_the_mirror
from accelenv.tools.conda import Conda
from accelenv.tools.uv import Uv


def extend(name: str, project_locks: Path, workspace: Workspace) -> None:
    """Change only the packages that differ from the base's, so that the project's layer holds nothing else."""
    base = workspace.locks.for_machine(name, this_system().platform)
    shutil.copytree(project_locks, resources.TARGETS, dirs_exist_ok=True)
    lock = locks_in(resources.TARGETS).for_machine(name, this_system().platform)
    environment, sources = Environment(resources.IMAGE_PREFIX), workspace.sources
    kept = {wheel.name for wheel in base.wheels if wheel in lock.wheels}
    for package in packages.installed(environment.prefix):
        if package.kind == "wheel" and package.name not in kept:
            _uninstall(package, environment.prefix)
    with lease.hold(workspace.home) as held:
        if {each.sha256 for each in lock.conda} != {each.sha256 for each in base.conda}:
            Conda(held, sources).install(lock, environment.prefix, lambda detail: None)
            forget_the_mirror(lock, environment.prefix)
        new = [wheel for wheel in lock.wheels if wheel.name not in kept]
        Uv(held, sources).install(lock, new, environment.prefix, lambda detail: None)
        source_builds.install_all(lock, new, environment, held, sources)
        added = {each.name for each in new} | {each.name for each in lock.conda if each not in base.conda}
        _correct_records(added, environment.prefix)
        installer.finish(lock, environment, held, workspace.environ)


def _correct_records(names: set[str], prefix: Path) -> None:
    """A build starts with no cache, so these packages are straight out of their archives."""
    found = [package for package in packages.installed(prefix) if package.name in names]
    records.correct(prefix, found, records.measured(prefix, found))


def _uninstall(package: packages.Package, prefix: Path) -> None:
    for file in package.files:
        (prefix / file.path).unlink(missing_ok=True)
    for folder in {Path(file.path).parent for file in package.files}:
        if folder.suffix == ".dist-info":
            shutil.rmtree(prefix / folder, ignore_errors=True)


if __name__ == "__main__":
    try:
        extend(sys.argv[1], Path(sys.argv[2]), Workspace.of_this_process())
    except AccelenvError as error:
        messages.error(str(error))
        sys.exit(error.exit_status)
