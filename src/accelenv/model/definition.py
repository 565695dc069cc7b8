"""environment.yml: what a target asks for."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from accelenv.base import secrets
from accelenv.base.errors import BadInput
from accelenv.base.limits import is_too_complex
from accelenv.base.textfiles import read_text, read_yaml
from accelenv.knowledge.names import canonical_name
from accelenv.model.variant import Variant
from accelenv.project import locks_folder

GIT_COMMIT = re.compile(r"git\+(?:https?|ssh|file)://\S+@([0-9a-f]{40})(?:#subdirectory=\S+)?")


@dataclass(frozen=True)
class Spec:
    variant: Variant
    channels: list[str]
    conda: list[str]
    pip: list[Requirement]
    default_vendor_address: str

    @property
    def conda_digest(self) -> str:
        return self._digest(self.channels, sorted(str(MatchSpec(text)) for text in self.conda))

    @property
    def pip_digest(self) -> str:
        index = self.variant.target.vendor
        requirements = sorted(
            (canonical_name(each.name), sorted(each.extras), each.url or str(each.specifier), str(each.marker or ""))
            for each in self.pip
        )
        return self._digest(requirements, index and [index.name, sorted(index.packages)])

    def _digest(self, *parts: object) -> str:
        platform = self.variant.platform
        return hashlib.sha256(json.dumps([platform.name, platform.floor, *parts]).encode()).hexdigest()[:16]


class BadEntry(Exception):
    def __init__(self, entry: object, problem: str, remedy: str) -> None:
        self.entry, self.problem, self.remedy = str(entry), problem, remedy


def load(variant: Variant) -> Spec:
    with locks_folder.reading(variant.spec_path):
        return _load(variant)


def _load(variant: Variant) -> Spec:
    path = variant.spec_path
    document = read_yaml(path)
    if not isinstance(document, dict) or not isinstance(document.get("dependencies"), list):
        raise BadInput(f"{path} has no `dependencies:` list.", "Write it as a conda environment file.")
    try:
        spec = _parse(variant, document)
    except BadEntry as bad:
        lines = enumerate(read_text(path).split("\n"), start=1)
        place = next((f", line {number}" for number, line in lines if bad.entry in line.split("#")[0]), "")
        raise BadInput(f"{path}{place}: {secrets.shortened(bad.entry)!r} {bad.problem}.", bad.remedy) from None
    if not spec.channels:
        raise BadInput(f"{path} names no channel.", "Add `channels: [conda-forge]`.")
    if not any(MatchSpec(text).name.normalized == "python" for text in spec.conda):
        raise BadInput(f"{path} doesn't ask for Python.", "Add `python=3.12` to its dependencies.")
    if variant.target.vendor and not spec.default_vendor_address:
        raise BadInput(
            f"{path} gives no address for the index {variant.target.vendor.name}.",
            "Add `--extra-index-url ADDRESS` to its pip list.",
        )
    return spec


def _parse(variant: Variant, document: dict[str, Any]) -> Spec:
    conda, pip, address = [], [], ""
    for entry in document["dependencies"]:
        if isinstance(entry, dict) and list(entry) == ["pip"]:
            for line in _strings(entry, "pip"):
                option = re.fullmatch(r"--extra-index-url[\s=]+(\S+)", line)
                if option and variant.target.vendor and not address:
                    address = option[1]
                else:
                    pip.append(requirement(line, any_address=variant.target.fitted))
        else:
            conda.append(match_spec(entry))
    channels = [channel(name) for name in _strings(document, "channels") if name != "nodefaults"]
    return Spec(variant, channels, conda, pip, address)


def _strings(parent: dict[str, Any], key: str) -> list[str]:
    items = parent.get(key) or []
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items if item is not None):
        raise BadEntry(f"{key}:", "is not followed by a list of names", "Put each on a line `- name`.")
    return [" ".join(item.split()) for item in items if item is not None]


def channel(name: str) -> str:
    if name == "defaults" or not re.fullmatch(r"\w[\w./-]*", name):
        raise BadEntry(
            name,
            "is not the name of one channel",
            "A lock holds no address. Name the channel here, and give its address in .condarc (`custom_channels`).",
        )
    return name


def match_spec(entry: object) -> str:
    remedy = "Write it as `name`, `name=1.2` or `name=1.2=build`, and list its channel under `channels:`."
    if not isinstance(entry, str):
        shown = next(iter(entry), entry) if isinstance(entry, dict) else type(entry).__name__
        raise BadEntry(shown, "is not a conda package", remedy)
    if is_too_complex(entry):
        raise BadEntry(entry, "is too long, or nested too deeply", remedy)
    try:
        if "://" in entry or "::" in entry or not MatchSpec(entry).name.normalized:
            raise BadEntry(entry, "is not a plain package name with a version", remedy)
    except InvalidMatchSpecError as error:
        raise BadEntry(entry, f"is not a conda requirement ({str(error).splitlines()[0]})", remedy) from None
    return entry.strip()


def requirement(line: str, any_address: bool = False) -> Requirement:
    remedy = "Write it as `name`, `name==1.2` or `name[extra]>=1.2`. Indexes belong in pip's or uv's settings."
    if is_too_complex(line):
        raise BadEntry(line, "is too long, or nested too deeply", remedy)
    try:
        parsed = Requirement(line)
    except InvalidRequirement:
        raise BadEntry(line, "is not a requirement that can be locked", remedy) from None
    if parsed.url and (not (any_address or GIT_COMMIT.fullmatch(parsed.url)) or has_password(parsed.url)):
        remedy = "The only address that can be locked is a git commit, `name @ git+ADDRESS@COMMIT`, without a login."
        raise BadEntry(line, "is an address, and a lock holds none", remedy)
    return parsed


def has_password(address: str) -> bool:
    return bool(re.match(r"(git\+)?https?://[^/]*@", address))
