"""The environments in a home. One counts as present only once its receipt is written.

Each project has environments of its own, so that what is installed or edited in one reaches nobody else. They are thin
layers over read-only bases, which projects share.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from accelenv.base import resources
from accelenv.base.errors import BadInput, CheckFailed
from accelenv.base.home import Home
from accelenv.base.textfiles import NewerFormat, read_json, require_format
from accelenv.environments.inspection import LAYER_BASE
from accelenv.project.workspace import Workspace

if TYPE_CHECKING:
    from accelenv.model.lock import Lock

RECEIPT_FORMAT = 1
RECEIPT = "accelenv.json"


class Receipt(NamedTuple):
    target: str
    platform: str
    lock: str
    prefix: str
    versions: dict[str, str]
    variables: dict[str, str]  # what the conda packages' activation scripts set

    def dumps(self) -> str:
        return json.dumps({"format": RECEIPT_FORMAT, **self._asdict()}, indent=2) + "\n"


class Environment(NamedTuple):
    prefix: Path

    @classmethod
    def of(cls, lock: Lock, workspace: Workspace) -> Environment:
        """Where the lock's environment is, or would be. It only reads."""
        return cls.of_project(workspace.owner, lock, workspace)

    @classmethod
    def of_project(cls, project: Path | None, lock: Lock, workspace: Workspace) -> Environment:
        target, digest = lock.target, lock.digest
        if target.name == workspace.image_target:
            return cls(resources.IMAGE_PREFIX)
        private = hashlib.sha256(os.fsencode(f"{digest} {project or ''}")).hexdigest()
        own, by_lock = (cls(workspace.home.environments / f"{target.name}-{each[:12]}") for each in (private, digest))
        if own.prefix.exists():
            return own
        if project is None and workspace.site_store and (by_lock.project() or not by_lock.receipt_path.exists()):
            at_site = cls(workspace.site_store.environments / by_lock.name)
            if at_site.is_offered():
                return at_site
        holder = by_lock.project()
        if holder == project:
            return by_lock
        # The first release named a project's environments by the lock alone. The first to use one keeps it.
        return own if holder or lock.fitted or _is_shipped(lock, workspace) else by_lock

    @classmethod
    def claimed(cls, lock: Lock, workspace: Workspace) -> Environment:
        """As `of`, for one who is about to install or use it: a project's is recorded as that project's."""
        environment, project = cls.of(lock, workspace), workspace.owner
        if project is None or environment.project() == project:
            return environment
        environment.claim_for(project)
        return cls.of(lock, workspace)

    def claim_for(self, project: Path) -> None:
        with contextlib.suppress(OSError):  # another project was quicker, or the home is read-only
            self._owner_link.parent.mkdir(parents=True, exist_ok=True)
            self._owner_link.symlink_to(project)

    def project(self) -> Path | None:
        """The top folder of the project that owns it, which may be gone by now. None if no project does."""
        try:
            return self._owner_link.readlink()
        except OSError:
            return None

    @property
    def _owner_link(self) -> Path:
        # Outside the environment, because the claim comes before it. Making a link either happens or fails, whole.
        return self.prefix.parent.parent / "owners" / self.name

    @property
    def name(self) -> str:
        return self.prefix.name

    @property
    def target_name(self) -> str:
        return self.name.rpartition("-")[0]

    @property
    def python(self) -> Path:
        return self.prefix / "bin" / "python"

    @property
    def receipt_path(self) -> Path:
        return self.prefix / RECEIPT

    def receipt(self) -> Receipt | None:
        """None unless the environment is complete, and still where it was made."""
        if (base := self.base()) and not base.receipt():
            return None
        return self.saved_receipt() if os.path.exists(self.python) else None

    def saved_receipt(self) -> Receipt | None:
        """As `receipt`, but also where the environment has lost its Python since."""
        try:
            document = read_json(self.receipt_path)
            require_format(document.pop("format"), RECEIPT_FORMAT, self.receipt_path)
            receipt = Receipt(**document)
            if not all(isinstance(each, str) for each in (receipt.versions["python"], *receipt.variables.values())):
                return None
            return receipt if os.path.samefile(receipt.prefix, self.prefix) else None
        except NewerFormat:
            raise
        except (BadInput, OSError, ValueError, TypeError, KeyError, AttributeError):
            return None

    @property
    def offer_path(self) -> Path:
        """In a base, the list of its packages."""
        return self.prefix / "accelenv-site.json"

    def is_offered(self) -> bool:
        return os.path.exists(self.offer_path) and self.receipt() is not None

    def base(self) -> Environment | None:
        """The base that this one is a layer over, which may be gone by now."""
        try:
            return Environment((self.prefix / LAYER_BASE).readlink())
        except OSError:
            return None

    @property
    def is_shared_base(self) -> bool:
        """Whether it is a home's base. A site's is an ordinary environment of its administrator."""
        return self.prefix.parent == Home(self.prefix.parent.parent).bases

    def note_use(self) -> None:
        with contextlib.suppress(OSError):  # the home may be read-only
            os.utime(self.receipt_path)

    def last_use(self) -> float:
        for path in (self.receipt_path, self.prefix):
            with contextlib.suppress(OSError):
                return path.stat().st_mtime
        return 0.0  # someone has just removed it

    def delete(self) -> None:
        self.delete_files()
        self._owner_link.unlink(missing_ok=True)

    def delete_files(self) -> None:
        import shutil

        self.receipt_path.unlink(missing_ok=True)  # first, so that a half-deleted one counts as absent
        if self.prefix.exists():
            shutil.rmtree(self.prefix)


def _is_shipped(lock: Lock, workspace: Workspace) -> bool:
    try:
        return workspace.shipped.lock(lock.target.name, lock.platform.name).digest == lock.digest
    except (BadInput, CheckFailed):
        return False


def all_environments(home: Home) -> list[Environment]:
    return environments_in(home.environments)


def all_bases(home: Home) -> list[Environment]:
    return environments_in(home.bases)


def environments_in(folder: Path) -> list[Environment]:
    # By the form of the name: ACCELENV_HOME could be a folder whose envs/ also holds other things.
    return [Environment(path) for path in sorted(folder.glob("*-" + "[0-9a-f]" * 12)) if path.is_dir()]


def complete_environments(home: Home, target_name: str) -> list[Environment]:
    return [each for each in all_environments(home) if each.target_name == target_name and each.receipt()]
