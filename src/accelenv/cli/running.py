"""The commands `run` and `test`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from accelenv import messages, resources
from accelenv.cli.common import CommandWithPytestTail, CommandWithTail, engine_option, target_argument
from accelenv.errors import BadInput, MachineCannot
from accelenv.home import Home
from accelenv.install.readying import ready
from accelenv.install.store import Environment
from accelenv.launch import plan
from accelenv.launch import run as launching
from accelenv.machine import gpus
from accelenv.machine.choice import choose_target, lock_for_this_machine, require_device
from accelenv.machine.system import this_system, variant_for
from accelenv.targets import Target

if TYPE_CHECKING:
    from accelenv.images.engine import Engine

native_option = click.option("--native", is_flag=True, help="Use the environment on this machine.")
image_option = click.option("--image", is_flag=True, help="Use the target's container image.")
user_option = click.option("--user", metavar="UID[:GID]", help="With --image: run as this user, not as you.")


def _require_one_form(native: bool, image: bool) -> None:
    if native and image:
        raise BadInput("--native and --image exclude each other.", "Give one.")


@click.command(cls=CommandWithTail)
@target_argument
@native_option
@image_option
@click.option("--device", metavar="DEVICE", help="cpu, cuda, cuda:N, xpu, xpu:N or mps.")
@click.option("--backend", metavar="NAME", help="Keras's: torch, tensorflow or jax.")
@click.option("--mount", "mounts", multiple=True, metavar="PATH[:INSIDE][:ro]", help="With --image: share a path.")
@click.option("--env", "variables", multiple=True, metavar="NAME", help="With --image: pass a variable on.")
@click.option("--port", "ports", multiple=True, metavar="PORT[:INSIDE]", help="With --image: publish on localhost.")
@click.option("--network", metavar="NAME", help="With --image: the container's network. [ACCELENV_RUN_NETWORK]")
@user_option
@engine_option
def run(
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
    _require_one_form(native, image)
    if not image:
        if any((mounts, variables, ports, network, user, engine)):
            raise BadInput("A native run already has this machine's files, variables and ports.", "Add `--image`.")
        launching.run(tail, target, device, backend)
    from accelenv.images import engine as engines
    from accelenv.images import recipe, using
    from accelenv.images.options import ContainerOptions

    options = ContainerOptions(mounts, variables, ports, network, user)
    options.flags(os.environ)
    request = launching.request_for(tail, target, device, backend, for_image=True)
    recipe.require_image(request.target)
    plan.validate(request, os.environ)
    if request.target.warning:
        messages.warn(request.target.warning)
    return using.run(engines.find(engine), request, options, tail, Home.from_settings())


@click.command(cls=CommandWithPytestTail)
@target_argument
@native_option
@image_option
@click.option("--static", is_flag=True, help="Only the integrity checks, which need no GPU.")
@click.option("--simulate", is_flag=True, help="With the simulated accelerator in place of the GPU.")
@click.option(
    "--report",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write report.json, report.md and junit.xml there.",
)
@click.option("--build", "rebuild", is_flag=True, help="If the image is used, build it rather than pull or reuse it.")
@user_option
@engine_option
def test(
    target: str,
    native: bool,
    image: bool,
    static: bool,
    simulate: bool,
    folder: Path | None,
    rebuild: bool,
    user: str | None,
    engine: str | None,
    tail: list[str],
) -> int:
    """Run the conformance suite: in the image if a container engine answers, otherwise natively."""
    _require_one_form(native, image or bool(user or engine))
    image = image or bool(user or engine)
    chosen = choose_target(target, for_image=image)
    if simulate:
        _require_something_to_simulate(chosen, static)
        native = not image
    elif not image and chosen.device != "cpu":
        variant_for(chosen, this_system())  # the wrong platform is a better reason than the missing GPU
    facts = gpus.collect()
    if not static and not simulate:
        without = f"`accelenv test {chosen.name} --static` checks the packages without one, and `--simulate` does more."
        require_device(chosen, facts, without)

    from accelenv.conformance import report

    found = None if native else _engine_for(chosen, engine, required=image)
    if folder:
        report.prepare_folder(folder)
    home = Home.from_settings()
    if found is None:
        return _test_natively(chosen, facts, home, static, simulate, folder, tail)
    from accelenv.images import using

    request = plan.Request(chosen, gpus=facts)
    return using.test(
        found,
        request,
        home,
        rebuild=rebuild,
        static=static,
        simulate=simulate,
        user=user,
        folder=folder,
        pytest_arguments=tail,
    )


def _require_something_to_simulate(target: Target, static: bool) -> None:
    if static:
        raise BadInput("--simulate and --static exclude each other.", "Give one.")
    if target.device == "cpu":
        raise BadInput(f"The {target.name} target has no GPU to simulate.", "Name another: `test cuda --simulate`.")


def _packages_to_simulate(target: Target, home: Home) -> Target:
    """The target's own, unless they are for another platform, or on a vendor's index and not yet installed."""
    system = this_system()
    if system.platform in target.platforms and (
        not target.vendor or Environment.of(lock_for_this_machine(target), home).receipt()
    ):
        return target
    return target if target.device == "cuda" else choose_target("auto" if "osx" in system.platform else "cpu")


def _engine_for(target: Target, name: str | None, required: bool) -> Engine | None:
    from accelenv.images import engine, recipe

    if required:
        recipe.require_image(target)
    elif resources.IMAGE_TARGET or not recipe.has_image(target):
        return None
    try:
        return engine.find(name)
    except MachineCannot:
        if required:
            raise
        return None


def _test_natively(
    target: Target, facts: gpus.Gpus, home: Home, static: bool, simulate: bool, folder: Path | None, tail: list[str]
) -> int:
    from accelenv.conformance import report, runner

    lock = lock_for_this_machine(_packages_to_simulate(target, home) if simulate else target)
    environment = ready(lock, home)
    if not resources.IMAGE_TARGET:
        messages.say(f"testing the native {lock.variant.target.name} environment")
    simulated = target if simulate else None
    result = runner.run_suite(lock, environment, home, facts, static=static, simulated=simulated, pytest_arguments=tail)
    if folder:
        report.write(report.as_document(result), folder)
    click.echo(result.summary)
    result.require_success()
    return 0
