"""An explanation as text and as JSON."""

from __future__ import annotations

import re
from typing import Any

from accelenv.base.messages import labelled
from accelenv.diagnosis.explain.ranking import Explanation, Match

FORMAT = 1

# ~/.local holds packages, but no Python.
_ENVIRONMENT = re.compile(r"(?<![\w./-])(/[\w./+@-]{1,200})(?<!/\.local)/lib(?:64)?/python3\.\d+t?/site-packages/")


def as_document(explanation: Explanation) -> dict[str, Any]:
    def described(match: Match) -> dict[str, Any]:
        cause, sighting = match.cause, match.sighting
        return {
            "id": cause.id,
            "title": cause.title,
            "line": sighting.line,
            "evidence": sighting.text,
            "meaning": cause.meaning,
        }

    def remedy(match: Match) -> dict[str, Any]:
        command = match.advice.command if match.advice else None
        remedies = [
            {"changes": [change._asdict() for change in each.changes], "reason": each.reason}
            for each in ([] if match.follows_from else match.remedies)
        ]
        return {"fix": match.fix, "command": command, "follows_from": match.follows_from, "remedies": remedies}

    error = explanation.last_error
    return {
        "format": FORMAT,
        "causes": [described(each) | remedy(each) for each in explanation.causes],
        "ambiguous": explanation.is_ambiguous,
        "harmless": [described(each) for each in explanation.harmless],
        "unrelated": [{"line": each.sighting.line, "evidence": each.sighting.text} for each in explanation.unrelated],
        "last_error": {"line": error.line, "text": error.text} if error else None,
        "note": explanation.note or None,
        "doctor": _doctor_command(explanation),
    }


def as_text(explanation: Explanation) -> str:
    parts = []
    if not explanation.causes:
        parts.append(_without_a_cause(explanation))
    elif explanation.is_ambiguous:
        parts.append("This text fits more than one cause. `accelenv doctor`, run where it happened, tells which.")
    for number, match in enumerate(explanation.causes, 1):
        cause = match.cause
        rows = {f"line {match.sighting.line}": match.sighting.text, "meaning": cause.meaning, "fix": cause.fix}
        if match.advice:
            rows |= {"fix": match.advice.text, "run": match.advice.command or "", "else": match.advice.otherwise}
        if match.follows_from:
            rows["fix"] = f"Fix {match.follows_from} first: this probably follows from it."
        parts.append(f"{number}. {cause.title} [{cause.id}]\n{labelled(rows)}")
    if explanation.causes and explanation.has_unknown_exception and (error := explanation.last_error):
        unknown_error = labelled({f"line {error.line}": error.text})
        parts.append(f"This error is not known, and may have another cause:\n{unknown_error}")
    if explanation.harmless:
        lines = (
            f"  line {each.sighting.line}: {each.cause.title}. {each.cause.meaning}" for each in explanation.harmless
        )
        parts.append("\n".join(["Harmless:", *lines]))
    return "\n\n".join(parts)


def _doctor_command(explanation: Explanation) -> str:
    """The command that examines the environment which the log's paths show, or else the active one."""
    prefixes = _ENVIRONMENT.findall(explanation.excerpt)
    return "accelenv doctor --deep" + (f" --python {prefixes[-1]}/bin/python" if prefixes else "")


def _without_a_cause(explanation: Explanation) -> str:
    """What to say about a log in which no known cause was found."""
    parts = ["No known cause is in this log."]
    if error := explanation.last_error:
        verdict = "reads as a mistake in the program or its input" if explanation.is_ordinary_error else "is not known"
        parts.append(f"Its last error {verdict}:\n{labelled({f'line {error.line}': error.text})}")
    if explanation.note:
        parts.append(explanation.note)
    if explanation.unrelated:
        rows = {f"line {each.sighting.line}": each.sighting.text for each in explanation.unrelated}
        parts.append(f"These didn't end the run. To have one explained, give it alone:\n{labelled(rows)}")
    parts.append(f"To check the machine and the environment, run `{_doctor_command(explanation)}` where it happened.")
    return "\n\n".join(parts)
