"""The environment under test, as `accelenv test` describes it. The suite never guesses its subject."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

if "ACCELENV_SUBJECT" not in os.environ:
    raise pytest.UsageError("This suite runs inside a target: use `accelenv test`, with pytest's options after `--`.")

SUBJECT = SimpleNamespace(**json.loads(Path(os.environ["ACCELENV_SUBJECT"]).read_text()))
DEVICE = SUBJECT.simulated or SUBJECT.device
BACKENDS = SUBJECT.backends


def device_for(framework):
    return DEVICE if framework in SUBJECT.on_device or (SUBJECT.simulated and framework == "torch") else "cpu"


def is_inside(path):
    return Path(path).resolve().is_relative_to(Path(SUBJECT.prefix).resolve())
