"""The commands that enter an environment: `run`, `shell`, `activate` and `deactivate`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import click

from accelenv.base import messages
from accelenv.base.errors import BadInput
from accelenv.cli.common import (
    CommandWithProgram,
    accelenv,
    backend_option,
    device_option,
    engine_option,
    env_file_option,
    target_argument,
    with_option,
)
from accelenv.project.workspace import Workspace

native_option = click.option("--native", is_flag=True, help="Use the environment on this machine.")
image_option = click.option("--image", is_flag=True, help="Use the target's container image.")

_dialect_option = click.option(
    "--shell",
    type=click.Choice(["bash", "zsh", "sh", "fish", "tcsh"]),
    help="The shell that will read the code. By default the calling one on Linux, and sh elsewhere.",
)


def require_one_form(native: bool, image: bool) -> None:
    if native and image:
        raise BadInput("--native and --image exclude each other.", "Give one.")


@accelenv.command(cls=CommandWithProgram)
@target_argument
@native_option
@image_option
@device_option
@backend_option
@with_option
@env_file_option
@click.option("--mount", "mounts", multiple=True, metavar="PATH[:INSIDE][:ro]", help="With --image: share a path.")
@click.option("--env", "variables", multiple=True, metavar="NAME", help="With --image: pass a variable on.")
@click.option(
    "--port", "ports", multiple=True, metavar="PORT[:INSIDE]", help="With --image: publish a port on localhost."
)
@click.option("--network", metavar="NAME", help="With --image: the container's network. [ACCELENV_RUN_NETWORK]")
@click.option("--user", metavar="UID[:GID]", help="With --image: run as this user, not as you.")
@engine_option
@click.pass_obj
def run(
    workspace: Workspace,
    /,
    target: str,
    native: bool,
    image: bool,
    device: str | None,
    backend: str | None,
    engine: str | None,
    tail: list[str],
    packages: tuple[str, ...],
    env_files: tuple[str, ...],
    **of_container: Any,
) -> int:
    """Run a command, a script or a task in a target's environment, installing that first if needed.

    Options after COMMAND are its own.
    """
    from accelenv.commands import run as running

    require_one_form(native, image)
    if not image:
        if engine or any(of_container.values()):
            raise BadInput("A native run already has this machine's files, variables and ports.", "Add `--image`.")
        return running.natively(workspace, tail, target, device, backend, packages, env_files)
    from accelenv.runtimes.images.options import ContainerOptions

    options = ContainerOptions(**of_container)
    return running.in_image(workspace, tail, target, device, backend, options, engine, packages, env_files)


@accelenv.command()
@target_argument
@device_option
@backend_option
@click.option("--shell", "program", metavar="PROGRAM", help="The shell to start. By default, the one in $SHELL.")
@click.pass_obj
def shell(workspace: Workspace, target: str, device: str | None, backend: str | None, program: str | None) -> int:
    """Start a shell with the variables of `run`. `exit` leaves it."""
    from accelenv.commands import shell as shells

    return shells.start(workspace, target, device, backend, program)


@accelenv.command()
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


@accelenv.command()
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
