"""Handing this process over to the user's command."""

from __future__ import annotations

import os
import signal
from typing import NoReturn

from accelenv.base import verbose
from accelenv.base.errors import AccelenvError, CommandNotExecutable, CommandNotFound


def become(command: list[str], variables: dict[str, str]) -> NoReturn:
    """Replace this process with the command, so that its exit status, signals and streams need no forwarding."""
    verbose.starting(command)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
        signal.signal(number, signal.SIG_DFL)  # noqa: TID251 - not a handler
    try:
        os.execvpe(command[0], command, variables)
    except (OSError, ValueError) as error:
        raise explained(command[0], error) from None


def explained(program: str, error: OSError | ValueError) -> AccelenvError:
    if isinstance(error, (FileNotFoundError, ValueError)):
        hint = "If it is a script, check its path." if program.endswith(".py") else "Check its spelling."
        return CommandNotFound(f"There is no command {program!r} in the environment or on PATH.", hint)
    remedy = "Put its interpreter first, as in `python train.py`."
    return CommandNotExecutable(f"Can't run {program!r}: {error.strerror}.", remedy)
