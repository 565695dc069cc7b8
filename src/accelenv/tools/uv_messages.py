"""The one place that reads what uv prints. Its messages become typed failures."""

from __future__ import annotations

import re
from collections.abc import Callable

from accelenv.base import secrets
from accelenv.base.progress import Update
from accelenv.knowledge.names import canonical_name
from accelenv.tools.failures import words_of

ROOT = "the-spec"  # what uv's messages call the list of requirements
_STEPS_SHOWN = 4


class Unsatisfiable(Exception):
    """No set of versions meets the requirements."""

    def __init__(self, output: str) -> None:
        super().__init__(output)
        text = " ".join(output.partition("hint:")[0].split())
        self.steps = _in_brief(output)  # for people
        self.mentioned = words_of(text)
        # Those of them that stand among the requirements themselves.
        self.required = words_of(" ".join(re.findall(rf"{ROOT} depends on (.*?)(?:, we can conclude|$)", text)))
        brief = "\n".join(self.steps)
        self.needs_newer_glibc = bool(re.search(r"manylinux_2_(29|3[0-5])_", brief))
        self.is_about_python = bool(re.search(r"matching Python \w+ tag|does not satisfy Python", brief))


class NeedsBuild(Exception):
    """uv can't tell what a release requires without building it."""

    def __init__(self, name: str, version: str, output: str) -> None:
        super().__init__(output)
        self.name, self.version, self.output = canonical_name(name), version, output


def failure_to_resolve(output: str) -> Unsatisfiable | NeedsBuild | None:
    if has_no_solution(output):
        return Unsatisfiable(output)
    unbuilt = re.search(r"Failed to (?:download and )?build `([\w.-]+)==([^`]+)`", output)
    return NeedsBuild(unbuilt[1], unbuilt[2], output) if unbuilt else None


def has_no_solution(output: str) -> bool:
    return "No solution found" in output


def has_timed_out(output: str) -> bool:
    return bool(re.search(r"operation timed out|due to network timeout", output))


def package_not_found(output: str) -> str | None:
    """uv also says this of a package whose index refused the login."""
    missing = re.search(r"([\w.-]+)(?:\[\S*\]|\{[^}]*\})? was not found in the package registry", output)
    missing = missing or re.search(r"there (?:is no version|are no versions) of ([\w.-]+)", output)
    return missing[1] if missing else None


def package_with_wrong_hash(output: str) -> str | None:
    mismatch = re.search(r"Hash mismatch for `([^`=]+)", output)
    return canonical_name(mismatch[1]) if mismatch else None


def has_broken_python(output: str) -> bool:
    return bool(re.search(r"Failed to inspect Python|No (interpreter|virtual environment)|Querying Python", output))


def dependents_in(compiled: str) -> dict[str, set[str]]:
    """From the annotations of `uv pip compile`: for each package, those that require it."""
    lines = re.findall(r"^([\w.-]+)\b.*# via (.*)", compiled, re.MULTILINE)
    return {name: set(via.split(", ")) for name, via in lines}


def download_tracker(update: Update) -> Callable[[str], None]:
    """uv announces each download of over 1 MiB, and its end."""
    running: dict[str, str] = {}
    finished = 0

    def on_line(line: str) -> None:
        nonlocal finished
        verb, _, what = line.partition(" ")
        if verb == "Downloading":
            running[what.split()[0]] = what
        elif verb == "Downloaded" and what in running:
            del running[what]
            finished += 1
        if running:
            update(f"{finished} of {finished + len(running)} large files, now {next(iter(running.values()))}")

    return on_line


def _in_brief(output: str) -> list[str]:
    """uv's last few steps of reasoning, one to a line, and its hints. Its lists of versions can fill pages."""
    reasoning, *hints = (
        " ".join(secrets.hidden(output).replace(ROOT, "the project").split()).partition("cause: ")[2].split(" hint: ")
    )
    steps = re.split(r"(?<=\.) (?=And because|Because)", reasoning)[-_STEPS_SHOWN:]
    lines = [*steps, *(hint for hint in hints if not re.search("--no-build|exclude-newer", hint))]
    return [f"  {line if len(line) <= 500 else f'{line[:200]} ... {line[-300:]}'}" for line in lines]
