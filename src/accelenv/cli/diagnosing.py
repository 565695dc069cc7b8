"""The commands `doctor` and `explain`."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

import click

from accelenv import messages
from accelenv.cli.common import json_option, print_json
from accelenv.errors import BadInput, CheckFailed

_FILE = click.Path(path_type=Path)


@click.command()
@click.option("--python", metavar="PATH", help="The Python to examine. By default the active one.")
@click.option("--target", metavar="TARGET", help="Examine this installed target, as `run` starts it.")
@click.option("--deep", is_flag=True, help="Also compute in each framework, in child processes.")
@click.option("--timeout", type=click.FloatRange(0.1), default=180, metavar="SECONDS", help="For each of those.")
@click.option("--save", type=_FILE, metavar="FILE", help="Write the facts, without names or secrets.")
@click.option("--from", "saved", type=_FILE, metavar="FILE", help="Diagnose saved facts, not this machine.")
@json_option
@click.option("--markdown", is_flag=True, help="Print a form for an issue report, without names or secrets.")
def doctor(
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
    from accelenv.doctor import collect, privacy, report, saving
    from accelenv.doctor.diagnosis import diagnose

    if saved and (python or target or deep):
        raise BadInput("--from examines nothing on this machine.", "Give --python, --target or --deep with --save.")
    if (as_json and markdown) or (python and target):
        raise BadInput("--json excludes --markdown, and --python excludes --target.", "Give one of each pair.")
    facts = saving.load(saved) if saved else collect.facts(python, target, timeout if deep else None)
    anonymous = privacy.anonymous(facts) if (save or markdown) and not saved else facts
    if save:
        saving.save(anonymous, save)
        messages.say(f"saved the facts in {save}")
    diagnosis = diagnose(anonymous if markdown else facts)
    if as_json:
        print_json(report.as_document(diagnosis))
    else:
        click.echo(report.as_markdown(diagnosis) if markdown else report.as_text(diagnosis))
    return CheckFailed.exit_status if diagnosis.has_error else 0


@click.command()
@click.argument("file", type=click.Path(allow_dash=True), default="-")
@json_option
def explain(file: str, as_json: bool) -> None:
    """Name the causes in a log or a traceback, from FILE or from stdin."""
    from accelenv.explain import ranking, reading, report

    if file == "-" and (sys.stdin is None or sys.stdin.isatty()):
        if sys.stdin is None:
            raise BadInput("There is no log to read.", "Give its file.")
        messages.say("paste the log, and end it with Ctrl-D")
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as log:
            explanation = ranking.explain(reading.blocks(log))
    except OSError as error:
        problem = error.strerror or error
        raise BadInput(f"Can't read {file}: {problem}.", "Give the log's file, or pipe the log in.") from None
    if as_json:
        print_json(report.as_document(explanation))
    else:
        click.echo(report.as_text(explanation).encode(sys.stdout.encoding, "replace"))
