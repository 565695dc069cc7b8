"""The projects that have used this home, so that `envs prune` spares their environments."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

from accelenv.base.home import Home
from accelenv.project.projects import Project

_DISK_FORMAT = "1"


def note(project: Project, home: Home) -> None:
    link = _link(project.root, home)
    with contextlib.suppress(OSError):  # the link exists already, or the home is read-only
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(project.pyproject)
        # A link, because it is written whole or not at all.
        link.with_suffix(".disk").symlink_to(_disk_of(project.root))


def roots(home: Home) -> list[Path]:
    """Each project's top folder, which may be gone."""
    links = sorted(home.root.glob("projects/" + "[0-9a-f]" * 12))
    return [link.readlink().parent for link in links if link.is_symlink()]


def was_deleted(root: Path, home: Home) -> bool:
    """For a project whose folder is missing: whether that is for good, and not for want of its disk."""
    try:
        if os.path.lexists(root) or not os.listdir(root.parent):  # an empty folder is what an unmounted disk leaves
            return False
        noted = _link(root, home).with_suffix(".disk")
        return not noted.is_symlink() or os.readlink(noted) == _disk_of(root.parent)
    except OSError:
        return False


def _link(root: Path, home: Home) -> Path:
    return home.root / "projects" / hashlib.sha256(os.fsencode(root)).hexdigest()[:12]


def _disk_of(folder: Path) -> str:
    from accelenv.base import mounts

    folder = folder.resolve()
    mount_point = next(each for each in (folder, *folder.parents) if os.path.ismount(each))
    machine = os.uname().nodename if mounts.is_local(folder) else "shared"
    return f"{_DISK_FORMAT}:{machine}:{mount_point}"
