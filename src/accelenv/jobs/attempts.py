"""What a job noted about itself in its folder, which outlasts the scheduler's memory.

scripts/jobs/attempt.sh.j2 and the scripts' traps write `attempts/NAME.txt`, and each node `attempts/NAME@NODE.json`.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_json, read_text
from accelenv.jobs.records import Outline, Record
from accelenv.jobs.states import Attempt, State, number_of
from accelenv.jobs.step import node_report

FORMAT = 1
_SECONDS_BEFORE_THE_SCRIPT = 60  # a prologue counts towards the time limit


def read(record: Record, outline: Outline) -> tuple[list[Attempt], list[Path]]:
    """Return the attempts, the oldest first, and the files that couldn't be read."""
    folder = record.folder / "attempts"
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return _from_status_files(record), []
    nodes: dict[str, list[dict[str, Any]]] = defaultdict(list)
    ids, found, unreadable = {number_of(each): each for each in record.ids()}, [], []
    for name in (each for each in names if each.endswith(".json")):
        if report := _node(folder / name):
            nodes[name.partition("@")[0]].append(report)
        else:
            unreadable.append(folder / name)
    for name in (each for each in names if each.endswith(".txt")):
        notes = _notes(folder / name)
        if notes.get("format") != str(FORMAT) or _number(notes, "started") is None:
            unreadable.append(folder / name)
        elif job_id := ids.get(notes.get("id", "")):  # otherwise somebody submitted the script again by hand
            found.append(_attempt(job_id, notes, nodes[name.removesuffix(".txt")], outline))
    order = {job_id: place for place, job_id in enumerate(ids.values())}
    return sorted(found, key=lambda each: (order[each.id], each.started)), unreadable


def _notes(path: Path) -> dict[str, str]:
    try:
        whole_lines = read_text(path).rpartition("\n")[0]  # a full disk could have cut `status=10` short
    except BadInput:
        return {}
    return dict(re.findall(r"(\w+)=(\S*)", whole_lines))


def _node(path: Path) -> dict[str, Any] | None:
    try:
        report = read_json(path)
    except BadInput:
        return None
    return report if isinstance(report, dict) and report.pop("format", None) == node_report.FORMAT else None


def _number(notes: Mapping[str, Any], key: str) -> int | None:
    text = str(notes.get(key))
    return int(text) if re.fullmatch(r"[0-9]{1,11}", text) else None


def _attempt(job_id: str, notes: Mapping[str, str], nodes: Sequence[Mapping[str, Any]], outline: Outline) -> Attempt:
    started, ended, status = (_number(notes, key) for key in ("started", "ended", "status"))
    told = min(filter(None, (_number(each, "terminated") for each in (notes, *nodes))), default=None)
    attempt = Attempt(
        job_id, _number(notes, "index"), started, ended or told, None, status, nodes or [{"host": notes.get("host")}]
    )
    if notes.get("again"):
        return replace(attempt, state="paused", queued_again=True)
    # Slurm also signals the other nodes of a job that has failed by itself, so its own word comes first.
    if notes["JobState"] != "RUNNING" if "JobState" in notes else told:
        state, reason = _why_stopped(notes, (told or ended or 0) - (started or 0), outline.seconds)
        return replace(attempt, state=state, reason=reason)
    if ended is None or status is None:
        return replace(attempt, ended=None)
    if "paused" in notes or not status:
        return replace(attempt, state="paused" if "paused" in notes else "completed")
    # srun gives the highest status, which is often that of a node that was stopped because another had failed.
    by_themselves = (_number(each, "status") for each in nodes if "terminated" not in each)
    return replace(attempt, state="failed", status=max(filter(None, by_themselves), default=status))


def _why_stopped(notes: Mapping[str, str], seconds: int, limit: int | None) -> tuple[State, str]:
    if "JobState" in notes:
        return "timed out" if notes.get("Reason") == "TimeLimit" else "cancelled", ""
    if limit is None:
        return "cancelled", "or stopped at a limit of the queue"
    return "timed out" if seconds >= limit - min(_SECONDS_BEFORE_THE_SCRIPT, limit / 10) else "cancelled", ""


def _from_status_files(record: Record) -> list[Attempt]:
    """The PBS scripts of the first release left only each task's latest status."""
    found, ids = [], record.ids()
    for path in sorted(record.folder.glob("status*")) if ids else ():
        with contextlib.suppress(OSError, ValueError):
            status, index = int(path.read_text()), path.name.partition("-")[2]
            states: dict[int, State] = {0: "completed", 75: "paused", 143: "cancelled"}
            ended = int(path.stat().st_mtime)
            attempt = Attempt(ids[0], int(index) if index else None, None, ended, states.get(status, "failed"), status)
            found.append(replace(attempt, queued_again=status == 75))  # for all that it says
    return found
