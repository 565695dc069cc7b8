"""Beside its receipt, an environment keeps a digest of the lock's bytes. `run` finds it by that, and parses no lock."""

from __future__ import annotations

import contextlib
import hashlib
import os

from accelenv.environments.store import Environment
from accelenv.project.workspace import Workspace

NAME = "accelenv-lock.sha256"


def digest(workspace: Workspace, target: str, platform: str) -> str:
    """Empty if a file can't be read. Loading the lock then says why."""
    whole = hashlib.sha256(os.fsencode(f"{workspace.owner} {target} {platform}"))
    for path in workspace.locks.files_of(target, platform):
        if not (path.is_file() and os.access(path, os.R_OK)):
            return ""
        whole.update(path.read_bytes())
    return whole.hexdigest()


def find(workspace: Workspace, target: str, wanted: str) -> Environment | None:
    for path in workspace.home.environments.glob(f"{target}-*/{NAME}") if wanted else ():
        with contextlib.suppress(OSError):  # it is being removed
            if path.read_bytes() == wanted.encode():
                return Environment(path.parent)
    return None


def note(environment: Environment, found: str) -> None:
    with contextlib.suppress(OSError):  # the home may be read-only or full
        (environment.prefix / NAME).write_text(found)
