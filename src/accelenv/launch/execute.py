"""Handing this process over to the user's command."""

from __future__ import annotations

import os
import signal
from typing import NoReturn

from accelenv.errors import CommandNotExecutable, CommandNotFound


def become(command: list[str], variables: dict[str, str]) -> NoReturn:
    """With no parent left in between, the status, signals and streams are the command's own."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except (FileNotFoundError, ValueError):
        hint = f"`python {command[0]}` runs a script." if command[0].endswith(".py") else "Check its spelling."
        raise CommandNotFound(f"There is no command {command[0]!r} in the environment or on PATH.", hint) from None
    except OSError as error:
        raise CommandNotExecutable(
            f"Can't run {command[0]!r}: {error.strerror}.", "Put its interpreter first, as in `python train.py`."
        ) from None
