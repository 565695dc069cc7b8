"""A dev container for each of the project's targets that has an image."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accelenv.base import messages
from accelenv.hardware import accelerators
from accelenv.model.targets import Target
from accelenv.project import settings as project_settings
from accelenv.project.projects import Project
from accelenv.runtimes.images.dockerfile import has_image


def missing_files(project: Project, shipped: Mapping[str, Target]) -> dict[Path, bytes]:
    files = {}
    for choice in project_settings.targets(project):
        origin, path = shipped.get(choice.origin), project.root / ".devcontainer" / choice.name / "devcontainer.json"
        if origin and has_image(origin):
            content = json.dumps(_configuration(project, choice.name, origin), indent=2).encode() + b"\n"
            if not path.exists():
                files[path] = content
            elif path.read_bytes() != content:
                messages.report(f"keeping your {path.relative_to(project.root)}")
    return files


def _configuration(project: Project, target: str, origin: Target) -> dict[str, Any]:
    """It is written once, so it says nothing of the project that could change."""
    # The hash only keeps projects apart.
    image = f"localhost/accelenv:dev-{target}-{hashlib.sha256(project.name.encode()).hexdigest()[:8]}"
    return {
        "name": f"${{localWorkspaceFolderBasename}} {target}",
        # Each start builds from the current locks, which takes seconds if they haven't changed.
        "initializeCommand": ["accelenv", "build", target, "--dev", "--tag", image],
        "image": image,
        "runArgs": ["--shm-size=2g", *accelerators.of(origin).devcontainer_flags],
        "remoteUser": "user",
        # `--dev` has set the ids. The editor's own way fails for root, for an id that is taken, and in rootless Docker.
        "updateRemoteUserUID": False,
        # This installs the project itself, from wherever the editor has mounted it.
        "postStartCommand": ["accelenv", "install"],
        # Its own volume: in one that the machine's users shared, the files would be the first user's.
        "mounts": ["type=volume,source=accelenv-home-${devcontainerId},target=/home/user"],
        "customizations": {
            "vscode": {
                "extensions": ["ms-python.python", "ms-toolsai.jupyter"],
                "settings": {
                    "python.defaultInterpreterPath": "/opt/env/bin/python",
                    "python.terminal.activateEnvironment": False,
                },
            }
        },
    }
