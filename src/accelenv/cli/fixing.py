"""The command `fix`."""

from __future__ import annotations

from typing import Any

import click

from accelenv.cli.common import (
    CommandWithProgram,
    accelenv,
    backend_option,
    device_option,
    env_file_option,
    json_option,
    target_argument,
)
from accelenv.project.workspace import Workspace


@accelenv.command(cls=CommandWithProgram)
@target_argument
@click.option(
    "--rounds",
    type=click.IntRange(1),
    default=12,
    show_default=True,
    metavar="N",
    help="Run the command at most N more times.",
)
@click.option(
    "--max-steps", type=click.IntRange(1), metavar="N", help="End each run after N optimizer steps, as a pass."
)
@click.option("--simulate", is_flag=True, help="Run it on a simulated NVIDIA GPU.")
@click.option("--cross-pins", is_flag=True, help="Also try versions that the project's own pins rule out.")
@click.option("--dry-run", is_flag=True, help="Try the remedies and print the changes, but write none.")
@device_option
@backend_option
@env_file_option
@json_option
@click.pass_obj
def fix(workspace: Workspace, /, tail: list[str], env_files: tuple[str, ...], as_json: bool, **choices: Any) -> int:
    """Run a command, and if its environment makes it fail, repair the project's lock until it passes.

    The command runs several times, with its output on stderr. Your code is never edited.
    """
    from accelenv.commands import fix as fixing

    report = fixing.fix(workspace, tail, env_files, fixing.Choices(**choices))
    click.echo(report.as_json() if as_json else report.as_text())
    return report.status
