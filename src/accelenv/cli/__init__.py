"""The command line, which only parses and prints. Each command imports its work late, so that it starts quickly."""

from __future__ import annotations

import io

import click

from accelenv import __version__
from accelenv.base import secrets
from accelenv.cli import (
    benchmarking,
    completion,
    diagnosing,
    environments,
    following,
    graph,
    images,
    jobs,
    locks,
    packing,
    projects,
    running,
    shells,
    simulating,
    site,
    testing,
)
from accelenv.cli.common import add_shared_options
from accelenv.commands import starting
from accelenv.project.workspace import Workspace


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="accelenv")
@click.pass_context
def accelenv(context: click.Context) -> None:
    """Locked, tested environments for torch, TensorFlow, JAX and Keras.

    Where TARGET is optional it defaults to `auto`, the best target for this machine.
    """
    starting.require_possible_here(str(context.invoked_subcommand), context.obj)


for command in (
    locks.targets,
    locks.list_packages,
    graph.tree,
    graph.why,
    graph.outdated,
    locks.lock,
    locks.export,
    environments.install,
    environments.envs,
    packing.pack,
    site.site,
    projects.init,
    projects.add,
    projects.remove,
    projects.kernel,
    running.run,
    shells.shell,
    shells.activate,
    shells.deactivate,
    testing.test,
    simulating.simulate,
    diagnosing.doctor,
    diagnosing.explain,
    images.build,
    images.push,
    images.pull,
    jobs.submit,
    jobs.rerun,
    following.jobs,
    following.logs,
    following.cancel,
    benchmarking.bench,
    completion.completion,
):
    accelenv.add_command(command)
add_shared_options(accelenv)
completion.add_names(accelenv)


def dispatch(arguments: list[str], workspace: Workspace) -> int:
    try:
        return int(accelenv.main(arguments, prog_name="accelenv", standalone_mode=False, obj=workspace) or 0)
    except click.ClickException as usage:
        usage.show(shown := io.StringIO())
        click.echo(secrets.hidden(shown.getvalue()), err=True, nl=False)
        return usage.exit_code
    except click.Abort as abort:  # click's word for an interruption
        raise abort.__cause__ if isinstance(abort.__cause__, KeyboardInterrupt) else KeyboardInterrupt from None
