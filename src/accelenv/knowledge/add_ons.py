"""Which release of an add-on goes with which torch, from add_ons.toml."""

from __future__ import annotations

from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelenv.knowledge.tables import table

_TABLE = table("add_ons")
_RELEASES: dict[str, dict[str, Any]] = _TABLE["releases"]
_KNOWN_TORCH = SpecifierSet(">=1.8,<3")

RELEASED_WITH_TORCH: list[str] = _TABLE["released_with_torch"]
PREBUILT = [*_RELEASES, "vllm"]  # vllm brings its own torch, so it has no row
COMPILED_ON_INSTALL: dict[str, str] = _TABLE["compiled_on_install"]
WITH_KERNELS: list[str] = _TABLE["with_kernels"]
UNDECLARED: dict[str, dict[str, str]] = {
    name: rows["undeclared"] for name, rows in _RELEASES.items() if "undeclared" in rows
}


def release_for(add_on: str, torch: Version) -> str | None:
    """A requirement, or None if no release is known to fit."""
    if torch.base_version not in _KNOWN_TORCH:
        return None
    rows = _RELEASES.get(add_on, {})
    for row in rows.get("in_step", ()):
        if torch.base_version in SpecifierSet(row["torch"]):
            return f"{add_on}=={row['major']}.{torch.minor + row['ahead']}.*"
    if release := rows.get("exact", {}).get(f"{torch.major}.{torch.minor}.{torch.micro}"):
        return f"{add_on}=={release}"
    ranges = UNDECLARED.get(add_on, {})
    for first, following in zip(ranges, [*list(ranges)[1:], None], strict=False):
        if torch.base_version in SpecifierSet(ranges[first]):
            return f"{add_on}>={first}" + (f",<{following}" if following else "")
    return None


def torch_for(add_on: str, major: int, minor: int) -> str | None:
    """The torch, as "2.1", that a release was built for, if the add-on is numbered in step with torch."""
    for row in _RELEASES[add_on].get("in_step", ()):
        if row["major"] == major and minor >= row["ahead"] and not row.get("advice_only"):
            releases = (f"{each}.{minor - row['ahead']}" for each in (1, 2))
            if torch := next(iter(SpecifierSet(row["torch"]).filter(releases)), None):
                return torch
    return None
