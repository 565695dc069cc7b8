"""`accelenv run`. What it imports counts against its start-up time: no click, dataclasses, YAML or Rich."""

from __future__ import annotations

import os
from typing import NoReturn

from accelenv import messages, resources
from accelenv.errors import BadInput
from accelenv.home import Home
from accelenv.install.readying import ready
from accelenv.launch import execute, plan
from accelenv.launch.device import Device
from accelenv.machine import gpus
from accelenv.machine.choice import choose_target, lock_for_this_machine


def request_for(
    command: list[str], target: str, device: str | None, backend: str | None, *, for_image: bool = False
) -> plan.Request:
    if not command:
        raise BadInput("There is no command to run.", "Put it after `--`, as in `accelenv run -- python train.py`.")
    device = device or os.environ.get("ACCELENV_DEVICE")
    parsed = Device.parse(device) if device else None
    chosen = choose_target(target, parsed.kind if parsed else None, for_image=for_image)
    uses_gpu = (parsed.kind if parsed else chosen.device) != "cpu"
    facts = gpus.collect() if uses_gpu else gpus.Gpus()
    return plan.Request(chosen, parsed, backend or os.environ.get("ACCELENV_BACKEND"), facts)


def run(command: list[str], target: str = "auto", device: str | None = None, backend: str | None = None) -> NoReturn:
    request = request_for(command, target, device, backend)
    lock = lock_for_this_machine(request.target)
    plan.validate(request, os.environ)
    home = Home.from_settings()
    environment = ready(lock, home, trust_receipt=True)
    if not resources.IMAGE_TARGET:
        messages.say(f"running in the native {request.target.name} environment")
    execute.become(command, plan.variables(request, environment, home, os.environ))
