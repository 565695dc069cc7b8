"""Inside Apptainer: the job's own variables, and folders that can be written."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from accelenv.base import messages
from accelenv.base.home import Home
from accelenv.project.workspace import Workspace

# runtimes/sif.py sets this to the descriptor from which the variables of the job can be read.
DESCRIPTOR = "ACCELENV_OUTER_VARIABLES"
# Folders that a job's setup may point at the node's own disk. They are shared with the container if they exist.
COMPILER_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "CUDA_CACHE_PATH")
_OF_THE_IMAGE = {"PATH", "HOME", "PWD", "LD_LIBRARY_PATH", "LD_PRELOAD", "CONDA_PREFIX", "PYTHONNOUSERSITE"}
_LEAST_ROOM = 1 << 30  # a contained /tmp has 64 MB


def as_the_job_set_it(workspace: Workspace, stack: contextlib.ExitStack) -> Workspace:
    variables = job_variables(workspace.environ)
    variables |= writable_folders(variables, Home.locate(variables, in_image=True), stack)
    return Workspace(variables, workspace.folder)


def job_variables(inside: Mapping[str, str]) -> dict[str, str]:
    """Return the variables as they were outside, apart from those that say where the image's programs are.

    Apptainer lets the image's values win, evaluates those of --env as shell, and passes none under --cleanenv.
    """
    variables = dict(inside)
    try:
        with open(int(variables.pop(DESCRIPTOR)), "rb") as pipe:
            entries = [os.fsdecode(entry).partition("=") for entry in pipe.read().split(b"\0") if entry]
    except (OSError, ValueError):
        entries = []
    if not entries:
        messages.warn("The job's variables didn't reach the container whole, so the image's own values may win.")
    outside = {name: value for name, _, value in entries}
    for name, value in outside.items():
        is_set_for_it = f"APPTAINERENV_{name}" in outside or f"SINGULARITYENV_{name}" in outside
        if not (name in _OF_THE_IMAGE or name.startswith(("APPTAINER", "SINGULARITY")) or is_set_for_it):
            variables[name] = value
    return variables


def writable_folders(environ: Mapping[str, str], home: Home, stack: contextlib.ExitStack) -> dict[str, str]:
    """Return variables that move into accelenv's home whatever has no usable place. The stack removes TMPDIR."""
    moved = {}
    temporary = Path(environ.get("TMPDIR") or "/tmp")
    if (problem := _problem(temporary)) and not _problem(home.temporary):
        moved["TMPDIR"] = str(stack.enter_context(home.scratch("job")))
        messages.warn(f"In the container, {temporary} {problem}, so TMPDIR is {moved['TMPDIR']}.")
    elif problem:
        messages.warn(f"In the container, {temporary} {problem}. Set TMPDIR in the profile's `setup`.")
    caches = {name: Path(environ[name]) for name in COMPILER_CACHES if environ.get(name)}
    caches["XDG_CACHE_HOME"] = Path(environ.get("XDG_CACHE_HOME") or f"{environ.get('HOME', '')}/.cache")
    for name, folder in caches.items():
        instead = home.cache / "jobs" / name.lower()
        if (problem := _problem(folder)) and not _problem(instead):
            moved[name] = str(instead)
            messages.warn(f"In the container, {folder} {problem}, so {name} is {instead}.")
    for name, part in (("HF_HOME", "huggingface"), ("TORCH_HOME", "torch")):
        models = caches["XDG_CACHE_HOME"] / part
        if "XDG_CACHE_HOME" in moved and name not in environ and os.path.isdir(models):
            moved[name] = str(models)  # what was downloaded can still be read
    return moved


def _problem(folder: Path) -> str:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return "has less than 1 GB free" if shutil.disk_usage(folder).free < _LEAST_ROOM else ""
    except OSError:
        return "can't be written"
