"""`accelenv run`. What it imports counts against its start-up time: no click, dataclasses, YAML or Rich."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from accelenv.base import messages, resources
from accelenv.base.errors import BadInput
from accelenv.commands.choosing import choose_target, lock_for_this_machine, lock_if_new, require_this_machine
from accelenv.commands.program import Program
from accelenv.environments import known_files
from accelenv.environments.store import Environment
from accelenv.hardware import gpus
from accelenv.hardware.device import Device
from accelenv.hardware.system import this_system
from accelenv.model.targets import Target
from accelenv.project.workspace import Workspace
from accelenv.runtimes import plan
from accelenv.runtimes.native import NativeRuntime

if TYPE_CHECKING:
    from accelenv.runtimes.images.options import ContainerOptions


def _device(workspace: Workspace, device: str | None) -> Device | None:
    device = device or workspace.setting("ACCELENV_DEVICE")
    return Device.parse(device) if device else None


def _target(workspace: Workspace, name: str, device: str | None, *, for_image: bool = False) -> Target:
    parsed = _device(workspace, device)
    lock_if_new(workspace)
    return choose_target(workspace, name, parsed.kind if parsed else None, for_image=for_image)


def request_for(
    workspace: Workspace, target: str, device: str | None, backend: str | None, *, for_image: bool = False
) -> plan.Request:
    return _request(workspace, _target(workspace, target, device, for_image=for_image), device, backend)


def _request(workspace: Workspace, chosen: Target, device: str | None, backend: str | None) -> plan.Request:
    parsed = _device(workspace, device)
    uses_gpu = (parsed.kind if parsed else chosen.device) != "cpu"
    facts = gpus.collect(workspace.environ) if uses_gpu else gpus.Gpus()
    request = plan.Request(chosen, parsed, backend or workspace.setting("ACCELENV_BACKEND"), facts)
    if facts.nvidia:
        from accelenv.commands import gaps

        gaps.refuse_or_warn(workspace, request)
    return request


def _chosen_for(
    program: Program, workspace: Workspace, target: str, device: str | None, backend: str | None
) -> tuple[Workspace, plan.Request]:
    workspace = program.workspace(workspace)
    name = _target(workspace, target, device).name
    workspace = program.locked(workspace, name)
    return workspace, _request(workspace, workspace.target(name), device, backend)


def native_runtime(
    workspace: Workspace, target: str, device: str | None, backend: str | None, program: Program | None = None
) -> NativeRuntime:
    """Choices that can't be obeyed are refused here, before anything is downloaded."""
    workspace, request = _chosen_for(program or Program([]), workspace, target, device, backend)
    lock = lock_for_this_machine(workspace, request.target)
    plan.validate(request, workspace.environ)
    return NativeRuntime.of(lock, workspace, request)


def natively(
    workspace: Workspace,
    words: list[str],
    target: str = "auto",
    device: str | None = None,
    backend: str | None = None,
    packages: Sequence[str] = (),
    env_files: Sequence[str] = (),
) -> int:
    _require_command(words)
    program = Program.of(workspace, words, packages, env_files)
    workspace, request = _chosen_for(program, workspace, target, device, backend)
    require_this_machine(workspace, request.target)
    plan.validate(request, workspace.environ)
    runtime = _prepared(workspace, request)
    if not workspace.image_target:  # the accelenv outside has said it
        messages.say(f"running in {runtime.description}", may_hold_secrets=False)
    program.enter_folder(workspace)
    return runtime.run(program.command)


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
    words: list[str],
    target: str,
    device: str | None,
    backend: str | None,
    options: ContainerOptions,
    engine_name: str | None,
    packages: Sequence[str] = (),
    env_files: Sequence[str] = (),
) -> int:
    from dataclasses import replace

    from accelenv.project import own_extensions
    from accelenv.runtimes.images import dockerfile, engine
    from accelenv.runtimes.oci import OciRuntime

    program = Program.of(workspace, words, packages, env_files)
    workspace = program.workspace(workspace)
    options = replace(options, variables=(*options.variables, *program.variables))
    options.flags(workspace.environ)  # a mistake in them is reported even where there is no engine
    _require_command(words)
    if packages or program.script:
        program.refuse_own_packages("an image")
    request = request_for(workspace, target, device, backend, for_image=True)
    dockerfile.require_image(request.target)
    own_extensions.refuse_in("an image", workspace, request.target.name)
    plan.validate(request, workspace.environ)
    if request.target.warning:
        messages.warn(request.target.warning)
    runtime = OciRuntime(workspace, request, engine.find(engine_name, workspace.environ), options)
    runtime.prepare()
    messages.say(f"running in {runtime.description}")
    return runtime.run(words)  # the accelenv inside finds the task, and its folder there


def _require_command(command: list[str]) -> None:
    if not command:
        raise BadInput("There is no command to run.", "Give one, as in `accelenv run train.py`.")
