"""The command line. Commands import their work late, so that each pays only for its own."""

from __future__ import annotations

import click

from accelenv import __version__, resources
from accelenv.cli import benchmarking, diagnosing, environments, images, jobs, locks, projects, running, simulating
from accelenv.errors import MachineCannot

_COMMANDS_OF_AN_IMAGE = {"run", "test", "targets", "simulate", "doctor", "explain", "bench"}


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
    projects.init,
    projects.add,
    projects.remove,
    projects.kernel,
    running.run,
    running.test,
    simulating.simulate,
    diagnosing.doctor,
    diagnosing.explain,
    images.build,
    images.push,
    images.pull,
    jobs.submit,
    benchmarking.bench,
):
    accelenv.add_command(command)


def dispatch(arguments: list[str]) -> int:
    if resources.IMAGE_TARGET and arguments and arguments[0] in set(accelenv.commands) - _COMMANDS_OF_AN_IMAGE:
        raise MachineCannot(
            f"`{arguments[0]}` doesn't work inside an image.", "Run it outside, and build the image again."
        )
    try:
        return int(accelenv.main(arguments, prog_name="accelenv", standalone_mode=False) or 0)
    except click.ClickException as usage:
        usage.show()
        return usage.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
