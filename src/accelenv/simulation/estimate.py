"""What nvidia-smi would show: the guest's trace of allocations, replayed through the allocator, and CUDA's context."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from accelenv.hardware import cards, overheads
from accelenv.simulation.allocator import Allocator, Block
from accelenv.simulation.findings import Event
from accelenv.simulation.session import Simulation

FITS, TIGHT, DOES_NOT_FIT = "fits", "tight", "doesn't fit"
ROLES = ("parameters", "gradients", "optimizer_state", "activations", "workspaces")
# As shares of the estimate. docs/benchmarks.md has the measurements behind them.
_ERROR, _ERROR_OF_COMPILED_CODE = 0.10, 0.15
_SMALLEST_DEVICE = 1 << 30  # a smaller --memory is no card's, so it limits only the tensors
_MOST_LINES = 5


class Allocation(NamedTuple):
    size: int
    role: str
    site: Event | None


class Trace:
    """What one process did with the memory of one device."""

    def __init__(self, index: int, events: list[Event]) -> None:
        self.device, self.settings = f"cuda:{index}", events[-1]["settings"]
        self.allocations: dict[int, Allocation] = {}
        self.changes: list[int] = []  # an allocation's number, its negative where it is freed, and 0 for `empty_cache`
        self.step_ends: list[int] = []
        sites = [site for event in events for site in event["sites"]]
        for kind, *details in (entry for event in events for entry in event["entries"]):
            if kind == "allocate" and details[2] == index:
                self.allocations[details[0]] = Allocation(details[1], "activations", sites[details[3]])
                self.changes.append(details[0])
            elif kind == "free" and details[0] in self.allocations:
                self.changes.append(-details[0])
            elif kind == "role" and details[0] in self.allocations:
                self.allocations[details[0]] = self.allocations[details[0]]._replace(role=details[1])
            elif kind == "empty_cache":
                self.changes.append(0)
            elif kind == "step":
                self.step_ends.append(len(self.changes))
            elif kind == "settings":
                self.settings = f"{details[0]},{self.settings}"

    def replay(self, limit: float) -> Iterator[Allocator]:
        """Yield the allocator after each change."""
        allocator = Allocator(limit, self.settings)
        blocks: dict[int, Block] = {}
        for number in self.changes:
            if number > 0:
                blocks[number] = allocator.allocate(self.allocations[number].size)
            elif number < 0:
                allocator.free(blocks.pop(-number))
            else:
                allocator.empty_cache()
            yield allocator

    def by_role(self) -> Iterator[dict[str, int]]:
        """Yield the bytes of each role after each change."""
        held = dict.fromkeys(ROLES, 0)
        for number in self.changes:
            if number:
                size, role, _ = self.allocations[abs(number)]
                held[role] += size if number > 0 else -size
            yield held

    @functools.cached_property
    def peak(self) -> tuple[int, int]:
        """The most bytes that were asked for at once, and the change that reached them."""
        size, earliest = max((sum(held.values()), -moment) for moment, held in enumerate(self.by_role()))
        return size, -earliest

    def alive_at_peak(self) -> list[Allocation]:
        until = self.changes[: self.peak[1] + 1]
        freed = {-number for number in until if number < 0}
        return [self.allocations[number] for number in until if number > 0 and number not in freed]


class Estimate:
    """The estimate for the fullest device."""

    def __init__(self, trace: Trace, simulation: Simulation, is_compiled: bool, ran_out: bool, failed: bool) -> None:
        self.trace, self.ran_out = trace, ran_out
        self.is_partial = ran_out or failed  # the trace may end before the real peak
        self.is_of_one_step = len(trace.step_ends) == 1
        self.error = _ERROR_OF_COMPILED_CODE if is_compiled else _ERROR
        self._peaks: dict[float, tuple[int, int]] = {}
        self.card = _card_of(simulation)
        self.context = overheads.context_bytes(self.card)
        self.capacity = simulation.memory
        if self.card and simulation.memory == self.card.memory:
            self.capacity = overheads.usable_bytes(self.card)
        self.limits_only_tensors = self.capacity is not None and self.capacity < _SMALLEST_DEVICE
        self.room = math.inf if self.capacity is None or self.limits_only_tensors else self.capacity - self.context
        self.allocated, self.reserved = self._peaks_within(self.room)
        self.bytes = self.reserved + self.context
        self.verdict = self._verdict()

    def _peaks_within(self, limit: float) -> tuple[int, int]:
        """The peaks of allocated and of reserved memory."""
        if limit != math.inf and self._peaks_within(math.inf)[1] <= limit:
            limit = math.inf
        if limit not in self._peaks:
            allocated = reserved = 0
            for allocator in self.trace.replay(limit):
                allocated, reserved = max(allocated, allocator.allocated), max(reserved, allocator.reserved)
            self._peaks[limit] = allocated, reserved
        return self._peaks[limit]

    def _fits_in(self, capacity: float, context: int) -> bool:
        room = capacity - context
        return self.trace.peak[0] <= room and self._peaks_within(room)[1] <= room

    @functools.cached_property
    def tensors(self) -> int:
        """The most that tensors take at once, without the libraries' workspaces."""
        return max(sum(held.values()) - held["workspaces"] for held in self.trace.by_role())

    def _verdict(self) -> str | None:
        if self.capacity is None:
            return None
        if self.ran_out:
            return DOES_NOT_FIT
        if self.limits_only_tensors:
            fits = [self.tensors * margin <= self.capacity for margin in (1, 1 + self.error)]
        else:
            fits = [self._fits_in(self.capacity / margin, self.context) for margin in (1, 1 + self.error)]
        if not fits[0]:
            return DOES_NOT_FIT
        return None if self.is_partial else FITS if fits[1] else TIGHT

    @functools.cached_property
    def smallest_cards(self) -> list[str]:
        """The smallest desktop card and the smallest server card with room to spare, as --gpu takes them."""
        if self.is_partial:
            return []
        # An older card lacks kernels, and would use memory differently.
        oldest = min(8.0, float(self.card.capability)) if self.card else 8.0
        known = [each for each in cards.all_cards() if float(each.capability) >= oldest and not _is_for_laptops(each)]
        known.sort(key=lambda card: (card.gibibytes, card != self.card))
        found: dict[bool, str] = {}
        for card in known:
            is_server = overheads.is_for_servers(card)
            capacity = overheads.usable_bytes(card) / (1 + self.error)
            if is_server not in found and self._fits_in(capacity, overheads.context_bytes(card)):
                found[is_server] = f"{card.model} {card.gibibytes}GB"
        return list(found.values())

    @functools.cached_property
    def parts(self) -> dict[str, int]:
        """What is held when the tensors take most. They add up to `bytes`."""
        held = dict.fromkeys(ROLES, 0)
        for allocation in self.trace.alive_at_peak():
            held[allocation.role] += allocation.size
        return held | {"cache": self.reserved - sum(held.values()), "context": self.context}

    @functools.cached_property
    def lines(self) -> list[Event]:
        """The lines whose tensors take most at the peak."""
        sizes: Counter[tuple[Any, ...]] = Counter()
        for size, role, site in self.trace.alive_at_peak():
            if site and role != "workspaces":
                sizes[site["file"], site["line"], site["code"], role] += size
        keys = "file", "line", "code"
        return [
            {"at": dict(zip(keys, site, strict=True)), "role": role, "bytes": size}
            for (*site, role), size in sizes.most_common(_MOST_LINES)
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "device": self.trace.device,
            "bytes": self.bytes,
            "error": self.error,
            "verdict": self.verdict,
            "capacity_bytes": self.capacity,
            "allocated_bytes": self.allocated,
            "reserved_bytes": self.reserved,
            "is_partial": self.is_partial,
            "smallest_cards": self.smallest_cards,
            "parts": self.parts,
            "lines": self.lines,
        }


def _is_for_laptops(card: cards.Card) -> bool:
    return "Laptop" in card.name or card.model.startswith("MX")


def _card_of(simulation: Simulation) -> cards.Card | None:
    facts = simulation.card or {}
    wanted = facts.get("name"), facts.get("memory")
    return next((card for card in cards.all_cards() if (card.name, card.memory) == wanted), None) if facts else None


def estimate(simulation: Simulation, events: Sequence[Event], *, ran_out: bool, failed: bool) -> Estimate | None:
    """None if there is no trace of a CUDA device, as when the program was killed before its first step ended."""
    by_process: dict[int, list[Event]] = {}
    for event in events:
        if event["event"] == "trace":
            by_process.setdefault(event["pid"], []).append(event)
    traces = [
        Trace(index, own)
        for own in by_process.values()
        for index in sorted({entry[3] for event in own for entry in event["entries"] if entry[0] == "allocate"})
    ]
    if not traces:
        return None
    is_compiled = any(event["event"] == "compiled" for event in events)
    return Estimate(max(traces, key=lambda trace: trace.peak[0]), simulation, is_compiled, ran_out, failed)
