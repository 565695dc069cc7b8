"""What a target asks for on one platform: the contents of its environment.yml."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from accelenv.base import secrets
from accelenv.base.errors import BadInput
from accelenv.base.limits import is_too_complex
from accelenv.knowledge.platforms import Platform
from accelenv.model.packages import GIT_COMMIT, Wheel
from accelenv.model.targets import Target


class Reported(NamedTuple):
    """A vendor's wheel as others have reported it, for when its index can't be reached."""

    wheel: Wheel
    requires: list[str]


class Definition(NamedTuple):
    target: Target
    platform: Platform
    channels: list[str]
    conda: list[str]
    pip: list[str]
    reported: Sequence[Reported] = ()
    place: str = ""  # where to edit it, for messages

    def __str__(self) -> str:
        return f"{self.target.name} ({self.platform.name})"

    def asks_the_same_as(self, other: Definition) -> bool:
        return (self.channels, self.conda, self.pip) == (other.channels, other.conda, other.pip)


class BadEntry(BadInput):
    """One line of a list of packages or channels can't be used. Whoever read the list from a file adds the place."""

    def __init__(self, entry: object, problem: str, remedy: str) -> None:
        super().__init__(f"{secrets.shortened(str(entry))!r} {problem}.", remedy)
        self.entry = str(entry)

    def at(self, place: str) -> BadInput:
        return BadInput(f"{place}: {self.problem}", self.remedy)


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
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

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


def apt_package(name: str) -> str:
    # Debian's rule for names, except that apt takes a final hyphen as an order to remove the package.
    if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", name):
        remedy = "Give one package's name in lower case, such as libgl1, with no version or option."
        raise BadEntry(name, "is not the name of an apt package", remedy)
    return name
