"""Choosing the sides to compare, and starting the sweep."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

from accelenv import progress, resources
from accelenv.bench.analysis import Row
from accelenv.errors import CheckFailed
from accelenv.home import Home
from accelenv.install.store import Environment
from accelenv.launch import plan
from accelenv.launch.device import Device
from accelenv.machine import fit, obstacles
from accelenv.tools.process import usable_cores


def groups(request: plan.Request, models: Sequence[str]) -> list[dict[str, Any]]:
    """Each is one comparison, whose first side is its reference."""
    target, gpus = request.target, request.gpus

    def in_torch(device: str, threads: int | None = None) -> dict[str, Any]:
        return {"probe": "torch_steps.measure", "variables": {}, "options": {"device": device, "threads": threads}}

    if request.device_kind != "cpu" and not fit.device_obstacle(target, gpus):
        counts = {"cuda": len(obstacles.visible_cuda_devices(gpus)), "xpu": len(obstacles.validated_intel_gpus(gpus))}
        count = 1 if request.device and request.device.number is not None else counts.get(target.device) or 1
        devices = ["cpu", *(f"{target.device}:{number}" for number in range(count))]
        return [{"name": "devices", "models": models, "sides": {device: in_torch(device) for device in devices}}]
    cores = usable_cores()
    sides = {f"{n} thread{'s' * (n > 1)}": in_torch("cpu", n) for n in sorted({1, max(1, cores // 2), cores})}
    found = [{"name": "threads", "models": models, "sides": sides}]
    if len(target.backends) > 1 and (simple := [name for name in models if name in ("mlp", "text")]):
        sides = {
            name: {"probe": "keras_steps.measure", "variables": {"KERAS_BACKEND": name}, "options": {}}
            for name in target.backends
        }
        found.append({"name": "backends", "models": simple, "sides": sides})
    return found


def measure(request: plan.Request, environment: Environment, home: Home, sweep: dict[str, Any]) -> list[Row]:
    if sweep["groups"][0]["name"] != "devices":
        request = request._replace(device=Device("cpu"))
    rows = []
    with home.scratch("bench") as scratch, progress.step("timing") as update:
        # A copy, so that the host's site-packages don't come along.
        shutil.copytree(resources.GUEST_PACKAGE, scratch / "accelenv_guest")
        environ = {**os.environ, "PYTHONPATH": str(scratch)}
        variables = plan.variables(request._replace(with_project_code=False), environment, home, environ)
        command = [str(environment.python), "-m", "accelenv_guest.bench", json.dumps(sweep)]
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        with subprocess.Popen(
            command, cwd=scratch, env=variables, stdout=subprocess.PIPE, start_new_session=True
        ) as child:
            try:
                for line in child.stdout or ():
                    rows.append(row := json.loads(line))
                    update(f"{row['model']} on {row['side']}, batch {row['batch']}")
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                raise
            finally:
                signal.signal(signal.SIGTERM, previous)
    if not any("step" in row for row in rows):
        reasons = "; ".join(dict.fromkeys(row["ended"] for row in rows)) or "the sweep itself failed, as shown above"
        raise CheckFailed(
            f"Nothing could be timed: {reasons}.", "Give a larger --budget, or run `accelenv doctor --deep`."
        )
    return rows
