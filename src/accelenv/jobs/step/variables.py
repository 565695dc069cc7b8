"""The variables of `--env-file`. They may be secrets, so they stand in no script, and only in this private file."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_json

FILE = "variables.json"  # in the job's record


def save(values: Mapping[str, str], job_folder: Path) -> None:
    with open(job_folder / FILE, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        json.dump(values, file)


def load(path: Path) -> dict[str, str]:
    values = read_json(path, "Submit the job anew.")
    if not isinstance(values, dict) or not all(isinstance(each, str) for each in values.values()):
        raise BadInput(f"{path} is damaged.", "Submit the job anew.")
    return values
