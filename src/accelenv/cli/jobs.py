"""The commands `submit` and `rerun`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from accelenv.cli.common import CommandWithTail, backend_option, registry_option
from accelenv.project.workspace import Workspace

if TYPE_CHECKING:
    from accelenv.commands.submit import Submission


@click.command(cls=CommandWithTail)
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
def submit(workspace: Workspace, /, tail: list[str], dry_run: bool, wait: bool, **flags: Any) -> int:
    """Submit a command to Slurm, PBS, Torque or Kubernetes, in a target's environment."""
    from accelenv.commands.submit import Submission

    return _send(Submission(workspace, tail, flags, dry_run), dry_run, wait)


@click.command()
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
