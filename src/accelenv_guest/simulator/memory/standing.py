"""Keeps each device's peak and present use in a file, so that they are known however the process ends.

A signal handler wouldn't do: it waits for the running operator, programs replace it, and SIGKILL has none.
"""

from __future__ import annotations

import functools
from typing import Any

from accelenv_guest.hooks import around
from accelenv_guest.simulator import frames, journal
from accelenv_guest.simulator.driver import gpus
from accelenv_guest.simulator.memory.ledger import DeviceTag, Ledger

_SEGMENT = 2 << 20  # the caching allocator asks the driver for multiples of this
_describe = functools.lru_cache(maxsize=1024)(frames.describe)
_written: dict[Ledger, tuple[int, int]] = {}


def _write(ledger: Ledger) -> None:
    peak, index = ledger.peak, ledger.place.index
    _written[ledger] = peak.size, ledger.most_since_emptied
    activations = peak.size - peak.rounding - sum(peak.by_role.values())
    journal.restate(
        f"memory-{index}",
        event="memory",
        device=str(ledger.place),
        bytes=peak.size,
        at=_describe(peak.site),
        parts={**peak.by_role, "activations": activations, "rounding": peak.rounding},
        most={role: max(most, peak.by_role[role]) for role, most in ledger.most_by_role.items()},
        gpu=gpus.number_of(index),
        held=ledger.most_since_emptied + -ledger.most_since_emptied % _SEGMENT,
    )


def install() -> None:
    @around(Ledger, "note_records")
    def _(note: Any, ledger: Ledger) -> None:
        note(ledger)
        if _written.get(ledger, (0, 0)) != (ledger.peak.size, ledger.most_since_emptied):
            _write(ledger)

    @around(DeviceTag, "assign")
    def _(assign: Any, tag: DeviceTag, role: str) -> None:
        assign(tag, role)
        if tag.moment <= tag.ledger.peak.moment:
            _write(tag.ledger)
