"""Leaves the simulator's own frames out of the tracebacks that are printed. A real device would show none.

Python's development mode keeps them, for finding a bug in the simulator.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import Any

from accelenv_guest.hooks import around
from accelenv_guest.simulator import frames


def _is_shown(path: str) -> bool:
    return bool(sys.flags.dev_mode) or not frames.is_ours(path)


def _without_ours(step: TracebackType | None) -> TracebackType | None:
    kept = []
    while step:
        if _is_shown(step.tb_frame.f_code.co_filename):
            kept.append(step)
        step = step.tb_next
    for each in reversed(kept):
        step = TracebackType(step, each.tb_frame, each.tb_lasti, each.tb_lineno or 0)
    return step


@contextlib.contextmanager
def hidden(errors: Iterable[BaseException]) -> Iterator[None]:
    """Only for a block, because our frames tell which fault an error is."""
    whole = [(error, error.__traceback__) for error in errors]
    for error, traceback in whole:
        error.__traceback__ = _without_ours(traceback)
    try:
        yield
    finally:
        for error, traceback in whole:
            error.__traceback__ = traceback


def hide_in_module(traceback: Any) -> None:
    """Python's `traceback` module prints for logging, multiprocessing and a DataLoader's workers."""

    # Its lower functions stay as they are, because pytest expects an answer from them for each frame.
    @around(traceback.TracebackException, "__init__")
    def _(start: Any, described: Any, *args: Any, **kwargs: Any) -> None:
        start(described, *args, **kwargs)
        described.stack[:] = [each for each in described.stack if _is_shown(each.filename)]
