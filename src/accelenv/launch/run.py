"""`accelenv run`. What it imports counts against its start-up time: no click, dataclasses, YAML or Rich."""

from __future__ import annotations

import os
from typing import NoReturn

from accelenv import messages
from accelenv.errors import BadInput
from accelenv.home import Home
from accelenv.install.store import Environment
from accelenv.launch import execute, plan
from accelenv.launch.device import Device
from accelenv.machine import gpus
from accelenv.machine.choice import choose_target, lock_for_this_machine


def run(command: list[str], target: str = "auto", device: str | None = None, backend: str | None = None) -> NoReturn:
    device = device or os.environ.get("ACCELENV_DEVICE")
    backend = backend or os.environ.get("ACCELENV_BACKEND")
    if not command:
        raise BadInput("There is no command to run.", "Put it after `--`, as in `accelenv run -- python train.py`.")
    parsed = Device.parse(device) if device else None
    chosen = choose_target(target, parsed.kind if parsed else None)
    lock = lock_for_this_machine(chosen)
    uses_gpu = (parsed.kind if parsed else chosen.device) != "cpu"
    request = plan.Request(chosen, parsed, backend, gpus.collect() if uses_gpu else gpus.Gpus())
    plan.validate(request, os.environ)
    home = Home.from_settings()
    environment = Environment.of(lock, home)
    if environment.receipt() is None:
        from accelenv.install import installer

        installer.install(lock, home)
    environment.note_use()
    variables = plan.variables(request, environment, home, os.environ)
    messages.say(f"running in the native {chosen.name} environment")
    execute.become(command, variables)
