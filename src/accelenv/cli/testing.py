"""The command `test`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from accelenv.base.errors import BadInput
from accelenv.cli.common import CommandWithTail, accelenv, engine_option, json_option, target_argument
from accelenv.cli.running import image_option, native_option, require_one_form
from accelenv.project.workspace import Workspace


@accelenv.command(cls=CommandWithTail, tail_name="[PYTEST_ARGS]...")
@target_argument
@native_option
@image_option
@click.option("--python", metavar="PATH", help="Test this Python, or environment's folder, in place of a target.")
@click.option("--in-image", metavar="NAME", help="Test any image that has a Python, in place of a target.")
@click.option(
    "--device",
    metavar="DEVICE",
    help="With --python or --in-image: cpu, cuda, cuda:N, xpu, xpu:N or mps. By default this machine's GPU, if any.",
)
@click.option(
    "--frameworks", metavar="NAME,...", help="With --python or --in-image: check only these of torch, tensorflow, jax."
)
@click.option("--static", is_flag=True, help="Run only the checks of the packages, which need no GPU.")
@click.option("--simulate", is_flag=True, help="Use the simulated accelerator in place of the GPU.")
@click.option(
    "--report",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write report.json, report.md and junit.xml in this folder.",
)
@click.option("--build", "rebuild", is_flag=True, help="If the image is used, build it rather than pull or reuse it.")
@json_option
@click.option("--user", metavar="UID[:GID]", help="In an image: run as this user.")
@engine_option
@click.pass_obj
def test(workspace: Workspace, /, target: str, tail: list[str], **flags: Any) -> int:
    """Run the conformance suite: in the image if a container engine answers, otherwise natively.

    With --python or --in-image, it checks an environment or an image that accelenv didn't make, and changes nothing.
    """
    from accelenv.commands.test import run_suite
    from accelenv.conformance.runner import SuiteOptions

    options = SuiteOptions(pytest_arguments=tail, **flags)
    if options.is_foreign:
        flag = "--python" if options.in_image is None else "--in-image"
        others = {
            "TARGET": target != "auto",
            "--native": options.native,
            "--image": options.image,
            "--build": options.rebuild,
        }
        if options.in_image is None:
            others |= {"--user": bool(options.user), "--engine": bool(options.engine)}
        if clash := next((name for name, given in others.items() if given), None):
            raise BadInput(f"{flag} and {clash} exclude each other.", "Give one.")
    elif options.device is not None or options.frameworks is not None:
        raise BadInput(
            "--device and --frameworks go with --python or --in-image.",
            "A target has its own: name one, as in `accelenv test cuda-torch`.",
        )
    if options.user or options.engine:
        options = options._replace(image=True)
    require_one_form(options.native, options.image)
    if options.simulate and options.static:
        raise BadInput("--simulate and --static exclude each other.", "Give one.")
    return run_suite(workspace, target, options, show_summary=click.echo)
