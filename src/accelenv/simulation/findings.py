"""What became of each fault and limit, worked out from the events of all the program's processes."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

Event = dict[str, Any]

# What an error can end. One that ends a child can go on to end the program, and the last that it ended is reported.
_ENDINGS = ("callback", "task", "thread", "process", "test", "program")
# Of those who can catch one, these don't mean that anything is wrong.
_HARMLESS_CATCHERS = ("library", "test")


class Findings:
    """Each fault and limit gets `ended`, which is None if it was caught or repaired, and `raised_in`."""

    def __init__(self, events: list[Event], program_status: int) -> None:
        self._by_kind: dict[str, list[Event]] = defaultdict(list)
        self._raised: list[Event] = []
        for event in events:
            self._by_kind[event["event"]].append(event)
            if event["event"] in ("fault", "limit"):
                self._raised.append({**event, "ended": None})
        self._by_number = {(each["pid"], each["number"]): each for each in self._raised}
        self._mark_catchers()
        self._mark_endings(program_status)
        merged = _distinct(sorted(self._raised, key=_gravity, reverse=True), order=self._raised)
        faults = [each for each in merged if each["event"] == "fault"]
        self.faults = [each for each in faults if not _was_caught(each)]
        self.caught_faults = [each for each in faults if _was_caught(each)]
        self.expected = [each for each in self.caught_faults if is_harmless(each)]
        self.swallowed = [each for each in self.caught_faults if not is_harmless(each)]
        self.limits = [each for each in merged if each["event"] == "limit"]
        self.warnings = _distinct(self.all("warning"), order=self.all("warning"))
        self.model_left_on_cpu = _model_left_on_cpu(events)
        self.warnings += filter(None, [self.model_left_on_cpu])
        self.notes = list(dict.fromkeys(each["message"] for each in self.all("note")))
        escapes = ({"reason": each["reason"], "at": each["at"]} for each in self.all("escaped"))
        self.escapes = list({json.dumps(each): each for each in escapes}.values())

    def all(self, kind: str) -> list[Event]:
        return self._by_kind[kind]

    def _mark_catchers(self) -> None:
        """Where an error was seen being dropped, that overrules what the source suggested."""
        # A repeated fault may have been dropped by both a library and the program, and then the program counts.
        for drop in sorted(self.all("dropped"), key=lambda each: each["caught_by"] == "program"):
            raised = self._by_number.get((drop["pid"], drop["number"]))
            if raised and raised["caught_by"] != "test":
                raised.update(caught_by=drop["caught_by"], caught_at=drop["caught_at"])

    def _mark_endings(self, program_status: int) -> None:
        collected = {_identity(cause) for each in self.all("collected") if (cause := self._cause_of(each))}
        failed_tests = {each["test"] for each in self.all("test-failed")}
        for error in (*self.all("stored"), *self.all("exited"), *self.all("uncaught")):
            cause = self._cause_of(error)
            is_exit = (error["event"], error["ended"]) == ("exited", "program")
            if (is_exit or error["ended"] == "test") and not program_status:
                continue  # something caught the program's exit, or ran the test again
            if error["ended"] == "process" and error["test"] and error["test"] not in failed_tests:
                continue  # the test that started the process passed, so it may have meant it to fail
            if cause is None:
                if error["limit"] and error["event"] != "stored":
                    self._raised.append(_slipped_through(error))
            elif error["event"] != "stored" or _identity(cause) not in collected:
                cause["ended"] = max(error["ended"], cause["ended"] or _ENDINGS[0], key=_ENDINGS.index)
                if not cause["at"] and error.get("at"):  # it was met by a command, such as nvidia-smi
                    cause.update(at=error["at"], explanation=error["explanation"])

    def _cause_of(self, error: Event) -> Event | None:
        """Find the fault or limit behind an error. Only its text survives being sent to another process."""
        if known := self._by_number.get((error["pid"], error["number"])):
            return known
        causes = [
            each
            for each in self._raised
            if not each.get("repaired") and each.get("raised", each["message"]) in error["text"]
        ]
        lines = set(error["lines"])
        causes = [each for each in causes if each["at"] and "{file}:{line}".format(**each["at"]) in lines] or causes
        return causes[-1] if causes else None


def _slipped_through(error: Event) -> Event:
    """Make a limit of an error from the real driver, which the simulator didn't raise itself."""
    unknown = dict.fromkeys(("at", "tensor", "caught_by", "caught_at")) | {"explanation": "", "where": ""}
    return {**unknown, **error, "event": "limit", "id": "cannot-simulate", "message": error["limit"]}


def _model_left_on_cpu(events: list[Event]) -> Event | None:
    """Warn if a model ran, and no weight or gradient was ever on the device.

    A model that isn't trained may be kept on the CPU on purpose, if the device goes on to compute after it.
    """
    did = {each["did"]: each for each in reversed(events) if each["event"] == "model"}
    held = (each["most"] for each in events if each["event"] == "memory")
    if "on-device" in did or any(most["parameters"] or most["gradients"] for most in held):
        return None
    first = did.get("ran-on-cpu") or did.get("trained-on-cpu")
    work = [position for position, each in enumerate(events) if each["event"] == "worked"]
    if not (first and work) or ("trained-on-cpu" not in did and work[-1] > events.index(first)):
        return None
    site = first["at"]
    fix = "Move the model with `.to(device)` before the optimizer is made, and each batch too."
    at = (
        f"  at:      {site['file'].removeprefix(os.getcwd() + os.sep)}:{site['line']}  {site['code']}\n" if site else ""
    )
    return {
        "id": "model-not-on-device",
        "message": "The model ran on the CPU: no parameter or optimizer step was ever on the device.",
        "at": site,
        "tensor": None,
        "fix": fix,
        "raised_in": [],
        "explanation": f"{at}  fix:     {fix}",
    }


def is_harmless(event: Event) -> bool:
    return event["caught_by"] in _HARMLESS_CATCHERS


def _was_caught(event: Event) -> bool:
    return not (event["ended"] or event.get("repaired"))


def _gravity(event: Event) -> tuple[int, bool, bool]:
    ending = _ENDINGS.index(event["ended"]) if event["ended"] else -1
    return ending, bool(event.get("repaired")), not is_harmless(event)


def _identity(event: Event) -> str:
    what = event["message"] if event["event"] == "limit" else event["id"]
    return json.dumps([what, event["at"], (event["tensor"] or {}).get("made_at")])


def _distinct(events: Iterable[Event], order: list[Event]) -> list[Event]:
    """Keep the first of each set of repeats. All ranks and workers report the same fault, often many times."""
    places: dict[str, dict[str, None]] = {_identity(each): {} for each in order}
    first: dict[str, Event] = {}
    for event in events:
        first.setdefault(_identity(event), event)
        if event["where"]:
            places[_identity(event)][event["where"]] = None
    return [{**first[identity], "raised_in": sorted(names)} for identity, names in places.items()]
