"""torch's memory statistics, answered from the tensors that are alive."""

from __future__ import annotations

from typing import Any

import torch

from accelenv_guest.hooks import replace, returning
from accelenv_guest.simulator import machine, places
from accelenv_guest.simulator.machine import KIND, SETTINGS, TOTAL_MEMORY, process
from accelenv_guest.simulator.memory import trace
from accelenv_guest.simulator.memory.ledger import Ledger, ledgers

_SEGMENT = 2 << 20  # the caching allocator asks the driver for multiples of this
_most_reserved_before_emptying: dict[Ledger, int] = {}
_fractions: dict[Ledger, float] = {}


def _ledger(device: Any = None) -> Ledger:
    return ledgers[places.index_of(device)]


def _allocated(device: Any = None) -> int:
    return _ledger(device).live if process.initialised else 0


def _most_allocated(device: Any = None) -> int:
    return _ledger(device).most_since_reset if process.initialised else 0


def _reserved(device: Any = None) -> int:
    size = _ledger(device).most_since_emptied if process.initialised else 0
    return size if KIND == "mps" else size + -size % _SEGMENT


def _most_reserved(device: Any = None) -> int:
    if not process.initialised:
        return 0
    return max(_reserved(device), _most_reserved_before_emptying.get(_ledger(device), 0))


def _reset_peaks(device: Any = None) -> None:
    ledger = _ledger(device)
    _most_reserved_before_emptying.pop(ledger, None)
    ledger.most_since_reset = 0
    ledger.note_records()


def _empty_cache() -> None:
    trace.note("empty_cache")
    for index, ledger in list(ledgers.items()):
        _most_reserved_before_emptying[ledger] = _most_reserved(index)
        ledger.most_since_emptied = 0
        ledger.note_records()


def _set_fraction(fraction: float, device: Any = None) -> None:
    ledger = _ledger(device)
    _fractions[ledger] = fraction
    if SETTINGS.memory and fraction:  # on mps, 0 lifts the limit
        ledger.capacity = int(SETTINGS.memory * fraction)
        ledger.note_records()


def _nested_statistics(device: Any = None) -> dict[str, Any]:
    if not process.initialised:
        return {}

    def pools(current: int, peak: int, ever: int) -> dict[str, Any]:
        used = {"current": current, "peak": peak, "allocated": ever, "freed": ever - current}
        return {"all": used, "large_pool": used, "small_pool": dict.fromkeys(used, 0)}

    ledger = _ledger(device)
    in_use = pools(ledger.live, ledger.most_since_reset, ledger.ever_allocated)
    counts = ("allocation", "segment", "active", "inactive_split", "inactive_split_bytes")
    return {
        **dict.fromkeys(("allocated_bytes", "active_bytes"), in_use),
        "requested_bytes": pools(ledger.live - ledger.rounding, ledger.most_since_reset, ledger.ever_allocated),
        "reserved_bytes": pools(_reserved(device), _most_reserved(device), _most_reserved(device)),
        **{name: pools(0, 0, 0) for name in counts},
        **{name: pools(0, 0, 0)["all"] for name in ("oversize_allocations", "oversize_segments")},
        **dict.fromkeys(("num_alloc_retries", "num_ooms", "max_split_size"), 0),
    }


def _flat(statistics: dict[str, Any], prefix: str = "") -> dict[str, int]:
    flat: dict[str, int] = {}
    for name, value in sorted(statistics.items()):
        flat |= _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def _free_and_total(device: Any = None) -> tuple[int, int]:
    places.initialise()
    return max(0, TOTAL_MEMORY - _reserved(device)), TOTAL_MEMORY


def install() -> None:
    owners = [getattr(torch, KIND), machine.ACCELERATOR_MODULE]
    owners += [getattr(owner, "memory", None) for owner in owners]
    idle = "ipc_collect reset_accumulated_memory_stats _record_memory_history _dump_snapshot"
    replace(
        *owners,
        **dict.fromkeys(("memory_allocated", "current_allocated_memory"), _allocated),
        **dict.fromkeys(
            ("memory_reserved", "memory_cached", "driver_allocated_memory", "device_memory_used"), _reserved
        ),
        **dict.fromkeys(("max_memory_reserved", "max_memory_cached"), _most_reserved),
        **dict.fromkeys(
            ("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached"), _reset_peaks
        ),
        **dict.fromkeys(idle.split(), returning(None)),
        max_memory_allocated=_most_allocated,
        empty_cache=_empty_cache,
        _set_allocator_settings=lambda settings: trace.state.entries.append(("settings", settings)),
        memory_stats_as_nested_dict=_nested_statistics,
        memory_stats=lambda device=None: _flat(_nested_statistics(device)),
        memory_snapshot=lambda *pool: [],
        mem_get_info=_free_and_total,
        get_memory_info=_free_and_total,
        recommended_max_memory=returning(TOTAL_MEMORY),
        set_per_process_memory_fraction=_set_fraction,
        get_per_process_memory_fraction=lambda device=None: _fractions.get(_ledger(device), 1.0),
        get_allocator_backend=returning("native"),
    )
