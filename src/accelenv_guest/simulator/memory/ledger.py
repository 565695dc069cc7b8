"""The accounts of each device's memory, and the tag that books one storage in them for as long as it lives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from accelenv_guest.simulator import frames
from accelenv_guest.simulator.machine import KIND, SETTINGS, Place, device, thread
from accelenv_guest.simulator.memory import trace

# Storage that has none of these roles is reported as activations.
ROLES = PARAMETERS, GRADIENTS, OPTIMIZER_STATE = "parameters", "gradients", "optimizer_state"
# The caching allocators of CUDA and XPU hand out multiples of 512 bytes (kMinBlockSize).
BLOCK = 1 if KIND == "mps" else 512


class Peak:
    """The most that a device ever held."""

    def __init__(self, ledger: Ledger, site: frames.Site | None) -> None:
        self.size, self.rounding, self.site = ledger.live, ledger.rounding, site
        self.by_role = dict(ledger.by_role)
        self.moment = ledger.ever_allocated


class Ledger:
    # Called with the ledger and a size that doesn't fit. If it returns, the allocation is made all the same.
    when_full: Callable[[Ledger, int], None]

    def __init__(self, place: Place) -> None:
        self.place, self.capacity = place, SETTINGS.memory
        self.live = 0
        self.rounding = 0  # the part of `live` that only fills up blocks
        self.ever_allocated = 0  # it only grows, so it also tells which of two things came first
        self.by_role = dict.fromkeys(ROLES, 0)
        self.most_by_role = dict.fromkeys(ROLES, 0)
        self.most_since_reset = 0  # the peak that the program sees
        self.most_since_emptied = 0  # what the allocator's cache would still hold
        self.watermark = 0  # up to here, an allocation sets no record and needs no check
        self.peak = Peak(self, None)

    def note_records(self) -> None:
        self.most_since_reset = max(self.most_since_reset, self.live)
        self.most_since_emptied = max(self.most_since_emptied, self.live)
        if self.live > self.peak.size:
            self.peak = Peak(self, frames.nearest_site())
            trace.note_peak(self.place, self.live)
        self.watermark = min(self.most_since_reset, self.most_since_emptied, self.capacity or self.peak.size)

    def most_added_by(self, action: Callable[[], Any]) -> int:
        """Run `action`, and return how far it raised the memory in use."""
        before, record = self.live, self.most_since_reset
        self.most_since_reset = 0
        self.note_records()
        try:
            action()
            return self.most_since_reset - before
        finally:
            self.most_since_reset = max(self.most_since_reset, record)

    def require_room(self, size: int) -> None:
        if size and self.capacity is not None and self.live + size > self.capacity:
            Ledger.when_full(self, size)


class _Ledgers(dict[int, Ledger]):
    def __missing__(self, index: int) -> Ledger:
        return self.setdefault(index, Ledger(device(index)))


ledgers = _Ledgers()


class DeviceTag:
    """Says that a storage is on a device. While `is_provisional`, a real GPU may not hold it, so it isn't counted."""

    # The defaults also serve a tag whose storage didn't fit.
    made_at, pinned, is_provisional = None, False, False
    role: str | None = None
    nbytes = size = moment = 0

    def __init__(self, place: Place, nbytes: int, is_certain: bool = False) -> None:
        self.place = place
        self.ledger = ledger = ledgers[place.index]
        if thread.uncounted and not is_certain:
            self.is_provisional = True
            return
        size = nbytes + -nbytes % BLOCK
        may_be_a_record = ledger.live + size > ledger.watermark
        if may_be_a_record:
            ledger.require_room(size)
        ledger.live += size
        ledger.rounding += size - nbytes
        ledger.ever_allocated += size
        self.nbytes, self.size, self.moment = nbytes, size, ledger.ever_allocated
        if may_be_a_record:
            ledger.note_records()

    def _release(self) -> None:
        ledger = self.ledger
        ledger.live -= self.size
        ledger.rounding -= self.size - self.nbytes
        if self.role:
            ledger.by_role[self.role] -= self.nbytes

    __del__ = _release

    def count(self, nbytes: int) -> None:
        """Book the storage at this size, after it was resized or has turned out to be real."""
        role = self.role
        self._release()
        self.nbytes, self.size, self.role = 0, 0, None
        DeviceTag.__init__(self, self.place, nbytes, is_certain=True)
        self.is_provisional = False
        if role:
            self.assign(role)

    def assign(self, role: str) -> None:
        """Give the storage a role. That is often learned late, so the peak is corrected if the storage was in it."""
        ledger = self.ledger
        self.role = role
        ledger.by_role[role] += self.nbytes
        if self.moment <= ledger.peak.moment:
            ledger.peak.by_role[role] += self.nbytes
        if ledger.by_role[role] > ledger.most_by_role[role]:
            ledger.most_by_role[role] = ledger.by_role[role]


class Uncounted:
    """In this block, new device tensors are provisional. They count once a call outside of it returns them."""

    def __enter__(self) -> None:
        thread.uncounted += 1

    def __exit__(self, *error: Any) -> None:
        thread.uncounted -= 1


UNCOUNTED = Uncounted()
