"""Starting the measurements: of standard models on each side, or of the user's own program."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from typing import Any

from accelenv.base import execute, processes, progress, resources
from accelenv.base.errors import CheckFailed
from accelenv.base.processes import usable_cores
from accelenv.bench.analysis import Row
from accelenv.hardware import accelerators, fit
from accelenv.hardware.device import Device
from accelenv.runtimes import plan
from accelenv.runtimes.native import NativeRuntime
from accelenv.runtimes.runtime import Launch

_SECONDS_TO_END = 2


def groups(request: plan.Request, models: Sequence[str], *, with_keras: bool = True) -> list[dict[str, Any]]:
    """Return the comparisons to make. The first side of each is its reference."""
    target, gpus = request.target, request.gpus

    def in_torch(device: str, threads: int | None = None) -> dict[str, Any]:
        return {"probe": "torch_steps.measure", "variables": {}, "options": {"device": device, "threads": threads}}

    if request.device_kind != "cpu" and "torch" in target.on_device and not fit.device_obstacle(target, gpus):
        is_one_chosen = request.device and request.device.number is not None
        count = 1 if is_one_chosen else accelerators.of(target).count(gpus) or 1
        devices = ["cpu", *(f"{target.device}:{number}" for number in range(count))]
        return [{"name": "devices", "models": models, "sides": {device: in_torch(device) for device in devices}}]
    cores = usable_cores()
    counts = sorted({1, max(1, cores // 2), cores})
    sides = {"1 thread" if count == 1 else f"{count} threads": in_torch("cpu", count) for count in counts}
    found = [{"name": "threads", "models": models, "sides": sides}]
    if with_keras and len(target.backends) > 1 and (simple := [name for name in models if name in ("mlp", "text")]):
        sides = {
            name: {"probe": "keras_steps.measure", "variables": {"KERAS_BACKEND": name}, "options": {}}
            for name in target.backends
        }
        found.append({"name": "backends", "models": simple, "sides": sides})
    return found


def measure(runtime: NativeRuntime, sweep: dict[str, Any]) -> list[Row]:
    request, workspace = runtime.request._replace(with_project_code=False), runtime.workspace
    if sweep["groups"][0]["name"] != "devices":
        request = request._replace(device=Device("cpu"))
    else:  # only torch is timed, so the user's choice for Keras deserves no warning
        request = request._replace(backend="torch")
    rows = []
    with workspace.home.scratch("bench") as scratch, progress.step("timing") as update:
        # Use a copy, so that the host's site-packages don't come along.
        shutil.copytree(resources.GUEST_PACKAGE, scratch / "accelenv_guest")
        environ = {**workspace.environ, "PYTHONPATH": str(scratch)}
        variables = runtime.with_request(request).variables(environ)
        command = [runtime.python, "-m", "accelenv_guest.bench", json.dumps(sweep)]
        with processes.started(command, variables, own_group=True, cwd=scratch, stdout=processes.PIPE) as child:
            for line in processes.lines_of(child):
                rows.append(row := json.loads(line))
                update(f"{row['model']} on {row['side']}, batch {row['batch']}")
    if not any("step" in row for row in rows):
        reasons = "; ".join(dict.fromkeys(row["ended"] for row in rows)) or "the sweep itself failed, as shown above"
        raise CheckFailed(
            f"Nothing could be timed: {reasons}.", "Give a larger --budget, or run `accelenv doctor --deep`."
        )
    return rows


def measure_own_program(launch: Launch, budget: float, steps: int) -> list[dict[str, Any]]:
    """Run the program until it has taken that many optimizer steps or spent the budget, and return their times."""
    command, variables = launch
    with tempfile.NamedTemporaryFile(prefix="accelenv-bench-") as log:
        settings = {"path": log.name, "steps": steps + 1, "until": time.time() + budget - _SECONDS_TO_END}
        path = os.pathsep.join([str(resources.GUEST_PACKAGE / "startup"), variables["PYTHONPATH"]])
        variables = variables | {"ACCELENV_STEP_LOG": json.dumps(settings), "PYTHONPATH": path}
        status = None
        try:
            with processes.started(command, variables, own_group=True, grace=1, stdout=processes.STDERR) as child:
                status = child.wait(budget)
        except processes.TimeoutExpired:
            pass  # the steps so far are the result
        except (OSError, ValueError) as error:
            raise execute.explained(command[0], error) from None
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
