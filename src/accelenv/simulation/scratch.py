"""The folder that one simulated run shares with the host. It holds the run's events, and its nvidia-smi."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accelenv.base import resources


def with_nvidia_smi(variables: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Put a command first on PATH that answers for the simulated cards. `variables` are those of the simulation."""
    if variables["ACCELENV_DEVICE"] != "cuda":
        return dict(variables)
    exports = {"ACCELENV_SIMULATION": variables["ACCELENV_SIMULATION"], "PYTHONPATH": resources.GUEST_PACKAGE.parent}
    command = folder / "bin/nvidia-smi"
    command.parent.mkdir()
    command.write_text(
        "#!/bin/sh\nunset PYTHONHOME\n"
        + "".join(f"export {name}={shlex.quote(str(value))}\n" for name, value in exports.items())
        # The program's folder could hide a module of the standard library.
        + f'cd / && exec {shlex.quote(sys.executable)} -S -m accelenv_guest.simulator.driver.smi "$@"\n'
    )
    command.chmod(0o700)
    return {**variables, "PATH": os.pathsep.join([str(command.parent), variables.get("PATH", os.defpath)])}


def standing_events(events: Path) -> list[dict[str, Any]]:
    """The last state of what each process kept restating, such as its peak. It outlives a process that is killed."""
    found = []
    for path in sorted(events.parent.glob(f"{events.name}.standing-*")):
        with contextlib.suppress(ValueError):  # it was killed before it first wrote
            found.append(json.loads(path.read_bytes().partition(b"\n")[0]))
    return found
