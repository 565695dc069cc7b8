"""The commands `jobs`, `logs` and `cancel`."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from accelenv.base import messages, secrets, units
from accelenv.cli.common import json_option, print_json, print_table
from accelenv.project.workspace import Workspace

if TYPE_CHECKING:
    from accelenv.commands.jobs import Followed
    from accelenv.jobs.states import Attempt

_HEADING = ["job", "name", "submitted", "state", "time", "restarts", "status", "note"]
_LONGEST_CELL = 120
_MOST_ATTEMPTS = 10


@click.command()
@click.argument("job", required=False)
@click.option("--all", "everywhere", is_flag=True, help="List the jobs of every project.")
@json_option
@click.pass_obj
def jobs(workspace: Workspace, job: str | None, everywhere: bool, as_json: bool) -> None:
    """List this project's cluster jobs, or show one in full.

    JOB is the scheduler's id, or the name of the job's record.
    """
    from accelenv.commands.jobs import listing

    found = listing(workspace, job, everywhere)
    if as_json:
        print_json(found.as_json())
    elif found.jobs:
        print_table([_HEADING, *map(_row, found.jobs)])
        if job is not None:
            click.echo()
            print_table([[f"{label}:", text] for label, text in _details(found.jobs[0]).items() if text])
    else:
        click.echo("no jobs")
    for each in found.damaged:
        messages.warn(f"{each.record}: {each.problem}")
    if found.hidden:
        whose = "outside this project" if workspace.project else "in projects"
        messages.report(f"{found.hidden} more submitted {whose}: `accelenv jobs --all` lists them")


@click.command()
@click.argument("job", required=False)
@click.option("-f", "--follow", is_flag=True, help="Wait for the job to start, and go on until it ends.")
@click.pass_obj
def logs(workspace: Workspace, job: str | None, follow: bool) -> None:
    """Print a job's output. By default, that of this project's latest job."""
    from accelenv.commands.jobs import show_log

    show_log(workspace, job, follow)


@click.command()
@click.argument("job")
@click.pass_obj
def cancel(workspace: Workspace, job: str) -> None:
    """Stop a job for good, with all its tasks and restarts."""
    from accelenv.commands import jobs

    click.echo(messages.plain(jobs.cancel(workspace, job)))


def _row(job: Followed) -> list[str]:
    entry, found = job.entry, job.outcome
    cells = [
        entry.id or entry.record.folder.name,
        entry.outline.name,
        _local_time(entry.submitted),
        found.state,
        None if found.seconds is None else units.clock(found.seconds),
        found.restarts,
        found.status,
        "; ".join(filter(None, (found.reason, _cause(job)))),
    ]
    return [messages.plain(secrets.shortened("-" if cell is None else str(cell), _LONGEST_CELL)) for cell in cells]


def _cause(job: Followed) -> str:
    return ("" if job.is_cause_certain else "perhaps: ") + job.cause.cause.title if job.cause else ""


def _details(job: Followed) -> dict[str, str]:
    """Paths and words are quoted as for bash, which keeps them on one line and lets them be copied."""
    from accelenv.jobs.quoting import bash, bash_words

    entry = job.entry
    rows = {"record": bash(entry.record.folder), "folder": bash(entry.outline.folder) if entry.outline.folder else ""}
    if described := entry.description:
        code, packages = described.code, described.environment
        changes = f", with changes to {messages.some_of(map(bash, code.uncommitted))}" if code.uncommitted else ""
        rows["command"] = bash_words(described.command)
        rows["commit"] = messages.plain(code.commit) + changes if code.commit else ""
        rows["target"] = messages.plain(f"{packages.target}, {packages.image or f'lock {packages.lock}'}")
    rows["log"] = messages.some_of(map(bash, job.logs), 3)
    attempts = [*enumerate(job.outcome.attempts, 1)]
    rows["earlier attempts"] = "in --json" if len(attempts) > _MOST_ATTEMPTS else ""
    rows |= {f"attempt {number}": messages.plain(_attempt(each)) for number, each in attempts[-_MOST_ATTEMPTS:]}
    if job.cause:
        evidence = messages.plain(secrets.hidden(job.cause.sighting.text))
        rows |= {"cause": _cause(job), "evidence": evidence, "fix": messages.plain(job.cause.cause.fix)}
    return rows


def _attempt(attempt: Attempt) -> str:
    parts = [
        None if attempt.index is None else f"task {attempt.index}",
        attempt.started and f"started {_local_time(attempt.started)}",
        attempt.state or "no end recorded",
        None if attempt.status is None else f"status {attempt.status}",
    ]
    return "; ".join([", ".join(map(str, filter(None, parts))), *map(_node, attempt.nodes)])


def _node(node: Mapping[str, Any]) -> str:
    check = node.get("device_check")
    facts = [node.get("driver") and f"driver {node['driver']}", isinstance(check, dict) and check.get("summary")]
    return ", ".join(map(str, filter(None, [f"on {node.get('host')}", *facts])))


def _local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
