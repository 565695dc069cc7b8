"""The command line. Commands import their work late, because `run` must start at once."""

from __future__ import annotations

import errno
import os
import sys

import click

from accelenv import __version__, messages
from accelenv.cli import environments, locks, running
from accelenv.errors import AccelenvError, MachineCannot, OutOfSpace

_INTERRUPTED, _BROKEN_PIPE = 130, 141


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


def main() -> None:
    try:
        status = accelenv.main(prog_name="accelenv", standalone_mode=False)
    except click.ClickException as usage:
        usage.show()
        status = usage.exit_code
    except (click.Abort, KeyboardInterrupt):
        status = _INTERRUPTED
    except BrokenPipeError:
        os._exit(_BROKEN_PIPE)
    except (AccelenvError, OSError) as caught:
        error = caught if isinstance(caught, AccelenvError) else _explained(caught)
        messages.error(str(error))
        status = error.exit_status
    sys.exit(status)


def _explained(error: OSError) -> AccelenvError:
    problem = f"Can't use {error.filename or 'a file'}: {error.strerror or error}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return OutOfSpace(problem)
    return MachineCannot(problem, "Check that path. ACCELENV_HOME sets where accelenv keeps its own files.")
