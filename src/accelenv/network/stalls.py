"""What counts as a stalled download, and how often one is tried."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from accelenv.base import messages
from accelenv.base.errors import BadInput, SourceUnavailable

VARIABLE = "ACCELENV_STALL_SECONDS"
TRIES = 3
DEFAULT_SECONDS = 20
REMEDY = (
    "Check the connection, the mirror and the proxy. Then run the command again: finished downloads are kept. "
    f"If the server is only slow to answer, raise {VARIABLE}."
)

_LONGEST_SECONDS = 86_400

Result = TypeVar("Result")


class Interrupted(Exception):
    """A download failed in a way that may not happen again. The text says how, and completes "Can't download X: "."""


class Stalled(Interrupted):
    """Of those ways, the one that takes long to find out."""


def limit(environ: Mapping[str, str], tool_timeout: str = "") -> float:
    """In seconds. Someone who gave pip or uv a time-out knows their mirror, so that replaces the default."""
    if text := environ.get(VARIABLE):
        if seconds := _seconds(text):
            return seconds
        raise BadInput(
            f"{VARIABLE} is {text!r}.", f"Set it to a number of seconds from 1 to {_LONGEST_SECONDS}, or unset it."
        )
    return _seconds(tool_timeout) or DEFAULT_SECONDS


def _seconds(text: str) -> float | None:
    try:
        seconds = float(text)
    except ValueError:
        return None
    return seconds if 1 <= seconds <= _LONGEST_SECONDS else None


def stalled(seconds: float) -> Stalled:
    return Stalled(f"it stalled, and timed out after {seconds:g} s")


def as_whole_seconds(seconds: float) -> str:
    return str(math.ceil(seconds))


def with_retries(what: Callable[[], str], attempt: Callable[[], Result]) -> Result:
    """`what` names the file or the server. It is asked after a failure, when more may be known."""
    number = 1
    while True:
        try:
            return attempt()
        except Interrupted as cause:
            if number >= TRIES:
                raise SourceUnavailable(f"Can't download {what()} in {TRIES} tries: {cause}.", REMEDY) from cause
            messages.say(f"trying again to download {what()}: {cause}")
        time.sleep(number / 2)
        number += 1
