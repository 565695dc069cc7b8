"""A Python that the user names, and asking it a question."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from typing import Any

from accelenv import resources
from accelenv.errors import BadInput


def named_python(name: str) -> str:
    """A program, or an environment's folder. Links are kept, because a virtual environment's Python is one."""
    path = os.path.expanduser(name)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if not found:
        raise BadInput(f"There is no Python at {name}.", "Give the path of the program, or its environment's folder.")
    return os.path.abspath(found)


def ask(python: str, guest_script: str, variables: Mapping[str, str]) -> dict[str, Any]:
    """The JSON that the script prints last."""
    # As -c, so that the script's own folder doesn't shadow anything; and the working folder mustn't either.
    source = "import sys; sys.path[:] = filter(None, sys.path)\n" + (resources.GUEST_PACKAGE / guest_script).read_text()
    try:
        asked = subprocess.run(
            [python, "-B", "-c", source], env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
        return dict(json.loads(asked.stdout.splitlines()[-1]))
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError):
        raise BadInput(f"{python} doesn't answer as a Python 3.", "Give another with --python.") from None
