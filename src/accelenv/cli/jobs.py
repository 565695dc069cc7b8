"""The command `submit`."""

from __future__ import annotations

from typing import Any

import click

from accelenv.cli.common import CommandWithTail
from accelenv.cli.images import registry_option


@click.command(cls=CommandWithTail)
@click.argument("target", required=False)
@click.option("--gpus", type=int, metavar="N", help="GPUs on each node. By default 1 for a GPU target.")
@click.option("--nodes", type=int, metavar="N")
@click.option("--cpus", type=int, metavar="N", help="CPUs on each node.")
@click.option("--memory", "--mem", metavar="SIZE", help="Memory on each node, as in 16G.")
@click.option("--time", metavar="TIME", help="The limit, as in 20m, 1h30m or 01:30:00.")
@click.option("--name", metavar="NAME", help="The job's name. By default the script's.")
@click.option("--array", metavar="RANGE", help="As in 0-9 or 0-99%4. Each task has $ACCELENV_ARRAY_INDEX.")
@click.option("--processes", type=int, metavar="N", help="torchrun's processes on each node. By default one per GPU.")
@click.option("--torchrun/--no-torchrun", default=None, help="Without it, the command runs once on each node.")
@click.option("--backend", metavar="NAME", help="Keras's: torch, tensorflow or jax.")
@click.option("--resume/--no-resume", default=None, help="Have the program save before the limit, and queue it again.")
@click.option("--max-restarts", type=int, metavar="N", help="With --resume: how often. By default 10.")
@click.option("--save-time", metavar="TIME", help="With --resume: how long before the limit. By default 2m.")
@click.option("--image/--native", default=None, help="Run in an Apptainer image, or in the native environment.")
@click.option("--image-from", metavar="SOURCE", help="A .sif file, an archive or a registry's image.")
@registry_option
@click.option("--mount", "mounts", multiple=True, metavar="PATH[:INSIDE][:ro]", help="With an image: share a path.")
@click.option("--env", multiple=True, metavar="NAME", help="Pass a variable on. Its value is written nowhere.")
@click.option("--prepare", metavar="COMMAND", help="Run this here first, to fill the model caches.")
@click.option("--offline/--online", default=None, help="Set the libraries' offline switches in the job.")
@click.option("--scheduler", type=click.Choice(["slurm", "pbs", "torque", "kubernetes"]), help="By default, detected.")
@click.option("--profile", metavar="NAME", help="The site's settings, from profiles.toml. [ACCELENV_PROFILE]")
@click.option("--queue", "--partition", "--namespace", metavar="NAME")
@click.option("--account", metavar="NAME")
@click.option("--gpu-resource", metavar="NAME", help="As in gpu:a100. Empty where GPUs aren't a resource.")
@click.option("--constraint", metavar="TEXT", help="Node properties, in the scheduler's own form.")
@click.option("--module", "modules", multiple=True, metavar="NAME", help="Load this module in the job.")
@click.option("--directive", "directives", multiple=True, metavar="TEXT", help="Add this, as in --qos=short.")
@click.option("--dry-run", is_flag=True, help="Print the script, and submit nothing.")
@click.option("--wait", is_flag=True, help="Follow the log, and exit with the job's status.")
def submit(tail: list[str], dry_run: bool, wait: bool, **flags: Any) -> int:
    """Submit a command to Slurm, PBS, Torque or Kubernetes, in a target's environment."""
    from accelenv.jobs import submit as submitting

    return submitting.submit(tail, submitting.settings_from(flags), dry_run=dry_run, wait=wait)
