"""Saying why a project can't be met: every line at fault, at once, with a way out."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from accelenv.base import secrets
from accelenv.knowledge.names import TENSORFLOWS, canonical_name
from accelenv.locking import search
from accelenv.locking.request import Refusal
from accelenv.locking.task import NoSolution, Plan, Task, Tools
from accelenv.model.requirement import Fault, Requirement

_MOST_CONFLICTS = 25
# What the solver is asked for on a line's behalf, and so names in its message.
_ASKED_FOR_AS = {**dict.fromkeys(TENSORFLOWS, "tensorflow"), "jax": "jaxlib"}


class Conflict(NamedTuple):
    entries: list[Requirement]
    names: list[str]
    reason: str
    is_about_python: bool

    def __str__(self) -> str:
        return "\n".join([*map(_line, self.entries), self.reason])


def _line(entry: Requirement) -> str:
    return f"{entry.place}: python{entry.text}" if entry.kind == "python" else f"{entry.place}: {entry.spec}"


def conflict_of(failure: NoSolution, entries: Sequence[Requirement], tools: Tools) -> Conflict:
    def name(entry: Requirement) -> str:
        fetched = tools.addressed.found.get(entry.text)
        return fetched.wheel.name if fetched else entry.package

    def is_among(entry: Requirement, names: set[str]) -> bool:
        own = name(entry)
        return bool({own, tools.wheel_names.get(own), _ASKED_FOR_AS.get(own)} & names)

    # Python is in nearly every message, and at fault only if nothing else is.
    blamed = [entry for entry in entries if is_among(entry, failure.names - {"python"})]
    blamed = blamed or [entry for entry in entries if is_among(entry, failure.names | failure.mentioned)]
    return Conflict(blamed, list(dict.fromkeys(map(name, blamed))), failure.reason, failure.is_about_python)


def find_all(task: Task, tools: Tools) -> list[Conflict]:
    """A solver stops at its first conflict. So take those lines away and go on, on the Python with the fewest."""
    settled = []
    if unlisted := search.unlisted(task, tools):
        names = list(dict.fromkeys(each.package for each in unlisted))
        settled.append(Conflict(unlisted, names, "  The index has no such release.", is_about_python=False))
    fewest: list[Conflict] | None = None
    for plan in search.plans(task, task.options.as_of, whole_set=False):
        found = _conflicts_on(_without(settled, task), plan._replace(may_build_binaries=True), tools, fewest)
        if fewest is None or _weight(found) < _weight(fewest):
            fewest = found
        if all(each.entries and not each.is_about_python for each in fewest):
            break
    return settled + ([conflict_of(search.no_python(task), task.entries, tools)] if fewest is None else fewest)


def _without(found: Sequence[Conflict], task: Task) -> Task:
    at_fault = {entry for conflict in found for entry in conflict.entries}
    return task._replace(entries=[entry for entry in task.entries if entry not in at_fault])


def _weight(found: list[Conflict]) -> int:
    """A failure that no line explains tells the user least. Next comes one that another Python might not have."""
    on_this_python_only = sum(each.is_about_python for each in found)
    return sum(len(each.entries) or _MOST_CONFLICTS for each in found) + _MOST_CONFLICTS // 2 * on_this_python_only


def _conflicts_on(task: Task, plan: Plan, tools: Tools, to_beat: list[Conflict] | None) -> list[Conflict]:
    found: list[Conflict] = []
    while len(found) < _MOST_CONFLICTS and (to_beat is None or _weight(found) < _weight(to_beat)):
        try:
            search.with_glibc_raised_if_needed(task, plan, tools)
            break
        except NoSolution as failure:
            found.append(conflict_of(failure, task.entries, tools))
        if not found[-1].entries:
            break
        task = _without(found, task)
    return found


def refusal(task: Task, faults: Sequence[Fault], found: Sequence[Conflict], command: str) -> Refusal:
    """`command` is the one that takes the flags of the way out."""
    parts = [f"{fault.place}: {secrets.shortened(fault.text, 200)} {fault.problem}." for fault in faults]
    parts += map(str, found)
    from_files = [
        name
        for conflict in found
        for name in conflict.names
        if any(entry.origin != "settings" for entry in conflict.entries)
    ]
    names = dict.fromkeys([*(fault.name or fault.text for fault in faults), *from_files])
    ways = ["Correct those lines" if faults or any(conflict.entries for conflict in found) else "Correct that"]
    if skippable := [name for name in names if name != "python"]:
        flags = shlex.join(word for name in skippable for word in ("--skip", name))
        ways.append(f"leave them out with `{command} {flags}`")
    if any("python" in conflict.names for conflict in found):
        ways.append("choose a Python with `--python 3.N`")
    if any("torch" in conflict.names for conflict in found):
        ways.append("choose another torch with `--torch VERSION`")
    if locks := {entry.place for conflict in found for entry in conflict.entries if entry.origin == "lock"}:
        ways.append(f"pass over {min(locks)} with `{command} --latest`")
    elif task.options.as_of:
        ways.append(f"go past the date {task.options.as_of} with `{command} --latest` or `--as-of DATE`")
    refused = Refusal(f"The project can't be locked for {task.base}.\n" + "\n\n".join(parts), ", or ".join(ways) + ".")
    blamed = [entry.package for conflict in found for entry in conflict.entries]
    refused.packages = {*blamed, *(canonical_name(fault.name) for fault in faults)}
    refused.has_conflict = bool(found)
    return refused
