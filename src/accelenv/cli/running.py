"""The command `run`."""

from __future__ import annotations

import click

from accelenv.base.errors import BadInput
from accelenv.cli.common import (
    CommandWithTail,
    backend_option,
    device_option,
    engine_option,
    target_argument,
)
from accelenv.project.workspace import Workspace

native_option = click.option("--native", is_flag=True, help="Use the environment on this machine.")
image_option = click.option("--image", is_flag=True, help="Use the target's container image.")
user_option = click.option("--user", metavar="UID[:GID]", help="With --image: run as this user, not as you.")


def require_one_form(native: bool, image: bool) -> None:
    if native and image:
        raise BadInput("--native and --image exclude each other.", "Give one.")


@click.command(cls=CommandWithTail)
@target_argument
@native_option
@image_option
@device_option
@backend_option
@click.option("--mount", "mounts", multiple=True, metavar="PATH[:INSIDE][:ro]", help="With --image: share a path.")
@click.option("--env", "variables", multiple=True, metavar="NAME", help="With --image: pass a variable on.")
@click.option(
    "--port", "ports", multiple=True, metavar="PORT[:INSIDE]", help="With --image: publish a port on localhost."
)
@click.option("--network", metavar="NAME", help="With --image: the container's network. [ACCELENV_RUN_NETWORK]")
@user_option
@engine_option
@click.pass_obj
def run(
    workspace: Workspace,
    target: str,
    native: bool,
    image: bool,
    device: str | None,
    backend: str | None,
    mounts: tuple[str, ...],
    variables: tuple[str, ...],
    ports: tuple[str, ...],
    network: str | None,
    user: str | None,
    engine: str | None,
    tail: list[str],
) -> int:
    """Run a command in a target's environment, installing that first if needed."""
    from accelenv.commands import run as running

    require_one_form(native, image)
    if not image:
        if any((mounts, variables, ports, network, user, engine)):
            raise BadInput("A native run already has this machine's files, variables and ports.", "Add `--image`.")
        return running.natively(workspace, tail, target, device, backend)
    from accelenv.runtimes.images.options import ContainerOptions

    options = ContainerOptions(mounts, variables, ports, network, user)
    return running.in_image(workspace, tail, target, device, backend, options, engine)
