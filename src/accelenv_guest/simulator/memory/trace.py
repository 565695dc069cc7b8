"""The order in which a real GPU would allocate and free memory. The host replays it to make the estimate.

Unlike the ledger, which holds only what is certain, this is a best guess, and the program never sees it.
"""

from __future__ import annotations

import itertools
import os
import sys
import threading
from types import FrameType
from typing import Any

import torch

from accelenv_guest.simulator import frames, journal
from accelenv_guest.simulator.machine import KIND, SETTINGS, Place

WORKSPACES = "workspaces"
# Tracing is slow, so it pauses after this many steps or allocations in which the peak didn't grow.
_CALM_STEPS, _CALM_ALLOCATIONS = (50, 400_000) if SETTINGS.shapes_only else (3, 50_000)
_GROWTH = 1.01
_NEVER_THE_SITE = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep,
    os.path.join(os.path.dirname(os.__file__), "contextlib.py"),
)
_numbers = itertools.count(1)
_sending = threading.Lock()
torch.UntypedStorage._allocation = None


class _Trace:
    def __init__(self) -> None:
        self.is_on = KIND == "cuda"
        self.entries: list[tuple[Any, ...]] = []  # those that the host doesn't have yet
        self.sites: dict[frames.Site | None, int] = {}
        self.sites_sent = 0
        self.held_back: dict[int, list[Any]] = {}  # what was allocated during a pause, and is still alive
        self.highest: dict[Place, int] = {}
        self.optimizers: set[int] = set()  # those that have stepped since the last step ended
        self.calm_steps = self.calm_allocations = 0


state = _Trace()


class Allocation:
    """One block of device memory, which is freed when this object is.

    With `sources` it is deferred: it is a value inside a fused kernel, and takes no memory until something else reads
    it. Till then it keeps alive the allocations from which it can be computed.
    """

    __slots__ = ("nbytes", "number", "place", "role", "size", "sources", "trace")

    def __init__(self, place: Place, nbytes: int, size: int | None = None, sources: list[Allocation] | None = None):
        self.place, self.nbytes, self.sources = place, nbytes, sources
        self.size = nbytes if size is None else size  # the GPU's tensor can be smaller than the CPU's
        self.number, self.trace = 0, state
        self.role: str | None = None
        if sources is None:
            self.make_real()

    def make_real(self) -> None:
        if self.size and KIND == "cuda":
            self.number = number = next(_numbers)
            if state.is_on:
                state.entries.append(("allocate", number, self.size, self.place.index, _site_number()))
                state.calm_allocations += 1
                state.is_on = state.calm_allocations < _CALM_ALLOCATIONS
            else:
                state.held_back[number] = [self.size, self.place, None]
        self.sources = None

    def assign(self, role: str) -> None:
        if self.sources is not None:
            self.make_real()
        if self.role is None and self.number:
            self.role = role
            if held := state.held_back.get(self.number):
                held[2] = role
            else:
                state.entries.append(("role", self.number, role))

    def __del__(self) -> None:
        if self.number and not self.trace.held_back.pop(self.number, None):
            self.trace.entries.append(("free", self.number))


def workspace(place: Place, size: int) -> Allocation:
    allocation = Allocation(place, size)
    allocation.assign(WORKSPACES)
    return allocation


def notice(storage: Any, place: Place) -> None:
    """Say that a storage really is on the device, at its present size."""
    old = storage._allocation
    if old is None:
        storage._allocation = Allocation(place, storage.nbytes())
    elif old.nbytes != storage.nbytes() or old.place is not place:
        storage._allocation = new = Allocation(place, storage.nbytes())
        if old.role:
            new.assign(old.role)
    elif old.sources is not None:
        old.make_real()


def _site_number() -> int:
    """Number the nearest line outside torch. In a library's model, that says more than the user's `model(x)`."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_filename.startswith(_NEVER_THE_SITE):
        frame = frame.f_back
    return state.sites.setdefault((frame.f_code, frame.f_lasti) if frame else None, len(state.sites))


def note(*entry: Any) -> None:
    if state.is_on:
        state.entries.append(entry)


def end_step(optimizer: Any) -> None:
    """Where several optimizers take turns, a step is one round of them all."""
    if state.optimizers and id(optimizer) not in state.optimizers:
        state.optimizers.add(id(optimizer))
        return
    state.optimizers = {id(optimizer)}
    if state.is_on:
        note("step")
        state.calm_steps += 1
        state.is_on = state.calm_steps < _CALM_STEPS


def note_peak(place: Place, size: int) -> None:
    """The ledger has a new peak, so the program is doing something new."""
    if KIND != "cuda" or size <= state.highest.get(place, 0) * _GROWTH:
        return
    state.highest[place], state.is_on = size, True
    state.calm_steps = state.calm_allocations = 0
    for number in list(state.held_back):
        if held := state.held_back.pop(number, None):
            size, where, role = held
            state.entries.append(
                ("allocate", number, size, where.index, state.sites.setdefault(None, len(state.sites)))
            )
            if role:
                state.entries.append(("role", number, role))


def send() -> None:
    if not (state.entries and _sending.acquire(blocking=False)):  # a signal's handler can interrupt this
        return
    try:
        entries, state.entries = state.entries, []
        sites = list(state.sites)[state.sites_sent :]
        state.sites_sent += len(sites)
        settings = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", "")
        journal.record(event="trace", entries=entries, sites=list(map(frames.describe, sites)), settings=settings)
    finally:
        _sending.release()


os.register_at_fork(after_in_child=state.__init__)  # type: ignore[misc]
