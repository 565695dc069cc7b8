"""From a log, and what else is known, to remedies. `explain`, `fix` and the report of a failed job all come here."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from accelenv.base import secrets
from accelenv.diagnosis.advice import drift, missing_modules, missing_names, pairs, rules
from accelenv.diagnosis.advice.clues import Clues
from accelenv.diagnosis.answer import Advice, Blame
from accelenv.diagnosis.causes import catalogue
from accelenv.diagnosis.evidence import Evidence as Evidence
from accelenv.diagnosis.explain import ranking, reading, wording
from accelenv.diagnosis.explain.phrases import shown_line
from accelenv.diagnosis.explain.ranking import CERTAIN, Explanation, Match
from accelenv.diagnosis.explain.story import LoggedFailure
from accelenv.model.remedy import Remedy

if TYPE_CHECKING:
    from accelenv.model.lock import Lock
    from accelenv.project.workspace import Workspace

_LIKELY = 60  # a sign of less weight gives way to what the evidence shows
_BLAME_BY_TOPIC: dict[str, Blame] = {
    "machine": "machine",
    "containers": "machine",
    "programs": "program",
    "inputs": "program",
}
# What differs between two runs that fail alike.
_VARYING = re.compile(
    r"[^\s'\"(]*-packages[/\\]|0x[0-9a-f]{6,}|\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d[\d.,]*|/tmp/[\w.-]+|(?<=pid)[ =:]+\d+"
)
_OF_THE_MACHINE = re.compile(r"Connection|HTTP|URL|SSL|Timeout|Proxy|Permission|Memory|FileNotFound|GatedRepo")
# The errors that another release of a package gives. Others, such as ValueError, are mostly about the input.
_OF_AN_IMPORT = {"ImportError", "ModuleNotFoundError"}
_OF_A_RELEASE = {*_OF_AN_IMPORT, "AttributeError", "TypeError", "NameError", "SyntaxError"}


class Verdict(NamedTuple):
    remedies: list[Remedy]  # the likeliest first
    blame: Blame
    error: str  # the last error, without what differs between two runs that fail alike
    packages: list[str]  # the distributions in the traceback, the innermost first


def evidence_of(workspace: Workspace, lock: Lock) -> Evidence:
    """For a project's locked environment."""
    from accelenv.locking.lookup import Lookup

    project = workspace.project
    return Evidence(
        project.root if project else None,
        lock.distributions | {"python": lock.python_version},
        Lookup.without_lease(workspace.home, workspace.sources),
        project,
        workspace.environ,
        lock.requires,
        needs_cuda=lock.needs_cuda,
    )


def read(output: bytes) -> Explanation:
    # The empty line keeps output that happens to start like an archive from being taken for one.
    return ranking.explain(reading.blocks(io.BytesIO(b"\n" + output)))


def judge(log: str, evidence: Evidence) -> Verdict:
    explanation = with_advice(read(log.encode(errors="replace")), evidence)
    last = explanation.ending[-1] if explanation.ending else None
    remedies = [each for match in explanation.causes if not match.follows_from for each in match.remedies]
    packages = _clues("", explanation, last, evidence).packages
    error = _VARYING.sub("", explanation.last_error.text) if explanation.last_error else ""
    return Verdict(list(dict.fromkeys(remedies)), _blame(explanation), error, packages)


