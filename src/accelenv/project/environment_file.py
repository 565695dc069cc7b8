"""A target's environment.yml, and the reported.toml beside it."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from rattler import MatchSpec

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import parse_yaml, read_package_list, read_toml, require_format
from accelenv.knowledge.names import canonical_name
from accelenv.knowledge.platforms import Platform
from accelenv.model import definition as checks
from accelenv.model.definition import BadEntry, Definition, Reported
from accelenv.model.packages import Wheel
from accelenv.model.targets import Target


def load(path: Path, target: Target, platform: Platform) -> Definition:
    document = parse_yaml(text := read_package_list(path), path)
    if not isinstance(document, dict) or not isinstance(document.get("dependencies"), list):
        raise BadInput(f"{path} has no `dependencies:` list.", "Write it as a conda environment file.")
    conda, pip = [], []
    try:
        for entry in document["dependencies"]:
            if isinstance(entry, dict) and list(entry) == ["pip"]:
                lines = _strings(entry, "pip")
                packages = [line for line in lines if not (target.vendor and line.startswith("--extra-index-url"))]
                pip += [str(checks.requirement(line)) for line in packages]
            else:
                conda.append(checks.match_spec(entry))
        channels = [checks.channel(name) for name in _strings(document, "channels") if name != "nodefaults"]
    except BadEntry as bad:
        numbered = enumerate(text.split("\n"), start=1)
        place = next((f", line {number}" for number, line in numbered if bad.entry in line.split("#")[0]), "")
        raise bad.at(f"{path}{place}") from None
    if not channels:
        raise BadInput(f"{path} names no channel.", "Add `channels: [conda-forge]`.")
    if not any(MatchSpec(text).name.normalized == "python" for text in conda):
        raise BadInput(f"{path} doesn't ask for Python.", "Add `python=3.12` to its dependencies.")
    reported = _reported(path.with_name("reported.toml"), target.vendor.name) if target.vendor else []
    return Definition(target, platform, channels, conda, pip, reported, str(path))


def digests(definition: Definition) -> tuple[str, str]:
    """Of its conda part and of its pip part. Order and spelling don't count."""
    platform, index = definition.platform, definition.target.vendor

    def digest(*parts: object) -> str:
        return hashlib.sha256(json.dumps([platform.name, platform.floor, *parts]).encode()).hexdigest()[:16]

    conda = sorted(str(MatchSpec(text)) for text in definition.conda)
    pip = sorted(
        (canonical_name(each.name), sorted(each.extras), each.url or str(each.specifier), str(each.marker or ""))
        for each in map(Requirement, definition.pip)
    )
    return digest(definition.channels, conda), digest(pip, index and [index.name, sorted(index.packages)])


def _strings(parent: dict[str, Any], key: str) -> list[str]:
    items = parent.get(key) or []
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items if item is not None):
        raise BadEntry(f"{key}:", "is not followed by a list of names", "Put each on a line `- name`.")
    return [" ".join(item.split()) for item in items if item is not None]


def _reported(path: Path, index: str) -> list[Reported]:
    if not path.exists():
        return []
    document = read_toml(path)
    require_format(document.get("format"), 1, path)
    reported = []
    try:
        for row in document["wheels"]:
            name, version, _, _ = parse_wheel_filename(row["file"])
            wheel = Wheel.of({"name": name, "version": str(version), "sha256": row["sha256"], "file": row["file"]})
            reported.append(Reported(wheel._replace(vendor=index, unverified=True), list(row["requires"])))
    except (KeyError, TypeError, ValueError):
        raise BadInput(f"{path} is malformed.", "Give each wheel a `file`, `sha256` and `requires`.") from None
    return reported
