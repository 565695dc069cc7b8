"""Which measurement comes next, so that whatever the budget allows is worth having."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from accelenv_guest.worker import ProbeFailed, ProbeTimedOut

Row = dict[str, Any]
# Given a side, a model, a batch size, the seconds to spend and the seconds after which to give up.
Measure = Callable[[str, str, int, float, float], Row]

_SECONDS_OF_A_POINT = 0.25


def sweep(
    sides: Sequence[str],
    models: Sequence[str],
    batches: Sequence[int],
    measure: Measure,
    *,
    deadline: float,
    timeout: float,
    clock: Callable[[], float],
) -> Iterator[Row]:
    """Small batches first, for every model and side. A series ends where it fails, or where its time would run out."""
    latest: dict[tuple[str, str], Row | None] = {(model, side): None for model in models for side in sides}
    for batch in batches:
        for (model, side), before in list(latest.items()):
            row: Row = {"model": model, "side": side, "batch": batch}
            left = deadline - clock()
            # At worst a step's time grows with its batch, and it is taken three times.
            expected = 3 * before["step"] * batch / before["batch"] if before else 0
            if expected + 2 * _SECONDS_OF_A_POINT > left / min(len(latest), 3):
                row["ended"] = "out of time"
            else:
                try:
                    row |= measure(side, model, batch, _SECONDS_OF_A_POINT, min(timeout + expected, left))
                except ProbeTimedOut:
                    row["ended"] = "timed out" if timeout + expected < left else "out of time"
                except ProbeFailed as failure:
                    row["ended"] = _ending(str(failure))
            if "ended" in row:
                del latest[model, side]
            else:
                latest[model, side] = row
            yield row


def _ending(failure: str) -> str:
    words = failure.partition("\n")[0].partition(" ")[2]
    # Linux ends a process that fills its memory with SIGKILL.
    signs = ("out of memory", "outofmemory", "allocate memory", "resource_exhausted", "sigkill")
    return "out of memory" if any(each in words.lower() for each in signs) else f"failed: it {words[:200]}"
