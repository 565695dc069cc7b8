"""Which release of an add-on was built for a release of torch."""

from __future__ import annotations

from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelenv.base.textfiles import read_toml
from accelenv.knowledge import packages as knowledge

_KNOWN_TORCH = SpecifierSet(">=1.8,<3")


def release_for(add_on: str, torch: Version) -> str | None:
    """A requirement, or None if no release is known to fit."""
    major, minor = torch.major, torch.minor
    if torch.base_version not in _KNOWN_TORCH:
        return None
    # These two rules are from the compatibility tables in torchvision's README and torchaudio's installation page.
    if add_on == "torchvision":
        return f"torchvision==0.{minor + 1 if major == 1 else minor + 15}.*"
    if add_on == "torchaudio" and (major, minor) < (2, 11):
        return f"torchaudio=={0 if major == 1 else 2}.{minor}.*"
    if add_on == "intel-extension-for-pytorch":
        return f"{add_on}=={major}.{minor}.*" if (1, 11) <= (major, minor) <= (2, 8) else None
    rows = read_toml(Path(__file__).with_suffix(".toml")).get(add_on, {})
    if release := rows.get(f"{major}.{minor}.{torch.micro}"):
        return f"{add_on}=={release}"
    ranges = knowledge.ADD_ONS.get(add_on, {})
    for first, following in zip(ranges, [*list(ranges)[1:], None], strict=False):
        if torch.base_version in SpecifierSet(ranges[first]):
            return f"{add_on}>={first}" + (f",<{following}" if following else "")
    return None
