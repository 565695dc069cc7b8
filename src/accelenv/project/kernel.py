"""A Jupyter kernel. It names the project and the target, never an environment, and so outlives a relock."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from pathlib import Path

from accelenv.project import location
from accelenv.project.location import Project
from accelenv.textfiles import write_files

_SETTINGS = ("ACCELENV_HOME", "ACCELENV_ENVS")


def register(target: str, project: Project | None, options: list[str]) -> Path:
    words = [project.name] if project else []
    words += [target, *(option.partition("=")[2].replace(":", "") for option in options)]
    # Two checkouts of one project are two kernels.
    suffix = [hashlib.sha256(os.fsencode(project.root)).hexdigest()[:6]] if project else []
    variables = {
        name: os.path.abspath(os.path.expanduser(os.environ[name])) for name in _SETTINGS if os.environ.get(name)
    }
    variables[location.VARIABLE] = str(project.root) if project else location.NONE
    launcher = ["python", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    document = {
        "argv": [sys.executable, "-m", "accelenv", "run", target, *options, "--", *launcher],
        "display_name": f"{' '.join(words)} (accelenv)",
        "language": "python",
        "env": {name: value.replace("$", "$$") for name, value in variables.items()},  # Jupyter expands $NAME
        "metadata": {"debugger": True},
    }
    folder = _jupyter_data() / "kernels" / "-".join(["accelenv", *words, *suffix])
    folder.mkdir(parents=True, exist_ok=True)
    write_files({folder / "kernel.json": json.dumps(document, indent=2) + "\n"})
    return folder


def _jupyter_data() -> Path:
    if chosen := os.environ.get("JUPYTER_DATA_DIR"):
        return Path(chosen)
    if sys.platform == "darwin":
        return Path.home() / "Library/Jupyter"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "jupyter")
