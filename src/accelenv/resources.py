"""The files that ship with accelenv: inside the package in a wheel, at the top of a clone."""

from __future__ import annotations

import os
from pathlib import Path

from accelenv.project import location

_PACKAGE = Path(__file__).resolve().parent

GUEST_PACKAGE = _PACKAGE.parent / "accelenv_guest"
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent.parent
CONFORMANCE_SUITE = DATA / "tests" / "conformance"

FROZEN = "frozen"

# Inside an image the kit has one target, which is already installed at a fixed place.
IMAGE_PREFIX = Path("/opt/env")
IMAGE_TARGET = (DATA / "target").read_text().strip() if (DATA / "target").is_file() else None


def envs_folder() -> Path:
    """Where targets.toml, the specs and the locks are."""
    project = governing_project()
    return project.locks if project else shipped_envs()


def governing_project() -> location.Project | None:
    """An image and a job's copy of accelenv keep the locks that they were made with."""
    return None if IMAGE_TARGET or (DATA / FROZEN).exists() else location.current()


def shipped_envs() -> Path:
    chosen = os.environ.get("ACCELENV_ENVS")
    return Path(chosen).expanduser().absolute() if chosen and not IMAGE_TARGET else DATA / "envs"
