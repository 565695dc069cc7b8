"""The command line. Commands import their work late, so that each pays only for its own."""

from __future__ import annotations

import click

from accelenv import __version__
from accelenv.cli import environments, locks, running


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="accelenv")
def accelenv() -> None:
    """Locked, tested environments for torch, TensorFlow, JAX and Keras.

    Where TARGET is optional it defaults to `auto`, the best target for this machine.
    """


for command in (
    locks.targets,
    locks.lock,
    locks.export,
    environments.install,
    environments.envs,
    running.run,
    running.test,
):
    accelenv.add_command(command)


def dispatch(arguments: list[str]) -> int:
    try:
        return int(accelenv.main(arguments, prog_name="accelenv", standalone_mode=False) or 0)
    except click.ClickException as usage:
        usage.show()
        return usage.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
