"""The command `pack`."""

from __future__ import annotations

from pathlib import Path

import click

from accelenv.cli.common import target_argument
from accelenv.knowledge.platforms import PLATFORMS
from accelenv.project.workspace import Workspace


@click.command()
@target_argument
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The file to write. By default PROJECT-TARGET-PLATFORM.pack.",
)
@click.option("--platform", type=click.Choice(list(PLATFORMS)), help="The other machine's. By default this one's.")
@click.option(
    "--include",
    "included",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="PATH",
    help="Also pack this file or folder of the project. Can be repeated.",
)
@click.pass_obj
def pack(
    workspace: Workspace, target: str, output: Path | None, platform: str | None, included: tuple[Path, ...]
) -> None:
    """Write one file that installs a target and accelenv with no network, and print its path.

    On the other machine, run `sh FILE`, or `accelenv install --pack FILE`.
    """
    from accelenv.commands import pack as packing

    click.echo(packing.pack(workspace, target, platform, output, included))
