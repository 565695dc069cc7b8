"""`accelenv run`. What it imports counts against its start-up time: no click, dataclasses, YAML or Rich."""

from __future__ import annotations

from typing import TYPE_CHECKING

from accelenv.base import messages, resources
from accelenv.base.errors import BadInput
from accelenv.commands.choosing import choose_target, lock_for_this_machine, lock_if_new, require_this_machine
from accelenv.environments import known_files
from accelenv.environments.store import Environment
from accelenv.hardware import gpus
from accelenv.hardware.device import Device
from accelenv.hardware.system import this_system
from accelenv.project.workspace import Workspace
from accelenv.runtimes import plan
from accelenv.runtimes.native import NativeRuntime

if TYPE_CHECKING:
    from accelenv.runtimes.images.options import ContainerOptions


def request_for(
    workspace: Workspace, target: str, device: str | None, backend: str | None, *, for_image: bool = False
) -> plan.Request:
    device = device or workspace.setting("ACCELENV_DEVICE")
    parsed = Device.parse(device) if device else None
    lock_if_new(workspace)
    chosen = choose_target(workspace, target, parsed.kind if parsed else None, for_image=for_image)
    uses_gpu = (parsed.kind if parsed else chosen.device) != "cpu"
    facts = gpus.collect(workspace.environ) if uses_gpu else gpus.Gpus()
    request = plan.Request(chosen, parsed, backend or workspace.setting("ACCELENV_BACKEND"), facts)
    if facts.nvidia:
        from accelenv.commands import gaps

        gaps.refuse_or_warn(workspace, request)
    return request


def native_runtime(workspace: Workspace, target: str, device: str | None, backend: str | None) -> NativeRuntime:
    """Choices that can't be obeyed are refused here, before anything is downloaded."""
    request = request_for(workspace, target, device, backend)
    lock = lock_for_this_machine(workspace, request.target)
    plan.validate(request, workspace.environ)
    return NativeRuntime.of(lock, workspace, request)


def natively(
    workspace: Workspace,
    command: list[str],
    target: str = "auto",
    device: str | None = None,
    backend: str | None = None,
) -> int:
    _require_command(command)
    request = request_for(workspace, target, device, backend)
    require_this_machine(workspace, request.target)
    plan.validate(request, workspace.environ)
    runtime = _prepared(workspace, request)
    if not workspace.image_target:  # the accelenv outside has said it
        messages.say(f"running in {runtime.description}", may_hold_secrets=False)
    return runtime.run(command)


def _prepared(workspace: Workspace, request: plan.Request) -> NativeRuntime:
    if workspace.image_target:
        runtime = NativeRuntime(workspace, request, Environment(resources.IMAGE_PREFIX))
        runtime.prepare()
        return runtime
    name, platform = request.target.name, this_system().platform
    digest = known_files.digest(workspace, name, platform)
    known = known_files.find(workspace, name, digest)
    entered = NativeRuntime.entered(known, workspace, request) if known else None
    runtime = entered or NativeRuntime.of(workspace.locks.lock(name, platform), workspace, request)
    runtime.prepare()
    is_own = runtime.environment.prefix.parent == workspace.home.environments
    if not entered and is_own and digest == known_files.digest(workspace, name, platform):  # no relock came between
        known_files.note(runtime.environment, digest)
    return runtime


def in_image(
    workspace: Workspace,
    command: list[str],
    target: str,
    device: str | None,
    backend: str | None,
    options: ContainerOptions,
    engine_name: str | None,
) -> int:
    from accelenv.runtimes.images import dockerfile, engine
    from accelenv.runtimes.oci import OciRuntime

    options.flags(workspace.environ)  # a mistake in them is reported even where there is no engine
    _require_command(command)
    request = request_for(workspace, target, device, backend, for_image=True)
    dockerfile.require_image(request.target)
    plan.validate(request, workspace.environ)
    if request.target.warning:
        messages.warn(request.target.warning)
    runtime = OciRuntime(workspace, request, engine.find(engine_name, workspace.environ), options)
    runtime.prepare()
    messages.say(f"running in {runtime.description}")
    return runtime.run(command)


def _require_command(command: list[str]) -> None:
    if not command:
        raise BadInput("There is no command to run.", "Put it after `--`, as in `accelenv run -- python train.py`.")
