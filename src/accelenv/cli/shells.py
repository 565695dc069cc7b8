"""The commands `shell`, `activate` and `deactivate`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

import click

from accelenv.base import messages
from accelenv.cli.common import backend_option, device_option, target_argument
from accelenv.project.workspace import Workspace

_dialect_option = click.option(
    "--shell",
    type=click.Choice(["bash", "zsh", "sh", "fish", "tcsh"]),
    help="The shell that will read the code. By default the calling one on Linux, and sh elsewhere.",
)


@click.command()
@target_argument
@device_option
@backend_option
@click.option("--shell", "program", metavar="PROGRAM", help="The shell to start. By default, the one in $SHELL.")
@click.pass_obj
def shell(workspace: Workspace, target: str, device: str | None, backend: str | None, program: str | None) -> int:
    """Start a shell with the variables of `run`. `exit` leaves it."""
    from accelenv.commands import shell as shells

    return shells.start(workspace, target, device, backend, program)


@click.command()
@target_argument
@device_option
@backend_option
@_dialect_option
@click.pass_obj
def activate(workspace: Workspace, target: str, device: str | None, backend: str | None, shell: str | None) -> None:
    """Print code that gives this shell the variables of `run`.

    Use it as `eval "$(accelenv activate)"`, or in fish as `accelenv activate --shell fish | source`.
    """
    from accelenv.commands import shell as shells

    _print_code("activate", lambda: shells.activation(workspace, target, device, backend, shell))


@click.command()
@_dialect_option
@click.pass_obj
def deactivate(workspace: Workspace, shell: str | None) -> None:
    """Print code that undoes `activate`.

    Use it as `eval "$(accelenv deactivate)"`, or in fish as `accelenv deactivate --shell fish | source`.
    """
    from accelenv.commands import shell as shells

    _print_code("deactivate", lambda: shells.deactivation(workspace, shell))


def _print_code(command: str, make: Callable[[], str]) -> None:
    try:
        code = make()
    except BaseException:
        if not sys.stdout.isatty():
            click.echo("false")  # `eval` of nothing succeeds, and a script would go on with the wrong Python
        raise
    click.echo(os.fsencode(code), nl=False)
    if sys.stdout.isatty():
        messages.warn(f'Nothing has changed yet. Run `eval "$(accelenv {command})"`, so that the shell reads this.')