def with_advice(explanation: Explanation, evidence: Evidence) -> Explanation:
    """Give each cause a fix for this user, and add the cause that only the evidence shows."""
    causes, is_typo = [], False
    for match in explanation.causes:
        clues = _clues(match.sighting.text, explanation, match.failure, evidence)
        advice = None if match.follows_from else rules.advise(match.cause.id, clues, match.cause.cases.get(match.sign))
        if advice and advice.blame == "program":
            is_typo = True
        else:
            causes.append(match._replace(advice=advice))
    is_explained = any(_explains(each, explanation) for each in causes) or is_typo or explanation.note
    found = None if is_explained else next(_from_evidence(explanation, evidence), None)
    blame = found.advice.blame if found and found.advice else None
    # A guess from a name alone isn't set above the log's other messages.
    if found and (blame == "program" or (blame == "unknown" and (causes or explanation.unrelated))):
        is_typo, explanation = blame == "program", explanation._replace(note=found.fix)
    elif found:
        others = [each for each in causes if each.weight >= CERTAIN and each.cause is not found.cause]
        # A message that names what failed to load settles an error that follows from it.
        roots = [each for each in others if each.cause.topic == "packages" and found.cause.id == "packages-clash"]
        causes = others if roots else [found, *others]
        explanation = explanation._replace(has_unknown_exception=False)
    is_ordinary = is_typo or (explanation.is_ordinary_error and not _may_be_the_environment(explanation, evidence))
    return explanation._replace(causes=causes, is_ordinary_error=is_ordinary and not causes)


def _explains(match: Match, explanation: Explanation) -> bool:
    """Whether it accounts for the error that ended the run."""
    is_in_ending = match.failure in explanation.ending or (match.failure is None and match.cause.topic == "installs")
    return is_in_ending and (match.weight >= _LIKELY or bool(match.advice and match.advice.command))


def _may_be_the_environment(explanation: Explanation, evidence: Evidence) -> bool:
    """For an error of a type that a mistake in the program gives too."""
    last = explanation.ending[-1]
    clues = _clues(last.text, explanation, last, evidence)
    innermost = clues.caller()
    if last.is_in_build or wording.INSTALLER.search(" ".join([clues.message, *(each.file for each in last.frames)])):
        return True
    if last.type == "KeyError" and any("environ[" in each.source for each in last.frames):
        return True
    if not evidence.root and (last.type in _OF_AN_IMPORT or missing_names.is_about_a_name(last.text)):
        return True
    if not (innermost and innermost.package) or _OF_THE_MACHINE.search(last.type):
        return False
    return last.type in _OF_A_RELEASE and (len(clues.packages) > 1 or last.type != "TypeError")


def _from_evidence(explanation: Explanation, evidence: Evidence) -> Iterator[Match]:
    """A package that wraps an error often says what to install. Otherwise the first error of a chain tells most."""
    ending = [each for each in explanation.ending if each.kind == "exception"]
    questions: list[tuple[str, Callable[[Clues], Advice | None]]] = [
        ("missing-module", missing_modules.missing_module),
        ("removed-api", missing_names.missing_name),
        ("changed-behaviour", drift.variable_asked_for),
        ("packages-clash", pairs.model_code),
        ("packages-clash", pairs.failure_between),
    ]
    asked = [(each, _clues(secrets.for_strangers(each.text), explanation, each, evidence)) for each in reversed(ending)]
    asked = [(failure, clues) for failure, clues in asked if not failure.is_in_build]
    for cause, question in questions:
        for failure, clues in asked:
            if advice := question(clues):
                yield Match(
                    catalogue()[advice.cause or cause],
                    CERTAIN,
                    shown_line(failure.line, failure.text),
                    None,
                    failure,
                    advice,
                )


def _clues(line: str, explanation: Explanation, failure: LoggedFailure | None, evidence: Evidence) -> Clues:
    if failure is None:
        return Clues(line, explanation.excerpt, evidence, message=line)
    line = missing_names.with_its_module(line, failure.frames[-1].source if failure.frames else "")
    message = secrets.for_strangers("\n".join(failure.lines.values()))
    return Clues(line, explanation.excerpt, evidence, failure.frames, message)


def _blame(explanation: Explanation) -> Blame:
    if explanation.causes:
        first = explanation.causes[0]
        general = first.cause.blame or _BLAME_BY_TOPIC.get(first.cause.topic, "environment")
        return (first.advice and first.advice.blame) or general  # type: ignore[return-value]
    if not explanation.ending or (last := explanation.ending[-1]).kind != "exception":
        return "unknown"
    if _OF_THE_MACHINE.search(last.type):
        return "machine"
    if explanation.is_ordinary_error:
        return "program"
    innermost = next((each for each in reversed(last.frames) if not each.is_standard), None)
    return "packages" if innermost and innermost.package else "unknown"
