"""The words and the command that are made from remedies, for the user's own tool."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence

from packaging.requirements import Requirement as Pep508
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from accelenv.base.errors import BadInput
from accelenv.diagnosis.advice.clues import Clues
from accelenv.diagnosis.answer import Advice, Blame
from accelenv.knowledge.names import conda_name, package_name
from accelenv.model.remedy import Change, Remedy, remedy
from accelenv.model.requirement import Requirement
from accelenv.project.freshness import dependencies_of
from accelenv.project.projects import Project

PYTORCH_INDEX = "https://download.pytorch.org/whl"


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


def by_hand(text: str, blame: Blame | None = None) -> Advice:
    return Advice(text, None, [remedy("edit", "", text)], blame)


def advice_from(clues: Clues, why: str, *remedies: Remedy, pip_options: Sequence[str] = ()) -> Advice:
    """The first remedy becomes the command, and the next two are offered in words."""
    remedies = tuple(each._replace(changes=tuple(_fitted(clues, one) for one in each.changes)) for each in remedies)
    words, steps = _carrying_out(clues, remedies[0], pip_options)
    others = [" and ".join(map(_in_words, each.changes)) for each in remedies[1:3]]
    instead = f"Failing that, {', or '.join(others)}." if others else ""
    return Advice(" ".join(filter(None, [why, *words])), " && ".join(steps) or None, remedies, otherwise=instead)


def install(clues: Clues, why: str, *requirements: str, pip_options: Sequence[str] = ()) -> Advice:
    changes = (Change("add" if each == package_name(each) else "constrain", each) for each in requirements)
    return advice_from(clues, why, Remedy(tuple(changes), _first_sentence(why)), pip_options=pip_options)


def _is_upgrade(change: Change) -> bool:
    return change.kind == "constrain" and change.value == package_name(change.value)


def _fitted(clues: Clues, change: Change) -> Change:
    """A constraint with no bound asks for a newer release, and one on a package that isn't there has to add it."""
    if change.kind != "constrain":
        return change
    if clues.known.versions and not clues.is_installed(package_name(change.value)):
        return change._replace(kind="add")
    version = clues.version(change.value) if _is_upgrade(change) else None
    return change._replace(value=f"{change.value}>{version.public}") if version else change


def _first_sentence(text: str) -> str:
    return text.partition(". ")[0].removesuffix(".")


def _in_words(change: Change) -> str:
    if _is_upgrade(change):
        return f"upgrade {change.value}"
    if change.kind == "edit":
        return change.value[0].lower() + change.value[1:].removesuffix(".")
    return {
        "add": "install `{}`",
        "constrain": "install `{}`",
        "extra": "install the project's extra `{}`",
        "date": "take every package as it was on {}",
        "python": "use Python {}",
        "conda": "install `{}` from conda-forge, or with the system's package manager",
        "build": "build and install the package in `{}`",
        "variable": "set {}",
    }[change.kind].format(python_for(change.value) if change.kind == "python" else change.value)


def _carrying_out(clues: Clues, chosen: Remedy, pip_options: Sequence[str]) -> tuple[list[str], list[str]]:
    """The sentences for what has no command, and the commands for the rest."""
    words, steps = [], []
    together = [each for each in chosen.changes if each.kind in ("add", "constrain") and not _is_upgrade(each)]
    requirements = [each.value for each in together]
    for change in (each for each in chosen.changes if each not in together):
        if step := _step(clues, change):
            steps.append(step)
        else:
            said = _in_words(change)
            words.append(change.value if change.kind == "edit" else f"{said[0].upper()}{said[1:]}.")
    for wanted in requirements:
        if clues.project and (line := _line_against(wanted, clues.project, clues.known.environ)):
            return [*words, f"In {line.place}, change `{line.text}` to `{wanted}`, and run `accelenv lock`."], []
    return words, [*steps, *([command(clues, _installing(clues, requirements, pip_options))] if requirements else [])]


def _step(clues: Clues, change: Change) -> str | None:
    kind, value = change
    tool = clues.tool()
    if kind == "constrain":
        return upgrade(clues, "", value).command
    if kind == "conda" and tool != "pixi" and not (clues.project or clues.conda):
        return None
    if kind == "variable":
        return f'set "{value}"' if clues.is_windows else f"export {shlex.quote(value)}"
    if kind == "conda":
        adding = {"accelenv": ["accelenv", "add", "--conda"], "pixi": ["pixi", "add"]}
        return command(clues, [*adding.get(tool, [clues.conda or "conda", "install", "-c", "conda-forge"]), value])
    place = value if value == "." else f"./{value}"
    if tool == "accelenv":
        options = {"extra": ["lock", "--extra", value], "date": ["lock", "--as-of", value], "build": ["add", place]}
        options["python"] = ["lock", "--python", python_for(value)]
        return command(clues, ["accelenv", *options[kind]]) if kind in options else None
    if kind == "extra":
        return command(
            clues, ["uv", "sync", "--extra", value] if tool == "uv" else [*pip(clues), "install", "-e", f".[{value}]"]
        )
    if kind == "build":
        return command(clues, [*pip(clues), "install", "--no-build-isolation", "-e", place])
    return None


def python_for(specifier: str) -> str:
    """The newest that an upper bound allows, and otherwise the oldest that is still common."""
    try:
        bounds = SpecifierSet(specifier)
    except InvalidSpecifier:
        return specifier
    allowed = [f"3.{minor}" for minor in range(3, 20) if f"3.{minor}" in bounds or f"3.{minor}.99" in bounds]
    if "<" in specifier or "==" in specifier:
        return allowed[-1] if allowed else specifier
    return next((each for each in allowed if len(each) > 3), specifier)


def _installing(clues: Clues, requirements: Sequence[str], pip_options: Sequence[str]) -> list[str]:
    first = package_name(requirements[0])
    tool = clues.tool(first)
    if tool == "accelenv":
        return ["accelenv", "add", *requirements]
    if pip_options or tool in ("pip", "uv pip"):
        return [*pip(clues, first), "install", *pip_options, *requirements]
    if tool == "conda":
        return [clues.conda or "conda", "install", "-c", "conda-forge", *map(_for_conda, requirements)]
    if tool == "pixi":
        # pixi takes a package from conda if its manifest has it there, and most manifests have these there.
        return ["pixi", "add", *(map(_for_conda, requirements) if first == "numpy" else ["--pypi", *requirements])]
    return [tool, "add", *requirements]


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
    line = command(clues, words + [f"--upgrade-package={each}" if tool == "uv" else each for each in names])
    newer = [f"{each}>{version.public}" for each in packages if (version := clues.version(each))]
    return Advice(why, line, [remedy("constrain", _first_sentence(why), *newer)] if newer else [])


def replacing(clues: Clues, old: list[str], new: str) -> str:
    program = pip(clues)
    confirmed = [] if program[0] == "uv" else ["-y"]
    return command(clues, [*program, "uninstall", *confirmed, *old], [*program, "install", new])


def _for_conda(requirement: str) -> str:
    name = package_name(requirement)
    return conda_name(name) + requirement[len(name) :].replace("==", "=")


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
