"""The project's own installation when a job was submitted: its metadata, scripts, extensions and folders."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_json, write_files
from accelenv.project.projects import EXTENSIONS, EXTENSIONS_HOOK, METADATA
from accelenv.runtimes import own_code

_COPY = "own-code"
_LIST = "own-code.json"


def keep(folders: Sequence[str], job_folder: Path) -> list[str]:
    """Copy it into the job's folder. Return the folders, with the copy in its place."""
    kept = []
    for folder in folders:
        if own_code.is_extensions(folder):
            kept.append(str(shutil.copytree(folder, job_folder / EXTENSIONS)))
            continue
        if own_code.is_metadata(folder):
            shutil.copytree(os.path.dirname(folder), job_folder / _COPY, ignore=shutil.ignore_patterns("__pycache__"))
        kept.append(str(job_folder / _COPY / METADATA) if own_code.is_metadata(folder) else folder)
    if kept:
        write_files({job_folder / _LIST: json.dumps(kept)})
    return kept


def kept(job_folder: Path) -> list[str] | None:
    """None for a job of an earlier release, or outside a project."""
    try:
        return [*map(str, read_json(job_folder / _LIST))]
    except (BadInput, TypeError):
        return None


def is_whole(folders: Sequence[str]) -> bool:
    if not all(os.path.isfile(f"{each}/{EXTENSIONS_HOOK}.py") for each in folders if own_code.is_extensions(each)):
        return False
    return all(any(Path(each).glob("*.dist-info/METADATA")) for each in folders if own_code.is_metadata(each))
