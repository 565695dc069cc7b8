"""Records each device's peak for the report. It does so as the run goes, because a process may be killed."""

from __future__ import annotations

import atexit
import os
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook

from accelenv_guest.hooks import around
from accelenv_guest.simulator import faults, frames
from accelenv_guest.simulator.memory import roles, trace
from accelenv_guest.simulator.memory.ledger import ledgers

_GROWTH_WORTH_RECORDING = 1.01  # a program that leaks sets a new peak at every step
_examined: dict[int, Any] = {}  # for each device, the last peak whose roles are known
_recorded: dict[int, int] = {}


def record_peaks() -> None:
    roles.find_optimizer_state()
    trace.send()
    for index, ledger in list(ledgers.items()):
        peak = ledger.peak
        if peak.size:
            _recorded[index] = peak.size
            activations = peak.size - peak.rounding - sum(peak.by_role.values())
            faults.record(
                event="memory",
                device=str(ledger.place),
                bytes=peak.size,
                at=frames.describe(peak.site),
                parts={**peak.by_role, "activations": activations, "rounding": peak.rounding},
                most={role: max(most, peak.by_role[role]) for role, most in ledger.most_by_role.items()},
            )


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    trace.end_step(optimizer)
    is_first = not vars(optimizer).get("_simulated_step")
    changed = [
        (index, ledger.peak) for index, ledger in list(ledgers.items()) if ledger.peak is not _examined.get(index)
    ]
    if not (is_first or changed):
        return
    vars(optimizer)["_simulated_step"] = True
    _examined.update(changed)
    if is_first or any(peak.size > _recorded.get(index, 0) * _GROWTH_WORTH_RECORDING for index, peak in changed):
        record_peaks()
    else:
        roles.find_optimizer_state()


def install() -> None:
    atexit.register(record_peaks)
    register_optimizer_step_post_hook(_after_step)

    @around(os, "_exit")  # this is how multiprocessing ends a child
    def _(leave: Any, *args: Any, **kwargs: Any) -> None:
        try:
            record_peaks()
        finally:
            leave(*args, **kwargs)
