"""accelenv's own targets, and a project's lock."""

from accelenv.base import resources
from accelenv.project.lock_file import LockFile
from accelenv.project.target_folder import TargetFolder
from accelenv.project.workspace import Workspace

SHIPPED = TargetFolder(resources.TARGETS)
NO_PROJECT = Workspace({})


def shipped_lock(target, platform=None):
    return SHIPPED.lock(target, platform or SHIPPED.targets[target].platforms[0])


def lock_file(folder):
    return LockFile(folder / "accelenv.lock")
