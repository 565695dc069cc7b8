"""A dev container for each of the project's targets that has an image."""

from __future__ import annotations

import json
import posixpath
from pathlib import Path
from typing import Any

from accelenv import messages, resources, targets
from accelenv.images.recipe import has_image
from accelenv.project import settings
from accelenv.project.location import Project

_DEVICE_ARGUMENTS = {
    "cuda": ["--gpus=all"],
    "xpu": [
        "--device=/dev/dri",
        "--volume=/dev/dri/by-path:/dev/dri/by-path:ro",
        "--group-add=${localEnv:ACCELENV_RENDER_GID:992}",
    ],
}


def missing_files(project: Project) -> dict[Path, bytes]:
    shipped, files = targets.all_targets(resources.shipped_envs()), {}
    for choice in settings.choices(project):
        origin, path = shipped.get(choice.origin), project.root / ".devcontainer" / choice.name / "devcontainer.json"
        if origin and has_image(origin):
            content = json.dumps(_configuration(project, choice.name, origin.device), indent=2).encode() + b"\n"
            if not path.exists():
                files[path] = content
            elif path.read_bytes() != content:
                messages.say(f"keeping your {path.relative_to(project.root)}")
    return files


def _configuration(project: Project, target: str, device: str) -> dict[str, Any]:
    name = project.name
    image = f"localhost/accelenv:{name}-{target}"
    folders = (posixpath.normpath(f"${{containerWorkspaceFolder}}/{each}") for each in project.import_paths)
    return {
        "name": f"{name} {target}",
        # Each start builds from the current locks, which takes seconds if they haven't changed.
        "initializeCommand": ["accelenv", "build", target, "--tag", image],
        "image": image,
        "runArgs": ["--shm-size=2g", *_DEVICE_ARGUMENTS.get(device, ())],
        "remoteUser": "user",
        "remoteEnv": {"PYTHONPATH": ":".join(folders)},
        "mounts": ["type=volume,source=accelenv-home,target=/home/user"],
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
