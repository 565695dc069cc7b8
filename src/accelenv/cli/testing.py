"""The command `test`."""

from __future__ import annotations

from pathlib import Path

import click

from accelenv.base.errors import BadInput
from accelenv.cli.common import CommandWithPytestTail, engine_option, json_option, target_argument
from accelenv.cli.running import image_option, native_option, require_one_form
from accelenv.project.workspace import Workspace


@click.command(cls=CommandWithPytestTail)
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
def test(
    workspace: Workspace,
    target: str,
    native: bool,
    image: bool,
    python: str | None,
    in_image: str | None,
    device: str | None,
    frameworks: str | None,
    static: bool,
    simulate: bool,
    folder: Path | None,
    rebuild: bool,
    as_json: bool,
    user: str | None,
    engine: str | None,
    tail: list[str],
) -> int:
    """Run the conformance suite: in the image if a container engine answers, otherwise natively.

    With --python or --in-image, it checks an environment or an image that accelenv didn't make, and changes nothing.
    """
    from accelenv.commands.test import SuiteOptions, run_suite
    from accelenv.commands.test_foreign import ForeignOptions

    foreign = None
    if python is not None or in_image is not None:
        flag = "--python" if in_image is None else "--in-image"
        others = {"TARGET": target != "auto", "--native": native, "--image": image, "--build": rebuild}
        if in_image is None:
            others |= {"--user": bool(user), "--engine": bool(engine)}
        if clash := next((name for name, given in others.items() if given), None):
            raise BadInput(f"{flag} and {clash} exclude each other.", "Give one.")
        foreign = ForeignOptions(python, in_image, device, frameworks)
    elif device is not None or frameworks is not None:
        raise BadInput(
            "--device and --frameworks go with --python or --in-image.",
            "A target has its own: name one, as in `accelenv test cuda-torch`.",
        )
    image = image or bool(user or engine)
    require_one_form(native, image)
    if simulate and static:
        raise BadInput("--simulate and --static exclude each other.", "Give one.")
    options = SuiteOptions(native, image, static, simulate, folder, rebuild, user, engine, tail, as_json, foreign)
    return run_suite(workspace, target, options, show_summary=click.echo)
