"""A copy of each lock that a job has used, so that `rerun` can install it after a relock."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import NamedTuple

from accelenv.base.errors import AccelenvError, MachineCannot
from accelenv.base.home import Home
from accelenv.base.secrets import without_credentials
from accelenv.base.textfiles import read_text, write_files
from accelenv.environments import installer, use_marks
from accelenv.environments.store import Environment
from accelenv.hardware.system import this_system
from accelenv.jobs.description import Packages
from accelenv.model import targets
from accelenv.model.lock import Lock
from accelenv.model.variant import Variant
from accelenv.project.workspace import Workspace
from accelenv.repository import local_sources
from accelenv.runtimes.native import NativeRuntime
from accelenv.runtimes.plan import Request


class SavedLock(NamedTuple):
    folder: Path  # named by its contents, and laid out as any folder of locks
    files: dict[str, str]

    @classmethod
    def of(cls, lock: Lock, home: Home) -> SavedLock:
        variant, top = lock.variant, lock.variant.target.folder.parent
        paths = (top / "targets.toml", variant.spec_path, variant.conda_lock_path, variant.wheel_lock_path)
        files = {str(path.relative_to(top)): without_credentials(read_text(path)) for path in paths}
        digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()
        return cls(home.saved_locks / digest[:12], files)

    def write(self) -> None:
        missing = {self.folder / name: text for name, text in self.files.items() if not (self.folder / name).exists()}
        for path in missing:
            path.parent.mkdir(parents=True, exist_ok=True)
        write_files(missing)


class EarlierRuntime(NativeRuntime):
    """The environment of a saved lock. It belongs to the project, but doesn't become its .venv."""

    @classmethod
    def recorded(cls, packages: Packages, workspace: Workspace) -> EarlierRuntime:
        """Raise MachineCannot if it is gone and can't be installed again."""
        try:
            target = targets.find(packages.target, Path(packages.saved_lock or ""))
            lock = Lock.load(Variant(target, target.platform(packages.platform or ""))).without_dev()
        except (AccelenvError, KeyError):
            lock = None
        if lock is None or lock.digest != packages.lock:
            raise MachineCannot(f"the copy of its lock, in {packages.saved_lock}, is damaged or gone.")
        if packages.platform != this_system().platform:
            raise MachineCannot(f"it was for {packages.platform}, and this machine is {this_system().platform}.")
        environment = Environment(Path(packages.prefix or ""))
        if environment.receipt() is None:  # it may have been the site's
            environment = Environment(workspace.home.environments / environment.name)
        runtime = cls(workspace, Request(target), environment, lock)
        if runtime.missing() and (changed := _changed_local_packages(lock, workspace)):
            raise MachineCannot(f"it was removed, and its local packages have changed: {', '.join(changed)}.")
        return runtime

    def prepare(self, scrutiny: installer.Scrutiny | None = None, *, for_editors: bool = False) -> None:
        lock, workspace, environment = self.lock, self.workspace, self.environment
        assert lock is not None
        is_shared = environment.base() or environment.prefix.parent != workspace.home.environments
        if self.missing() or not is_shared:
            with workspace.home.scratch("rerun") as scratch:
                installer.install(_beside_project(lock, scratch, workspace), workspace, "sizes", at=environment)
            if workspace.project:
                environment.claim_for(workspace.project.root.resolve())
        use_marks.enter(environment, workspace.home)
        environment.note_use()


def _changed_local_packages(lock: Lock, workspace: Workspace) -> list[str]:
    root = workspace.project.root if workspace.project else workspace.locks_folder.parent
    local = {wheel.path: wheel.sha256 for wheel in lock.pip.wheels if wheel.path and wheel.build != "none"}
    return [
        path for path, sha in local.items() if not (root / path).exists() or local_sources.digest(root / path) != sha
    ]


def _beside_project(lock: Lock, scratch: Path, workspace: Workspace) -> Lock:
    """The same lock, in a folder from which its local packages are found as in an image's build."""
    target = lock.variant.target
    (scratch / target.name).symlink_to(target.folder)
    if workspace.project:
        (scratch / local_sources.IN_IMAGE).symlink_to(workspace.project.root)
    return lock._replace(variant=lock.variant._replace(target=target._replace(folder=scratch / target.name)))
