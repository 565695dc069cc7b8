"""The commands `doctor` and `explain`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from accelenv.base.errors import BadInput, CheckFailed
from accelenv.cli.common import accelenv, json_option, print_json
from accelenv.project.workspace import Workspace

_FILE = click.Path(path_type=Path)


@accelenv.command()
@click.option(
    "--python", metavar="PATH", help="The Python to examine. By default the project's, or else the active one."
)
@click.option("--target", metavar="TARGET", help="Examine this installed target, as `run` starts it.")
@click.option("--deep", is_flag=True, help="Also run a small computation in each framework.")
@click.option(
    "--timeout",
    type=click.FloatRange(0.1),
    default=180,
    metavar="SECONDS",
    help="With --deep: how long each framework may take.",
)
@click.option("--save", type=_FILE, metavar="FILE", help="Save the facts in this file, without names or secrets.")
@click.option("--from", "saved", type=_FILE, metavar="FILE", help="Diagnose saved facts, not this machine.")
@json_option
@click.option("--markdown", is_flag=True, help="Print the result for a bug report, without names or secrets.")
@click.pass_obj
def doctor(
    workspace: Workspace,
    python: str | None,
    target: str | None,
    deep: bool,
    timeout: float,
    save: Path | None,
    saved: Path | None,
    as_json: bool,
    markdown: bool,
) -> int:
    """Say which device each framework will use here, why not the GPU, and how to fix that."""
    from accelenv.commands import diagnose
    from accelenv.diagnosis.doctor import report

    if saved and (python or target or deep):
        raise BadInput("--from examines nothing on this machine.", "Give --python, --target or --deep with --save.")
    if (as_json and markdown) or (python and target):
        raise BadInput("--json excludes --markdown, and --python excludes --target.", "Give one of each pair.")
    source = saved or diagnose.examine(workspace, python, target, timeout if deep else None)
    diagnosis = diagnose.doctor(workspace, source, save, for_strangers=markdown)
    if as_json:
        print_json(report.as_document(diagnosis))
    else:
        click.echo(report.as_markdown(diagnosis) if markdown else report.as_text(diagnosis))
    return CheckFailed.exit_status if diagnosis.has_error else 0


@accelenv.command()
@click.argument("file", type=click.Path(allow_dash=True), default="-")
@click.option("--offline", is_flag=True, help="Don't look names up in the package index.")
@json_option
@click.pass_obj
def explain(workspace: Workspace, file: str, offline: bool, as_json: bool) -> None:
    """Name the causes in a log or a traceback, from FILE or from stdin."""
    from accelenv.commands import diagnose
    from accelenv.diagnosis.explain import report

    explanation = diagnose.with_advice(diagnose.explain(file), workspace, asks_index=not offline)
    if as_json:
        print_json(report.as_document(explanation))
    else:
        click.echo(report.as_text(explanation).encode(sys.stdout.encoding, "replace"))
