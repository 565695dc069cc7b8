"""The part of an NVIDIA card's memory that torch's allocator can't have. None of it was measured by this project.

The figures come from torch's out-of-memory messages and from nvidia-smi, in the reports that docs/benchmarks.md lists.
"""

from __future__ import annotations

from accelenv.hardware.cards import Card

_SERVERS_WITH_GDDR = ("M60", "P4", "P40", "T4", "A10", "A10G", "A40", "L4", "L40", "L40S")
_SERVERS_WITH_HBM = ("P100", "V100", "A30", "A100", "H100", "H200", "B200")
_LEFT_BY_THE_DRIVER = 0.985
_LEFT_BY_ECC = 15 / 16  # GDDR keeps its checksums in the memory itself, and servers have them on
# The context grows with the threads that a card can hold, each of which gets a stack.
_CONTEXT_PER_THREAD = 2350
_THREADS_PER_MULTIPROCESSOR = {"7.5": 1024, "8.6": 1536, "8.9": 1536, "12.0": 1536}
_USUAL_CONTEXT = 500 << 20


def is_for_servers(card: Card) -> bool:
    return card.model in _SERVERS_WITH_GDDR + _SERVERS_WITH_HBM


def usable_bytes(card: Card) -> int:
    """What torch calls the total capacity."""
    return int(card.memory * _LEFT_BY_THE_DRIVER * (_LEFT_BY_ECC if card.model in _SERVERS_WITH_GDDR else 1))


def context_bytes(card: Card | None) -> int:
    """CUDA's context, with kernels loaded lazily, as they are since CUDA 11.7."""
    if card is None:
        return _USUAL_CONTEXT
    return card.multiprocessors * _THREADS_PER_MULTIPROCESSOR.get(card.capability, 2048) * _CONTEXT_PER_THREAD
