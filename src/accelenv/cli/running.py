"""The commands `run` and `test`."""

from __future__ import annotations

import os
from pathlib import Path

import click

from accelenv import messages
from accelenv.cli.common import CommandWithPytestTail, CommandWithTail, target_argument
from accelenv.errors import BadInput
from accelenv.home import Home
from accelenv.install.store import Environment
from accelenv.launch import execute, plan
from accelenv.launch.device import Device
from accelenv.machine import gpus
from accelenv.machine.choice import choose_target, lock_for_this_machine, require_device

native_option = click.option(
    "--native", is_flag=True, expose_value=False, help="Use the environment on this machine."
)


@click.command(cls=CommandWithTail)
@target_argument
@native_option
@click.option(
    "--device", envvar="ACCELENV_DEVICE", metavar="DEVICE", help="cpu, cuda, cuda:N, xpu, xpu:N or mps."
)
@click.option(
    "--backend", envvar="ACCELENV_BACKEND", metavar="NAME", help="Keras's: torch, tensorflow or jax."
)
def run(target: str, device: str | None, backend: str | None, tail: list[str]) -> None:
    """Run a command in a target's environment, installing that first if needed."""
    if not tail:
        raise BadInput(
            "There is no command to run.", "Put it after `--`, as in `accelenv run -- python train.py`."
        )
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
    execute.become(tail, variables)


@click.command(cls=CommandWithPytestTail)
@target_argument
@native_option
@click.option("--static", is_flag=True, help="Only the integrity checks, which need no GPU.")
@click.option(
    "--report",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write report.json, report.md and junit.xml there.",
)
def test(target: str, static: bool, folder: Path | None, tail: list[str]) -> None:
    """Run the conformance suite in a target's environment, installing that first if needed."""
    chosen = choose_target(target)
    lock = lock_for_this_machine(chosen)
    facts = gpus.collect()
    if not static:
        require_device(
            chosen, facts, f"`accelenv test {chosen.name} --static` checks the packages without one."
        )

    from accelenv.conformance import report, runner
    from accelenv.install import installer

    if folder:
        report.prepare_folder(folder)
    home = Home.from_settings()
    environment = installer.install(lock, home)
    environment.note_use()
    messages.say(f"testing the native {chosen.name} environment")
    result = runner.run_suite(lock, environment, home, facts, static=static, pytest_arguments=tail)
    if folder:
        report.write(result, folder)
    click.echo(result.summary)
    result.require_success()
