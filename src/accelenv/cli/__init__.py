"""The command line, which only parses and prints. Each command imports its work late, so that it starts quickly."""

from __future__ import annotations

import io

import click

from accelenv.base import secrets

# Importing a module adds its commands to the group.
from accelenv.cli import (  # noqa: F401
    benchmarking,
    completion,
    diagnosing,
    environments,
    fixing,
    images,
    jobs,
    locks,
    projects,
    running,
    simulating,
    testing,
)
from accelenv.cli.common import accelenv, add_shared_options
from accelenv.project.workspace import Workspace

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
