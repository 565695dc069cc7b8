"""The commands `init`, `add`, `remove` and `kernel`."""

from __future__ import annotations

import os
from pathlib import Path

import click

from accelenv import messages, resources
from accelenv.cli.common import target_argument

_packages = click.argument("packages", metavar="PACKAGE...", nargs=-1, required=True)
_conda = click.option("--conda", is_flag=True, help="They are conda packages, not wheels.")
_only = click.option("--target", "only", metavar="TARGET", multiple=True, help="For this target alone.")


@click.command()
@click.option("--target", "names", metavar="TARGET", multiple=True, help="Once for each. By default, this machine's.")
def init(names: tuple[str, ...]) -> None:
    """Make this folder a project, taking up the packages that it already lists. Run it again to add a target."""
    from accelenv import targets
    from accelenv.machine import fit, gpus
    from accelenv.machine.system import this_system
    from accelenv.project import changes, location

    if "auto" in names or not (names or location.at(Path.cwd())):
        best = fit.best_target(targets.all_targets(resources.shipped_envs()).values(), this_system(), gpus.collect())[0]
        names = tuple(best.name if name == "auto" else name for name in names or ["auto"])
    click.echo("\n".join(changes.init(Path.cwd(), list(dict.fromkeys(names)))))
    messages.say("commit pyproject.toml and accelenv-locks/. Next: `accelenv add PACKAGE`, `accelenv run -- python`")


@click.command()
@_packages
@_conda
@_only
def add(packages: tuple[str, ...], conda: bool, only: tuple[str, ...]) -> None:
    """Add wheels, git commits or conda packages to the project, and relock it."""
    from accelenv.project import changes

    click.echo("\n".join(changes.add(packages, conda, only)))


@click.command()
@_packages
@_conda
@_only
def remove(packages: tuple[str, ...], conda: bool, only: tuple[str, ...]) -> None:
    """Remove packages from the project, and relock it."""
    from accelenv.project import changes

    click.echo("\n".join(changes.remove(packages, conda, only)))


@click.command()
@target_argument
@click.option("--device", metavar="DEVICE", help="As for `run`.")
@click.option("--backend", metavar="NAME", help="As for `run`.")
def kernel(target: str, device: str | None, backend: str | None) -> None:
    """Register a Jupyter kernel that starts through `run`, and print its folder."""
    from accelenv.home import Home
    from accelenv.install import installer
    from accelenv.launch import plan
    from accelenv.launch.run import request_for
    from accelenv.machine.choice import lock_for_this_machine
    from accelenv.project import kernel as kernels

    request = request_for(["python"], target, device, backend)
    plan.validate(request, os.environ)
    installer.install(lock_for_this_machine(request.target), Home.from_settings())  # Jupyter wouldn't wait for it
    options = [f"--{name}={value}" for name, value in (("device", device), ("backend", backend)) if value]
    click.echo(kernels.register(request.target.name, resources.governing_project(), options))
