"""A Jupyter kernel. It names the project and the target instead of an environment, so it survives a relock."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from accelenv.base.textfiles import write_files
from accelenv.commands.program import KERNEL, Program
from accelenv.commands.run import native_runtime
from accelenv.project import projects
from accelenv.project.workspace import Workspace

_SETTINGS = ("ACCELENV_HOME", "ACCELENV_ENVS", "ACCELENV_SITE")


def register(workspace: Workspace, name: str, device: str | None, backend: str | None) -> Path:
    launcher = [*KERNEL, "-f", "{connection_file}"]
    runtime = native_runtime(workspace, name, device, backend, Program.of(workspace, launcher))
    runtime.prepare("receipt")  # Jupyter wouldn't wait for an install
    target, project, environ = runtime.request.target.name, workspace.project, workspace.environ
    options = [f"--{option}={value}" for option, value in (("device", device), ("backend", backend)) if value]
    words = [project.name] if project else []
    words += [target, *(option.partition("=")[2].replace(":", "") for option in options)]
    # Two checkouts of one project are two kernels.
    suffix = [hashlib.sha256(os.fsencode(project.root)).hexdigest()[:6]] if project else []
    variables = {name: os.path.abspath(os.path.expanduser(environ[name])) for name in _SETTINGS if environ.get(name)}
    variables[projects.VARIABLE] = str(project.root) if project else projects.NONE
    document = {
        "argv": [sys.executable, "-m", "accelenv", "run", target, *options, "--", *launcher],
        "display_name": f"{' '.join(words)} (accelenv)",
        "language": "python",
        "env": {name: value.replace("$", "$$") for name, value in variables.items()},  # Jupyter expands $NAME
        "metadata": {"debugger": True},
    }
    folder = _jupyter_data(environ) / "kernels" / "-".join(["accelenv", *words, *suffix])
    folder.mkdir(parents=True, exist_ok=True)
    write_files({folder / "kernel.json": json.dumps(document, indent=2) + "\n"})
    return folder


def _jupyter_data(environ: Mapping[str, str]) -> Path:
    if chosen := environ.get("JUPYTER_DATA_DIR"):
        return Path(chosen)
    if sys.platform == "darwin":
        return Path.home() / "Library/Jupyter"
    return Path(environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "jupyter")
