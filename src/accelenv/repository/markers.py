"""Building PEP 508 markers. None is evaluated here."""

from __future__ import annotations

import re
from collections.abc import Iterable

from packaging.markers import InvalidMarker, Marker

from accelenv.base.limits import is_too_complex
from accelenv.model.requirement import Fault, Requirement
from accelenv.repository.contents import Item
from accelenv.repository.lines import TOO_COMPLEX

_HELD_IN_TEXT = ("pip", "constraint", "override")
_TOKEN = re.compile(r""""[^"]*"|'[^']*'|not\s+in\b|[<>=!~]+|[()]|[\w.]+""")
# De Morgan's laws. The added brackets keep the precedence of `and` over `or`.
_OPPOSITE = {
    "==": "!=",
    "!=": "==",
    "===": "!=",
    "~=": "<",
    "<": ">=",
    ">=": "<",
    ">": "<=",
    "<=": ">",
    "in": "not in",
    "not in": "in",
    "and": "or",
    "or": ") and (",
    "(": "((",
    ")": "))",
}
_SYSTEMS = {
    "linux": 'sys_platform == "linux"',
    "osx": 'sys_platform == "darwin"',
    "macos": 'sys_platform == "darwin"',
    "win": 'sys_platform == "win32"',
    "unix": 'sys_platform != "win32"',
}
_MACHINES = {"64": "x86_64", "x86": "x86_64", "x86_64": "x86_64", "32": "i686"}
_MACHINES |= {name: name for name in ("aarch64", "arm64", "ppc64le", "s390x", "armv7l", "riscv64")}


def all_of(markers: Iterable[str]) -> str:
    given = list(dict.fromkeys(filter(None, markers)))
    return " and ".join(f"({marker})" if len(given) > 1 and " or " in marker else marker for marker in given)


def negated(marker: str) -> str:
    tokens = (" ".join(token.split()) if token.startswith("not") else token for token in _TOKEN.findall(marker))
    text = " ".join(_OPPOSITE.get(token, token) for token in tokens)
    return f"({text})".replace("( ", "(").replace(" )", ")") if ")" in text else text


def only_where(item: Item, marker: str) -> Item:
    """The item, with the marker added to any that it has."""
    if not marker or not isinstance(item, Requirement):
        return item
    if is_too_complex(marker):
        return Fault(item.place, marker[:200], TOO_COMPLEX, item.name)
    try:
        marker = str(Marker(marker))
    except InvalidMarker:
        return Fault(item.place, marker, "is not a marker", item.name)
    if item.kind in _HELD_IN_TEXT:
        requirement, _, own = item.text.partition(";")
        return item._replace(text=f"{requirement.strip()}; {all_of([own.strip(), marker])}")
    return item._replace(marker=all_of([item.marker, marker]))


def of_platform(name: str) -> str | None:
    """The marker for one of conda's names, such as `unix`, `osx-arm64` or `linux64`."""
    if name in _MACHINES:
        return f'platform_machine == "{_MACHINES[name]}"'
    if name in _SYSTEMS:
        return _SYSTEMS[name]
    parts = re.fullmatch(r"(linux|osx|win)-?(\w+)", name)
    if not parts or parts[2] not in _MACHINES:
        return None
    if parts[1] == "win":
        return _SYSTEMS["win"]
    return f"{_SYSTEMS[parts[1]]} and {of_platform(parts[2])}"


def of_selector(selector: str) -> str | None:
    """The marker for `linux and not aarch64`. None if it isn't a selector, as in the comment `# [optional]`."""
    parts, negate = [], False
    for word in re.findall(r"[()]|[^\s()]+", selector):
        if word == "not":
            negate = not negate
        elif word in ("and", "or", "(", ")") and not negate:
            parts.append(word)
        elif marker := of_platform(word):
            marker = negated(marker) if negate else marker
            parts.append(f"({marker})" if " or " in marker else marker)
            negate = False
        else:
            return None
    return " ".join(parts) or None
