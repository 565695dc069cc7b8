"""The commands for cluster jobs: `submit`, `rerun`, `jobs`, `logs` and `cancel`."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from accelenv.base import messages, secrets, units
from accelenv.cli.common import (
    CommandWithProgram,
    accelenv,
    backend_option,
    env_file_option,
    json_option,
    print_json,
    print_table,
    registry_option,
    with_option,
)
from accelenv.project.workspace import Workspace

if TYPE_CHECKING:
    from accelenv.commands.jobs import Followed
    from accelenv.commands.submit import Submission
    from accelenv.jobs.states import Attempt

_HEADING = ["job", "name", "submitted", "state", "time", "restarts", "status", "note"]
_LONGEST_CELL = 120
_MOST_ATTEMPTS = 10


@accelenv.command(cls=CommandWithProgram)
@click.argument("target", required=False)
@click.option("--gpus", type=int, metavar="N", help="GPUs on each node. By default 1 for a GPU target.")
@click.option("--nodes", type=int, metavar="N", help="How many nodes. By default 1.")
@click.option("--cpus", type=int, metavar="N", help="CPUs on each node.")
@click.option("--memory", "--mem", metavar="SIZE", help="Memory on each node, as in 16G.")
@click.option("--time", metavar="TIME", help="The time limit, as in 20m, 1h30m or 01:30:00.")
@click.option("--name", metavar="NAME", help="The job's name. By default the script's.")
@click.option(
    "--array",
    metavar="RANGE",
    help="Run one task for each index, as in 0-9 or 0-99%4. Each task has $ACCELENV_ARRAY_INDEX.",
)
@click.option("--processes", type=int, metavar="N", help="torchrun's processes on each node. By default one per GPU.")
@click.option(
    "--torchrun/--no-torchrun",
    default=None,
    help="Whether torchrun starts the processes, or the command runs once on each node. By default, by framework.",
)
@backend_option
@click.option(
    "--resume/--no-resume", default=None, help="Have the program save before the time limit, and queue the job again."
)
@click.option(
    "--max-restarts", type=int, metavar="N", help="With --resume: how often to queue it again. By default 10."
)
@click.option("--save-time", metavar="TIME", help="With --resume: how long before the limit to save. By default 2m.")
@click.option(
    "--snapshot/--no-snapshot", default=None, help="Run the code as it is now, whatever is edited while the job waits."
)
@click.option("--image/--native", default=None, help="Run in an Apptainer image, or in the native environment.")
@click.option("--image-from", metavar="SOURCE", help="Take the image from a .sif file, an archive or a registry.")
@registry_option
@click.option("--mount", "mounts", multiple=True, metavar="PATH[:INSIDE][:ro]", help="With an image: share a path.")
@click.option(
    "--env", multiple=True, metavar="NAME", help="Pass this variable to the job. Its value is written nowhere."
)
@env_file_option
@with_option
@click.option(
    "--prepare", metavar="COMMAND", help="Run this command on this machine first, for example to download models."
)
@click.option("--offline/--online", default=None, help="Tell Hugging Face and W&B that the job has no network.")
@click.option(
    "--scheduler",
    type=click.Choice(["slurm", "pbs", "torque", "kubernetes"]),
    help="The scheduler. By default, the one that is installed. [ACCELENV_SCHEDULER]",
)
@click.option(
    "--profile", metavar="NAME", help="Take the site's settings from this profile in profiles.toml. [ACCELENV_PROFILE]"
)
@click.option(
    "--queue",
    "--partition",
    "--namespace",
    metavar="NAME",
    help="The queue, Slurm partition or Kubernetes namespace. [ACCELENV_QUEUE]",
)
@click.option("--account", metavar="NAME", help="The account to charge. [ACCELENV_ACCOUNT]")
@click.option(
    "--gpu-resource",
    metavar="NAME",
    help="The scheduler's name for the GPUs, as in gpu:a100. Leave it empty if nodes come whole.",
)
@click.option("--constraint", metavar="TEXT", help="Properties that the nodes must have, in the scheduler's own form.")
@click.option("--module", "modules", multiple=True, metavar="NAME", help="Load this module in the job.")
@click.option(
    "--directive",
    "directives",
    multiple=True,
    metavar="TEXT",
    help="Add this directive to the script, as in --qos=short.",
)
@click.option("--dry-run", is_flag=True, help="Print the script, and submit nothing.")
@click.option("--wait", is_flag=True, help="Follow the log, and exit with the job's status.")
@click.pass_obj
def submit(
    workspace: Workspace,
    /,
    tail: list[str],
    packages: tuple[str, ...],
    env_files: tuple[str, ...],
    dry_run: bool,
    wait: bool,
    **flags: Any,
) -> int:
    """Submit a command, a script or a task to Slurm, PBS, Torque or Kubernetes, in a target's environment.

    Options after COMMAND are its own.
    """
    from accelenv.commands.program import Program
    from accelenv.commands.submit import Submission

    program = Program.of(workspace, tail, packages, env_files)
    return _send(Submission(workspace, program, flags, dry_run), dry_run, wait)


@accelenv.command()
@click.argument("job")
@click.option("--current-code", is_flag=True, help="Run today's code, and not the job's.")
@click.option("--current-environment", is_flag=True, help="Use today's lock or image, and not the job's.")
@click.option("--dry-run", is_flag=True, help="Print the script, and submit nothing.")
@click.option("--wait", is_flag=True, help="Follow the log, and exit with the job's status.")
@click.pass_obj
def rerun(workspace: Workspace, /, job: str, dry_run: bool, wait: bool, **flags: bool) -> int:
    """Submit a job again, with the same code, environment and resources. JOB is its id or its record's name."""
    from accelenv.commands.rerun import submission

    return _send(submission(workspace, job, dry_run=dry_run, **flags), dry_run, wait)


def _send(submission: Submission, dry_run: bool, wait: bool) -> int:
    from accelenv.jobs import quoting

    if dry_run:
        print(submission.script, end="")
        return 0
    ticket = submission.send()
    log = ticket.log if ticket.log.isprintable() else quoting.bash(ticket.log)
    print(f"job: {ticket.id}\nlog: {log}\ncancel: {ticket.cancel}", flush=True)
    return submission.wait(ticket) if wait else 0


@accelenv.command()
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


@accelenv.command()
@click.argument("job", required=False)
@click.option("-f", "--follow", is_flag=True, help="Wait for the job to start, and go on until it ends.")
@click.pass_obj
def logs(workspace: Workspace, job: str | None, follow: bool) -> None:
    """Print a job's output. By default, that of this project's latest job."""
    from accelenv.commands.jobs import show_log

    show_log(workspace, job, follow)


@accelenv.command()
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
        rows |= {"cause": _cause(job), "evidence": evidence, "fix": messages.plain(job.cause.fix)}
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
