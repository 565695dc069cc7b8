"""Ends a simulated program at --max-steps."""

from __future__ import annotations

import itertools

from accelenv_guest import steps
from accelenv_guest.simulator import faults
from accelenv_guest.simulator.machine import SETTINGS

_steps = itertools.count(1)


def _count_step() -> None:
    if (step := next(_steps)) >= (SETTINGS.max_steps or 0):
        faults.record(event="stopped", steps=step)
        raise SystemExit(0)


def install() -> None:
    if SETTINGS.max_steps:
        steps.after_torch_steps(_count_step)
