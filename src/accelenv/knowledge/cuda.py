"""What a build for NVIDIA's GPUs needs, and which GPUs it serves."""

from __future__ import annotations

from typing import NamedTuple


class Cuda(NamedTuple):
    major: int
    oldest_driver: str
    architectures: list[str]  # compute capabilities, such as "8.6"
