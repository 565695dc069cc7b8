"""What a run under --shapes-only assumed, what it didn't check, and which of its writes were withheld."""

from __future__ import annotations

import os
from typing import Any

from accelenv.base import messages
from accelenv.simulation.findings import Event, Findings

_NOT_CHECKED = (
    "the values of large tensors and all that is computed from them, such as losses, metrics and generated text",
    "overflow, NaN and convergence",
    "indices, labels and branches that depend on those values",
)
_ASSUMED = {
    "shape": "An invented value decided a shape, and the largest was assumed where there is one",
    "branch": "An invented value decided a branch, and the other way was not checked",
    "number": "An invented number was read",
}
_MOST_LINES = 5


class WithoutValues:
    def __init__(self, found: Findings) -> None:
        assumed = ({key: each[key] for key in ("kind", "at", "inside")} for each in found.all("assumed"))
        self.assumed = list({str(each): each for each in assumed}.values())
        self.withheld = sorted({each["path"] for each in found.all("withheld")})
        self.ranks = max((each["ranks"] for each in found.all("alone")), default=1)
        self.not_checked = list(_NOT_CHECKED)
        if self.ranks > 1:
            self.not_checked.append(f"the other {self.ranks - 1} rank(s), which were taken to be like the first")

    @property
    def decisions(self) -> int:
        return sum(each["kind"] != "number" for each in self.assumed)

    def as_json(self) -> dict[str, Any]:
        return {
            "not_checked": self.not_checked,
            "assumed": self.assumed,
            "withheld_files": self.withheld,
            "ranks": self.ranks,
        }

    def summary(self) -> str:
        lines = ["Large tensors had no values, so what the program printed from them is invented. Not checked:"]
        lines += [f"  - {each}" for each in self.not_checked]
        for kind, heading in _ASSUMED.items():
            if places := [_place(each) for each in self.assumed if each["kind"] == kind and each["at"]]:
                lines += [f"  {heading}:", *places[:_MOST_LINES]]
                if more := len(places[_MOST_LINES:]):
                    lines.append(f"    and {more} more, which --report lists")
        if self.withheld:
            lines.append(f"  Not written or removed: {messages.some_of(map(_short, self.withheld))}.")
        return "\n".join(lines)


def _place(assumed: Event) -> str:
    at, inside = assumed["at"], assumed["inside"]
    text = f"    {_short(at['file'])}:{at['line']}"
    if inside:
        text += f", in {inside['file'].rpartition('-packages/')[2]}:{inside['line']}"
    return f"{text}  {(inside or at)['code']}".rstrip()


def _short(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)
