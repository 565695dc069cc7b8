"""`bench -- COMMAND`: the steps of the user's own program."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from typing import Any

from accelenv import resources
from accelenv.errors import CheckFailed
from accelenv.launch import execute

_SECONDS_TO_END = 2


def measure(command: list[str], variables: dict[str, str], budget: float, steps: int) -> list[dict[str, Any]]:
    """The program is ended after that many optimizer steps, or when the budget is spent."""
    with tempfile.NamedTemporaryFile(prefix="accelenv-bench-") as log:
        settings = {"path": log.name, "steps": steps + 1, "until": time.time() + budget - _SECONDS_TO_END}
        path = os.pathsep.join([str(resources.GUEST_PACKAGE / "startup"), variables["PYTHONPATH"]])
        variables = variables | {"ACCELENV_STEP_LOG": json.dumps(settings), "PYTHONPATH": path}
        try:
            child = subprocess.Popen(command, env=variables, stdout=2, start_new_session=True)
        except (OSError, ValueError) as error:
            raise execute.explained(command[0], error) from None
        previous, status = signal.signal(signal.SIGTERM, signal.default_int_handler), None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = child.wait(budget)
        finally:
            _end(child)
            signal.signal(signal.SIGTERM, previous)
        rows = [json.loads(line) for line in log.read().split(b"\n")[:-1]]
    if status:
        raise CheckFailed(f"The program ended with status {status}.", "Its output is above.")
    if sum(row["process"] == rows[0]["process"] for row in rows) < 2:
        ending = f"in {budget:g} s" if status is None else "before it ended"
        raise CheckFailed(
            f"The program took fewer than two steps of a torch optimizer {ending}.",
            "Give a larger --budget if it is slow to start. Only `torch.optim` steps are seen.",
        )
    return rows


def _end(child: subprocess.Popen[bytes]) -> None:
    """SIGTERM first, which torchrun passes on to ranks that are in sessions of their own."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(child.pid, number)
            child.wait(1)
