"""The commands `run` and `test`."""

from __future__ import annotations

from pathlib import Path

import click

from accelenv import messages
from accelenv.cli.common import CommandWithPytestTail, CommandWithTail, target_argument
from accelenv.home import Home
from accelenv.launch.run import run as run_natively
from accelenv.machine import gpus
from accelenv.machine.choice import choose_target, lock_for_this_machine, require_device

native_option = click.option("--native", is_flag=True, expose_value=False, help="Use the environment on this machine.")


@click.command(cls=CommandWithTail)
@target_argument
@native_option
@click.option("--device", metavar="DEVICE", help="cpu, cuda, cuda:N, xpu, xpu:N or mps.")
@click.option("--backend", metavar="NAME", help="Keras's: torch, tensorflow or jax.")
def run(target: str, device: str | None, backend: str | None, tail: list[str]) -> None:
    """Run a command in a target's environment, installing that first if needed."""
    run_natively(tail, target, device, backend)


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
        require_device(chosen, facts, f"`accelenv test {chosen.name} --static` checks the packages without one.")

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
