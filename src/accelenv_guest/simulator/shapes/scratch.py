"""The folder that all the run's processes share, and that the host removes afterwards. This imports no torch."""

from __future__ import annotations

import functools
import os
import posix
from collections.abc import Callable

from accelenv_guest.simulator import journal

FOLDER = os.path.realpath(os.path.dirname(journal.FILE or os.devnull))
_SIGN = os.path.join(FOLDER, "invented")

at_first_invention: list[Callable[[], None]] = []


@functools.cache
def note_invention() -> None:
    journal.record(event="invented")
    os.makedirs(_SIGN, exist_ok=True)
    for action in at_first_invention:
        action()


def has_invented() -> bool:
    """Whether any process of the run has invented a value yet."""
    return posix.access(_SIGN, os.F_OK)  # os.access goes through the overlay, which asks this
