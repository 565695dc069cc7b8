"""The NVIDIA GPUs that one framework of a target can't use, from framework_gaps.toml."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from accelenv.knowledge.platforms import version_numbers
from accelenv.knowledge.tables import table


class Gap(NamedTuple):
    framework: str
    versions: Sequence[str]
    capabilities: Sequence[str]
    effect: str
    cause: str  # in the catalogue of causes
    problem: str
    remedy: str
    platform: str = "linux-64"

    @property
    def crashes(self) -> bool:
        return self.effect == "crash"

    def includes(self, capability: str) -> bool:
        return _is_in(capability, self.capabilities)


def for_versions(versions: Mapping[str, str], platform: str) -> list[Gap]:
    """The gaps of these frameworks' CUDA builds. Each one's `problem` then starts with the name and the version."""
    return [
        gap._replace(problem=f"{gap.framework} {versions[gap.framework]} {gap.problem}")
        for gap in _all()
        if gap.platform == platform and gap.framework in versions and _is_in(versions[gap.framework], gap.versions)
    ]


def is_in_any(capability: str) -> bool:
    return any(gap.includes(capability) for gap in _all())


def _is_in(version: str, bounds: Sequence[str]) -> bool:
    first, beyond = map(version_numbers, bounds)
    return first <= version_numbers(version.partition("+")[0]) < beyond


def _all() -> Iterator[Gap]:
    return (Gap(**row) for row in table("framework_gaps")["gaps"])
