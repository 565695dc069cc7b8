"""The outcome of a simulated run: its verdict, its exit status, its JSON and the words in which it is told."""

from __future__ import annotations

import json
import os
import textwrap
from typing import Any, NamedTuple

from accelenv.base import messages, secrets
from accelenv.base.errors import CheckFailed, MachineCannot
from accelenv.simulation import estimate_words
from accelenv.simulation.estimate import DOES_NOT_FIT, TIGHT, estimate
from accelenv.simulation.estimate_words import binary_size
from accelenv.simulation.findings import Event, Findings, is_harmless
from accelenv.simulation.session import Simulation
from accelenv.simulation.without_values import WithoutValues

FORMAT = 1
_WARNING_KEYS = ("id", "message", "at", "tensor", "fix", "raised_in")
_FAULT_KEYS = ("id", "error", "message", "repaired", "at", "tensor", "fix", "raised_in")
_CATCHER_KEYS = ("caught_by", "caught_at")
_MOST_HARMLESS = 5  # a test suite can expect hundreds of errors
_KILLED = 137  # by SIGKILL
_ENDED = {
    "callback": "an exit handler or finalizer",
    "task": "a task whose error the program never collected",
    "thread": "a thread",
    "process": "a child process",
    "test": "a test",
}
_CATCHERS = {
    "program": "the program",
    "framework": "a library around the program's code",
    "library": "a library that was only probing",
    "test": "a test that expects an error",
}
_NOT_A_FAULT = "This is a limit of the simulator, not a fault of the program."
_PARTS = {
    "parameters": "parameters",
    "gradients": "gradients",
    "optimizer_state": "optimizer state",
    "activations": "activations and all else",
    "rounding": "the allocator's rounding",
}


class Answer(NamedTuple):
    """What --largest found."""

    largest: int | None
    text: str
    runs: list[dict[str, Any]]


