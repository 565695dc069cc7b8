"""The command `bench`."""

from __future__ import annotations

import os
import re
from pathlib import Path

import click

from accelenv import __version__, messages
from accelenv.cli.common import CommandWithTail, json_option, print_json, target_argument
from accelenv.errors import BadInput

_MODELS = ("mlp", "text", "lstm", "resnet")
_SECONDS_TO_REPORT = 1


class _CommandWithOptionalTail(CommandWithTail):
    tail_name = "[COMMAND]..."


@click.command(cls=_CommandWithOptionalTail)
@target_argument
@click.option("--device", metavar="DEVICE", help="As for `run`. By default, each of the target's.")
@click.option("--budget", default="60s", show_default=True, metavar="TIME", help="For all of it, installing apart.")
@click.option("--timeout", default="30s", show_default=True, metavar="TIME", help="For a step that hangs.")
@click.option("--model", "models", type=click.Choice(_MODELS), multiple=True, help="By default, all four.")
@click.option("--batches", default="4,16,64,256,1024,4096", show_default=True, metavar="N,N,...")
@click.option("--steps", type=click.IntRange(1), default=200, show_default=True, help="Of COMMAND, at most.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.svg", help="Also draw it.")
@json_option
def bench(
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
    from accelenv.bench import analysis, comparing, own_program, report
    from accelenv.bench.plot import as_svg
    from accelenv.home import Home
    from accelenv.install.readying import ready
    from accelenv.jobs.units import seconds
    from accelenv.launch import plan
    from accelenv.launch.run import request_for
    from accelenv.machine.choice import lock_for_this_machine
    from accelenv.textfiles import write_files

    if "ACCELENV_SIMULATION" in os.environ or ("simulate" in tail[:4] and "accelenv" in " ".join(tail[:3])):
        raise BadInput(
            "A simulated device can't be timed: its work is done by the CPU.", "Run `bench` on the real one."
        )
    if not re.fullmatch(r"[1-9]\d{0,6}(, ?[1-9]\d{0,6})*", batches):
        raise BadInput(f"{batches!r} is not a list of batch sizes.", "Write it as 16,64,256.")
    if plot and (tail or plot.suffix != ".svg" or not os.access(plot.parent, os.W_OK)):
        raise BadInput(f"Can't draw {plot}.", "Give an .svg file in a folder that exists, and no COMMAND.")
    allowed, patience = seconds(budget) - _SECONDS_TO_REPORT, seconds(timeout)
    request, home = request_for(["bench"], target, device, None), Home.from_settings()
    lock = lock_for_this_machine(request.target)
    plan.validate(request, os.environ)
    environment = ready(lock, home)
    head = {"format": report.FORMAT, "accelenv": __version__, "target": request.target.name, "evidence": "hardware"}
    if tail:
        variables = plan.variables(request, environment, home, os.environ)
        result = analysis.own_steps(own_program.measure(tail, variables, allowed, steps))
        print_json(head | result) if as_json else click.echo(report.own_steps_as_text(result))
        return
    groups = comparing.groups(request, list(dict.fromkeys(models or _MODELS)))
    if groups[0]["name"] != "devices":
        messages.say("no GPU is in use, so this compares thread counts and Keras's backends")
    sweep = {
        "groups": groups,
        "batches": sorted({*map(int, batches.split(","))}),
        "seconds": allowed,
        "timeout": patience,
    }
    series = analysis.series_of(comparing.measure(request, environment, home, sweep))
    if plot:
        write_files({plot: as_svg(series, f"accelenv {request.target.name}")})
    print_json(head | report.as_document(series)) if as_json else click.echo(report.as_text(series))
