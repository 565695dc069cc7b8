"""Saying why a project can't be met: every line at fault, at once, with a way out."""

from __future__ import annotations

import datetime
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from accelenv.base import secrets
from accelenv.base.errors import Unsolvable
from accelenv.locking import requirements as wishes
from accelenv.locking import search
from accelenv.locking.request import FitTask, NoFit, Plan, Solvers
from accelenv.model.requirement import Entry, Fault

_MOST_CONFLICTS = 25
_WRONG_PYTHON = re.compile(r"matching Python \w+ tag|does not satisfy Python|wheels only for \w+ Pythons")
# What the solver is asked for on a line's behalf, and so names in its message.
_ASKED_FOR_AS = {"tensorflow-cpu": "tensorflow", "tensorflow-gpu": "tensorflow", "jax": "jaxlib"}


class Conflict(NamedTuple):
    entries: list[Entry]
    names: list[str]
    reason: str

    def __str__(self) -> str:
        return "\n".join([*map(_line, self.entries), self.reason])


def _line(entry: Entry) -> str:
    return f"{entry.place}: python{entry.text}" if entry.kind == "python" else f"{entry.place}: {entry.text}"


def conflict_of(failure: NoFit, entries: Sequence[Entry], solvers: Solvers) -> Conflict:
    def name(entry: Entry) -> str:
        fetched = solvers.addressed.found.get(entry.text)
        return fetched.wheel.name if fetched else wishes.name_of(entry)

    def is_among(entry: Entry, names: set[str]) -> bool:
        own = name(entry)
        return bool({own, solvers.wheel_names.get(own), _ASKED_FOR_AS.get(own)} & names)

    # Python is in nearly every message, and at fault only if nothing else is.
    blamed = [entry for entry in entries if is_among(entry, failure.names - {"python"})]
    blamed = blamed or [entry for entry in entries if is_among(entry, failure.names | failure.mentioned)]
    return Conflict(blamed, list(dict.fromkeys(map(name, blamed))), failure.reason)


def conflicts(task: FitTask, solvers: Solvers, date: datetime.date | None) -> list[Conflict]:
    """A solver stops at its first conflict. So take those lines away and go on, on the Python with the fewest."""
    fewest: list[Conflict] | None = None
    for plan in search.plans(task, date, whole_set=False):
        found = _conflicts_on(task, plan._replace(may_build_binaries=True), solvers, fewest)
        if fewest is None or _weight(found) < _weight(fewest):
            fewest = found
    return [conflict_of(search.no_python(task), task.entries, solvers)] if fewest is None else fewest


def _weight(found: list[Conflict]) -> int:
    """A failure that no line explains tells the user least. Next comes one that another Python might not have."""
    on_this_python_only = sum(bool(_WRONG_PYTHON.search(each.reason)) for each in found)
    return sum(len(each.entries) or _MOST_CONFLICTS for each in found) + _MOST_CONFLICTS // 2 * on_this_python_only


def _conflicts_on(task: FitTask, plan: Plan, solvers: Solvers, to_beat: list[Conflict] | None) -> list[Conflict]:
    found: list[Conflict] = []
    while len(found) < _MOST_CONFLICTS and (to_beat is None or _weight(found) < _weight(to_beat)):
        try:
            search.with_glibc_raised_if_needed(task, plan, solvers)
            break
        except NoFit as failure:
            found.append(conflict_of(failure, task.entries, solvers))
        if not found[-1].entries:
            break
        task = task._replace(entries=[entry for entry in task.entries if entry not in found[-1].entries])
    return found


def refusal(where: str, faults: Sequence[Fault], found: Sequence[Conflict], task: FitTask, command: str) -> Unsolvable:
    """`command` is the one that takes the flags of the way out."""
    parts = [f"{fault.place}: {secrets.shortened(fault.text, 200)} {fault.problem}." for fault in faults] + [
        *map(str, found)
    ]
    from_files = [
        name
        for conflict in found
        for name in conflict.names
        if any(wishes.SETTINGS not in entry.place for entry in conflict.entries)
    ]
    names = dict.fromkeys([*(fault.name or fault.text for fault in faults), *from_files])
    ways = ["Correct those lines"]
    if skippable := [name for name in names if name != "python"]:
        flags = shlex.join(word for name in skippable for word in ("--skip", name))
        ways.append(f"leave them out with `{command} {flags}`")
    if any("python" in conflict.names for conflict in found):
        ways.append("choose a Python with `--python 3.N`")
    if any("torch" in conflict.names for conflict in found):
        ways.append("choose another torch with `--torch VERSION`")
    if task.steering.as_of:
        ways.append(f"allow releases after {task.steering.as_of} with `accelenv lock --as-of DATE` or `--latest`")
    return Unsolvable(f"The project can't be locked for {where}.\n" + "\n\n".join(parts), ", or ".join(ways) + ".")