class Report:
    answer: Answer | None = None

    def __init__(self, simulation: Simulation, torch: str, program_status: int, events: list[Event]) -> None:
        self.simulation, self.torch, self.program_status = simulation, torch, program_status
        self.found = found = Findings(events, program_status)
        self.limit = next((each["message"] for each in found.limits if each["ended"]), None)
        self.steps = next((each["steps"] for each in found.all("stopped")), None)
        self.memory = MemoryUse(events, simulation.memory)
        self.estimate = estimate(simulation, events, ran_out=self.memory.ran_out, failed=bool(program_status))
        # A program that has met the limit and recovered chooses its own size, so its trace says nothing against it.
        self.does_not_fit = bool(self.estimate and self.estimate.verdict == DOES_NOT_FIT and not self.memory.ran_out)
        self.without_values = WithoutValues(found) if simulation.shapes_only else None
        self.used_device = bool(found.all("fault") or found.all("initialised"))
        self.worked = bool(found.all("worked"))
        self.card: str | None = simulation.card["name"] if simulation.card else None

    @property
    def status(self) -> int:
        found, strict = self.found, self.simulation.strict
        if self.limit:
            return MachineCannot.exit_status
        if any(each["repaired"] for each in found.faults):
            return CheckFailed.exit_status
        if self.program_status:
            return self.program_status
        if found.faults or self.does_not_fit or (strict and found.swallowed):
            return CheckFailed.exit_status
        if self.answer and self.answer.largest is None:
            return CheckFailed.exit_status
        return MachineCannot.exit_status if strict and not all(map(is_harmless, found.limits)) else 0

    @property
    def verdict(self) -> str:
        """The first of these that applies. docs/reference/formats.md says what each means."""
        found = self.found
        applies = {
            "faults": found.faults,
            "cannot-simulate": self.limit,
            "program-failed": self.program_status,
            "does-not-fit": self.does_not_fit,
            "caught-faults": found.swallowed,
            "nothing-checked": not self.worked,
            "partly-checked": found.limits or found.escapes or found.model_left_on_cpu,
            "shapes-only": self.without_values,
            "expected-faults": found.caught_faults,
        }
        return next((name for name, reason in applies.items() if reason), "clean")

    def as_json(self) -> str:
        found = self.found
        limits = [each | dict.fromkeys(_CATCHER_KEYS) if each["ended"] else each for each in found.limits]
        document = {
            "format": FORMAT,
            "evidence": "simulated",
            "device": self.simulation.device,
            "card": self.card,
            "torch": self.torch,
            "strict": self.simulation.strict,
            "status": self.status,
            "program_status": self.program_status,
            "verdict": self.verdict,
            "summary": self._last_line(),
            "used_device": self.used_device,
            "worked": self.worked,
            "faults": _only(found.faults, *_FAULT_KEYS, "ended"),
            "caught_faults": _only(found.caught_faults, *_FAULT_KEYS, *_CATCHER_KEYS),
            "warnings": _only(found.warnings, *_WARNING_KEYS),
            "limits": _only(limits, "message", "at", "raised_in", "ended", *_CATCHER_KEYS),
            "escaped": found.escapes,
            "notes": found.notes,
            "cannot_simulate": self.limit,
            "shapes_only": self.without_values and self.without_values.as_json(),
            "stopped_after_steps": self.steps,
            **({"largest": self.answer.largest, "runs": self.answer.runs} if self.answer else {}),
            **self.memory.as_json(),
            "estimate": self.estimate and self.estimate.as_json(),
        }
        return json.dumps(secrets.hidden_in(document), indent=2) + "\n"

    def tell(self) -> None:
        if self.without_values:
            messages.report(self.without_values.summary())
        self._list_findings()
        if self.steps:
            messages.report(f"stopped after {self.steps} optimizer step(s), as --max-steps asked")
        if memory := self.memory.summary():
            messages.report(memory)
        if self.estimate:
            messages.report(estimate_words.summary(self.estimate))
        exit_status_hides_it = self.verdict in ("caught-faults", "partly-checked", "nothing-checked")
        (messages.warn if exit_status_hides_it else messages.report)(self._last_line())
        if self.answer:
            messages.report(self.answer.text)

    def _list_findings(self) -> None:
        """List what was found, the gravest last, where it is seen first."""
        found, simulation = self.found, self.simulation
        for fault in found.expected[:_MOST_HARMLESS]:
            messages.report(f"{_CATCHERS[fault['caught_by']]} caught {fault['id']}{_at(fault)}")
        if more := len(found.expected[_MOST_HARMLESS:]):
            messages.report(f"libraries and tests caught {more} more, which --report lists")
        for note in found.notes:
            messages.report(note)
        for warning in found.warnings:
            messages.warn(_explained(warning["message"], warning))
        for escape in found.escapes:
            messages.warn(
                f"A Python that was started{_at(escape)} ran without the simulator, because {escape['reason']}. "
                "To have it checked, pass on all of os.environ, only add to PYTHONPATH, and leave out -I, -E and -S."
            )
        for limit in found.limits:
            if not limit["ended"]:
                messages.warn(_explained(f"Can't simulate {limit['message']}, so that part was not checked.", limit))
        for fault in found.swallowed:
            messages.warn(_explained(f"caught fault: {fault['error']}: {fault['message']}", fault))
        for number, fault in enumerate(found.faults, 1):
            if simulation.keep_going or len(found.faults) > 1 or fault["ended"] != "program":
                heading = f"fault {number} of {len(found.faults)}: {fault['error']}: {fault['message']}"
            else:  # Python has just printed the error
                heading = f"a real {simulation.device} device would refuse this too, by torch's rules"
            messages.report(_explained(heading, fault))
        for limit in found.limits:
            if limit["ended"]:
                advice = "Switch that part off for the simulation, or try it on a real device."
                heading = f"Can't simulate {limit['message']}."
                messages.error(f"{_explained(heading, limit)}\n{_NOT_A_FAULT} {advice}")

    def _last_line(self) -> str:
        """Only the verdict `clean` may say "no fault"."""
        verdict, found, device = self.verdict, self.found, self.card or self.simulation.device
        simulated, strict = f"the simulated {device}", self.simulation.strict
        counts = {
            "caught fault(s)": 0 if verdict == "caught-faults" else len(found.swallowed),
            "fault(s) that a library or a test expected": len(found.expected),
            "limit(s) of the simulator": 0 if verdict == "cannot-simulate" else len(found.limits),
            "Python(s) that ran without the simulator": len(found.escapes),
            "decision(s) by invented values": self.without_values.decisions if self.without_values else 0,
            "warning(s)": len(found.warnings),
        }
        listed = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
        if verdict == "faults":
            text = f"{_counted(found.faults, 'fault(s)', simulated)}."
            if not self.program_status and any(each["ended"] for each in found.faults):
                text += " The program exited with 0, although part of it had failed."
        elif verdict == "cannot-simulate":
            limit = next(each for each in found.limits if each["ended"])
            text = f"not fully checked: {simulated} met a limit{_at(limit)}."
        elif verdict == "program-failed":
            text = f"the program ended with status {self.program_status}, so what it didn't reach was not checked."
            if self.program_status == _KILLED and not self.without_values:
                text += " If this machine ran out of memory, use --shapes-only."
        elif verdict == "does-not-fit":
            text = f"by the estimate, the program doesn't fit on {simulated}."
        elif verdict == "caught-faults":
            advice = "--strict counts that as a failure." if strict else "Add --strict to fail on those."
            text = f"{_counted(found.swallowed, 'caught fault(s)', simulated)}. {advice}"
        elif verdict == "partly-checked":
            text = f"Only part of the program was checked on {simulated}."
        elif verdict == "nothing-checked":
            if found.all("initialised"):
                text = f"The program set up {device} but computed nothing on it, so nothing was checked."
            else:
                text = f"The program never used {device} through torch, so nothing was checked."
        elif verdict == "shapes-only":
            text = f"shapes, dtypes, devices and memory were checked on {simulated}. Values were not."
        elif verdict == "expected-faults":
            text = f"the program ran to its end on {simulated}."
        else:
            text = f"no fault on {simulated}."
        if self.estimate and self.estimate.verdict == TIGHT:
            text += " Memory is tight."
        return f"{text} Also: {listed}." if listed else text


