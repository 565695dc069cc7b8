"""The command `bench`."""

from __future__ import annotations

import os
import re
from pathlib import Path

import click

from accelenv.base.errors import BadInput
from accelenv.cli.common import CommandWithTail, accelenv, json_option, print_json, target_argument
from accelenv.project.workspace import Workspace

_MODELS = ("mlp", "text", "lstm", "resnet")


@accelenv.command(cls=CommandWithTail, tail_name="[COMMAND]...")
@target_argument
@click.option("--device", metavar="DEVICE", help="Time only this device, such as cuda:1. By default, all of them.")
@click.option("--budget", default="60s", show_default=True, metavar="TIME", help="How long to measure in all.")
@click.option("--timeout", default="30s", show_default=True, metavar="TIME", help="When to give up on one step.")
@click.option("--model", "models", type=click.Choice(_MODELS), multiple=True, help="A model to time. By default, all.")
@click.option(
    "--batches", default="4,16,64,256,1024,4096", show_default=True, metavar="N,N,...", help="The batch sizes to time."
)
@click.option(
    "--steps",
    type=click.IntRange(1),
    default=200,
    show_default=True,
    help="Stop COMMAND after this many optimizer steps.",
)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.svg",
    help="Also draw the times in this file.",
)
@json_option
@click.pass_obj
def bench(
    workspace: Workspace,
    target: str,
    device: str | None,
    budget: str,
    timeout: str,
    models: tuple[str, ...],
    batches: str,
    steps: int,
    plot: Path | None,
    as_json: bool,
    tail: list[str],
) -> None:
    """Find the batch size from which the GPU beats the CPU, or where the steps of COMMAND spend their time."""
    from accelenv.base.units import seconds
    from accelenv.commands import bench as benching

    if not re.fullmatch(r"[1-9]\d{0,6}(, ?[1-9]\d{0,6})*", batches):
        raise BadInput(f"{batches!r} is not a list of batch sizes.", "Write it as 16,64,256.")
    if plot and (tail or plot.suffix != ".svg" or not os.access(plot.parent, os.W_OK)):
        raise BadInput(f"Can't draw {plot}.", "Give an .svg file in a folder that exists, and no COMMAND.")
    allowed, patience = seconds(budget), seconds(timeout)
    runtime = benching.prepared_runtime(workspace, target, device, tail)
    if tail:
        document, text = benching.of_program(runtime, tail, allowed, steps)
    else:
        chosen, sizes = list(dict.fromkeys(models or _MODELS)), sorted({*map(int, batches.split(","))})
        document, text = benching.of_models(runtime, chosen, sizes, allowed, patience, plot)
    if as_json:
        print_json(document)
    else:
        click.echo(text)
