"""Advice, and the command that installs a requirement with the user's own tool."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet

from accelenv.base.errors import BadInput
from accelenv.diagnosis.advice.clues import Clues
from accelenv.knowledge.names import conda_name, package_name
from accelenv.model.requirement import Requirement
from accelenv.project.freshness import dependencies_of
from accelenv.project.projects import Project

PYTORCH_INDEX = "https://download.pytorch.org/whl"


class Advice(NamedTuple):
    text: str
    command: str | None = None

    def __str__(self) -> str:
        return f"{self.text} Run `{self.command}`." if self.command else self.text


def command(clues: Clues, *steps: Iterable[str]) -> str:
    """The steps as one line for the user's shell."""
    quote = _for_windows if clues.is_windows else shlex.quote
    return " && ".join(" ".join(map(quote, step)) for step in steps)


def _for_windows(word: str) -> str:
    return word if shlex.quote(word) == word else f'"{word}"'  # cmd.exe knows no single quotes


def pip(clues: Clues, package: str = "") -> list[str]:
    """The pip of the user's environment, for what their own tool has no command for."""
    tool = clues.tool(package)
    return ["uv", "pip"] if tool.startswith("uv") else [tool, "run", "pip"] if tool in ("poetry", "pixi") else ["pip"]


def install(clues: Clues, why: str, *requirements: str, pip_options: Sequence[str] = ()) -> Advice:
    first = package_name(requirements[0])
    tool = clues.tool(first)
    if tool == "accelenv":
        return _add_to_project(clues, why, requirements)
    if pip_options or tool in ("pip", "uv pip"):
        words = [*pip(clues, first), "install", *pip_options, *requirements]
    elif tool == "conda":
        words = [clues.conda or "conda", "install", "-c", "conda-forge", *map(_for_conda, requirements)]
    elif tool == "pixi":
        # pixi takes a package from conda if its manifest has it there, and most manifests have these there.
        words = ["pixi", "add", *(map(_for_conda, requirements) if first == "numpy" else ["--pypi", *requirements])]
    else:
        words = [tool, "add", *requirements]
    return Advice(why, command(clues, words))


def upgrade(clues: Clues, why: str, *packages: str) -> Advice:
    words = {
        "accelenv": ["accelenv", "lock", "--upgrade"],
        "pip": ["pip", "install", "--upgrade"],
        "uv pip": ["uv", "pip", "install", "--upgrade"],
        "conda": [clues.conda or "conda", "update"],
        "poetry": ["poetry", "update"],
        "pixi": ["pixi", "update"],
        "uv": ["uv", "sync"],
    }[tool := clues.tool(packages[0])]
    names = [_for_conda(each) if tool == "conda" else each for each in packages]
    return Advice(
        why, command(clues, words + [f"--upgrade-package={each}" if tool == "uv" else each for each in names])
    )


def replacing(clues: Clues, old: list[str], new: str) -> str:
    program = pip(clues)
    confirmed = [] if program[0] == "uv" else ["-y"]
    return command(clues, [*program, "uninstall", *confirmed, *old], [*program, "install", new])


def _for_conda(requirement: str) -> str:
    name = package_name(requirement)
    return conda_name(name) + requirement[len(name) :].replace("==", "=")


def _add_to_project(clues: Clues, why: str, requirements: Sequence[str]) -> Advice:
    assert clues.project
    for wanted in requirements:
        if line := _line_against(wanted, clues.project, clues.environ):
            return Advice(f"{why} In {line.place}, change `{line.text}` to `{wanted}`, and run `accelenv lock`.")
    return Advice(why, command(clues, ["accelenv", "add", *requirements]))


def _line_against(wanted: str, project: Project, environ: Mapping[str, str]) -> Requirement | None:
    """A line of the project's files that rules the requirement out. `accelenv add` would be refused then."""
    try:
        entries = dependencies_of(project, environ).entries
    except BadInput:  # the advised command will say what is wrong with the project
        return None
    for entry in entries:
        is_a_limit = entry.kind in ("pip", "constraint", "override")
        is_about_it = is_a_limit and package_name(entry.text) == package_name(wanted)
        if is_about_it and not _can_be_met(Pep508(entry.text).specifier & Pep508(wanted).specifier):
            return entry
    return None


def _can_be_met(specifiers: SpecifierSet) -> bool:
    """If any version meets them all, so does the lowest, one of their bounds, or one just above a bound."""
    bounds = [each.version.removesuffix(".*") for each in specifiers if each.operator != "==="]
    above = [f"{bound}.0.0.1" for bound in bounds if bound.replace(".", "").isdigit()]
    return any(specifiers.contains(version, prereleases=True) for version in ("0", *bounds, *above))
