"""The command `simulate`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from accelenv.base import messages
from accelenv.base.errors import BadInput, CheckFailed
from accelenv.cli.common import accelenv, env_file_option, with_option
from accelenv.project.workspace import Workspace


class _EndsAtTheProgram(click.Command):
    """As for Python itself, all that follows the script or `-m MODULE` is the program's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with_value = {name for each in self.params if not getattr(each, "is_flag", True) for name in each.opts}
        position = 0
        while position < len(args) and args[position].startswith("-") and args[position] != "--":
            word = args[position]
            position += 2 if word in with_value else 1
            if word.startswith("-m") and position <= len(args):
                args = [*args[:position], "--", *args[position:]]
                break
        return super().parse_args(ctx, args)


@accelenv.command(cls=_EndsAtTheProgram, context_settings={"allow_interspersed_args": False})
@click.option(
    "--device",
    type=click.Choice(["cuda", "mps", "xpu"]),
    default="cuda",
    show_default=True,
    help="The kind of GPU to simulate.",
)
@click.option(
    "--devices",
    type=click.IntRange(1, 64),
    metavar="N",
    help="How many GPUs to simulate. By default, one for each rank.",
)
@click.option(
    "--gpu", metavar="NAME", help="The NVIDIA card to simulate, such as T4, 'RTX 4090' or A100-40GB, with its limits."
)
@click.option(
    "--memory",
    metavar="SIZE",
    help="The memory of each GPU, such as 4G or 512M. By default that of --gpu, or else unlimited.",
)
@click.option("--shapes-only", is_flag=True, help="Keep no values in large tensors, so that a model of any size runs.")
@click.option("--largest", is_flag=True, help="Find the largest whole number that fits in place of {n} in ARGS.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Draw the memory of a step in this SVG file.",
)
@click.option("--fp64", is_flag=True, help="Simulate an xpu that has float64, as Data Center Max and Arc B do.")
@click.option(
    "--python", metavar="PATH", help="The Python to use. By default the current one if it has torch, else a target's."
)
@click.option("--target", metavar="TARGET", help="Use this target's environment.")
@with_option
@env_file_option
@click.option("--keep-going", is_flag=True, help="Repair each fault, and list them all at the end.")
@click.option("--strict", is_flag=True, help="Also fail on faults that the program catches.")
@click.option("--max-steps", type=click.IntRange(1), metavar="N", help="End after N optimizer steps.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON, and the program's output on stderr.")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the JSON report to this file.",
)
@click.option("-m", "module", metavar="MODULE", help="Run a module, as `python -m` does.")
@click.argument("program", nargs=-1, type=click.UNPROCESSED, metavar="SCRIPT|TASK|-m MODULE [ARGS]...")
@click.pass_obj
def simulate(
    workspace: Workspace,
    /,
    gpu: str | None,
    memory: str | None,
    python: str | None,
    target: str | None,
    as_json: bool,
    report: Path | None,
    plot: Path | None,
    largest: bool,
    module: str | None,
    program: tuple[str, ...],
    packages: tuple[str, ...],
    env_files: tuple[str, ...],
    **settings: Any,
) -> int:
    """Run a torch or Keras program on a simulated GPU, to find what a real one would refuse."""
    from accelenv.base.textfiles import write_files
    from accelenv.commands import simulate as simulating
    from accelenv.commands.program import Program
    from accelenv.simulation.card import memory_in_bytes
    from accelenv.simulation.plot import as_svg, require_drawable
    from accelenv.simulation.session import Simulation

    if plot:
        require_drawable(plot, settings["device"])
    for file in (report, plot):
        if file and not os.access(file.parent, os.W_OK):
            raise BadInput(f"Can't write {file}.", "Choose a file in a folder that exists.")
    report, plot = report and report.absolute(), plot and plot.absolute()  # a task changes the working folder
    simulation = Simulation(
        memory=None if memory is None else memory_in_bytes(memory), plot=str(plot) if plot else None, **settings
    )
    wanted = Program.of(workspace, program if module is None else (), packages, env_files)
    outcome = simulating.simulate(
        workspace,
        simulation,
        program,
        module,
        wanted,
        gpu=gpu,
        python=python,
        target=target,
        largest=largest,
        keep_stdout_free=as_json,
    )
    outcome.tell()
    if report:
        write_files({report: outcome.as_json()})
    if as_json:
        click.echo(outcome.as_json(), nl=False)
    if plot and outcome.estimate:
        write_files({plot: as_svg(outcome.estimate)})
    elif plot:
        messages.error(f"{plot} was not written, because the run left no record of memory on the device.")
        return outcome.status or CheckFailed.exit_status
    return outcome.status