def _only(events: list[Event], *keys: str) -> list[Event]:
    return [{key: each[key] for key in keys} for each in events]


def _explained(heading: str, event: Event) -> str:
    places = event["raised_in"]
    are_long = any(", " in each or "::" in each for each in places)
    rows = {"in": messages.some_of(places, most=1 if are_long else 4)}
    if ended := event.get("ended"):
        rows["ended"] = _ENDED.get(ended, "")
    elif event.get("caught_by") and not event.get("repaired"):
        rows["caught"] = f"by {_CATCHERS[event['caught_by']]}{_at(event, 'caught_at')}"
    lines = [heading, event["explanation"], *(f"  {label + ':':<9}{text}" for label, text in rows.items() if text)]
    return "\n".join(filter(None, lines))


def _at(event: Event, key: str = "at") -> str:
    return f" at {_place(event[key])}" if event[key] else ""


def _place(site: Event) -> str:
    return f"{site['file'].removeprefix(os.getcwd() + os.sep)}:{site['line']}"


def _counted(faults: list[Event], name: str, simulated: str) -> str:
    place = _at(faults[0])
    return f"{len(faults)} {name} on {simulated}{place and (', the first' if faults[1:] else ',') + place}"


class MemoryUse:
    """How much device memory the run needs."""

    def __init__(self, events: list[Event], capacity: int | None) -> None:
        self.capacity = capacity
        self.has_compiled_code = any(event["event"] == "compiled" for event in events)
        self.ran_out = any(event.get("id") == "out-of-memory" and not event["repaired"] for event in events)
        # Of equal peaks the last is kept, because a process learns the roles of its tensors as it goes.
        peaks = sorted((event for event in events if event["event"] == "memory"), key=lambda event: event["bytes"])
        highest = {event["device"]: event for event in peaks}
        self.peaks = {name: highest[name] for name in sorted(highest, key=lambda name: (len(name), name))}

    def as_json(self) -> dict[str, Any]:
        return {
            "peak_bytes": {name: peak["bytes"] for name, peak in self.peaks.items()},
            "memory": {
                "limit_bytes": self.capacity,
                "is_lower_bound": True,
                "peaks": [
                    {key: peak[key] for key in ("device", "bytes", "at", "parts", "most")}
                    for peak in self.peaks.values()
                ],
            },
        }

    def summary(self) -> str:
        """Describe the fullest device, and give only the totals of the others."""
        if not self.peaks:
            return ""
        fullest, *others = sorted(self.peaks.values(), key=lambda peak: -peak["bytes"])
        of_capacity = f" of {binary_size(self.capacity)}" if self.capacity else ""
        lines = [f"Peak memory is at least {binary_size(fullest['bytes'])}{of_capacity} on {fullest['device']}."]
        if site := fullest["at"]:
            lines.append(f"  at: {_place(site)}  {site['code']}".rstrip())
        rows = [
            [
                title,
                binary_size(fullest["parts"][key]),
                binary_size(fullest["most"][key]) if key in fullest["most"] else "",
            ]
            for key, title in _PARTS.items()
        ]
        lines.append(textwrap.indent(messages.columns([["", "at the peak", "most at any time"], *rows]), "  "))
        if others:
            totals = (f"{binary_size(peak['bytes'])} on {peak['device']}" for peak in others)
            lines.append(f"  The other devices hold at least {messages.some_of(totals)}.")
        if self.has_compiled_code:
            lines.append("  Inside torch.compile, this counts only what the compiler can't remove.")
        if self.ran_out:
            lines.append("  The device ran out. To see all that the program needs, use --keep-going.")
        lines.append("  This is a lower bound: a real GPU also needs room for its context, workspaces and cache.")
        return "\n".join(lines)
