"""What a project asks for: the lines of its files and its settings, in one list."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from rattler import MatchSpec

from accelenv.base import messages
from accelenv.knowledge import packages as knowledge
from accelenv.knowledge.names import package_name
from accelenv.knowledge.platforms import Platform
from accelenv.model.requirement import Declared, Entry, Fault
from accelenv.project.projects import Project
from accelenv.project.settings import Choice, Steering

SETTINGS = "[tool.accelenv] in pyproject.toml"  # as a place
ADDRESSED = ("url", "git", "path")


@dataclass
class Wishes:
    entries: list[Entry]
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read(project: Project, steering: Steering, environ: Mapping[str, str]) -> Declared:
    if not (steering.files or steering.extras or steering.groups):
        return Declared()
    from accelenv.repository import dependencies as repository

    return repository.read(project.root, steering.files, steering.extras, steering.groups, environ)


def name_of(entry: Entry) -> str:
    if entry.kind in ADDRESSED:
        return package_name(entry.name)
    return "python" if entry.kind == "python" else package_name(entry.text)


def gather(declared: Declared, steering: Steering, choice: Choice) -> Wishes:
    faults = [fault for fault in declared.faults if not {package_name(fault.name), fault.text} & set(steering.skip)]
    wishes = Wishes([], faults)
    from_files = [entry for entry in declared.entries if name_of(entry) not in steering.skip]
    _note_channels([entry.text for entry in from_files if entry.kind == "channel"], choice, wishes)
    own = [*map(entry_of_setting, choice.wheels), *(Entry("conda", text, SETTINGS) for text in choice.conda)]
    wishes.entries = _frameworks_as_wheels([*(each for each in from_files if each.kind != "channel"), *own], wishes)
    wishes.entries = [_without_build_tag(entry, wishes) for entry in wishes.entries]
    if steering.python:
        _replace(wishes, {"python"}, [Entry("python", steering.python, f"`python` of {SETTINGS}")])
    if steering.torch:
        # torchvision and the like were pinned to go with the torch that is being replaced.
        bound = {"torch", "torchvision", *knowledge.ADD_ONS}
        named = dict.fromkeys(name_of(entry) for entry in wishes.entries if entry.kind == "pip")
        new = [f"torch{steering.torch}", *(name for name in named if name in bound - {"torch"})]
        bound |= {name for name in named if name == "triton" or name.startswith("nvidia-")}
        _replace(wishes, bound, [Entry("pip", text, f"`torch` of {SETTINGS}") for text in new])
    return wishes


def entry_of_setting(text: str) -> Entry:
    wanted = Requirement(text)
    if not wanted.url:
        return Entry("pip", text, SETTINGS)
    entry = Entry("url", wanted.url, SETTINGS, wanted.name, tuple(sorted(wanted.extras)), str(wanted.marker or ""))
    if wanted.url.startswith("file:"):
        return entry._replace(kind="path", text=re.sub("^file:(//)?", "", wanted.url).replace("%20", " "))
    return entry._replace(kind="git") if wanted.url.startswith("git+") else entry


def as_wheel(entry: Entry, name: str) -> Entry | None:
    """A conda line as a requirement for pip. None if pip has no way to write its versions."""
    clauses = str(MatchSpec(entry.text).version or "*").rpartition("|")[2].split(",")
    text = ",".join(f"=={each}" if each[0].isdigit() else each for each in clauses if each != "*")
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        return None
    return entry._replace(kind="pip", text=name + text)


def applying(entries: Iterable[Entry], platform: Platform, python: str, extra: str = "") -> list[Entry]:
    """Those whose markers hold there."""
    setting = {
        "os_name": "posix",
        "sys_platform": platform.system.lower(),
        "platform_system": platform.system,
        "platform_machine": platform.processor,
        "platform_release": "0",
        "python_version": ".".join(python.split(".")[:2]),
        "python_full_version": python,
        "implementation_version": python,
        "extra": extra,
    }

    def holds(entry: Entry) -> bool:
        own = Requirement(entry.text).marker if entry.kind in ("pip", "constraint", "override") else None
        return all(marker.evaluate(setting) for marker in (own, entry.marker and Marker(entry.marker)) if marker)

    return list(filter(holds, entries))


def _note_channels(channels: list[str], choice: Choice, wishes: Wishes) -> None:
    for name in dict.fromkeys(channels):
        if not re.fullmatch(knowledge.USUAL_CHANNELS, name) and name not in choice.channels:
            wishes.warnings.append(f"The conda channel {name} isn't searched. `--channel {name}` adds it.")


def _frameworks_as_wheels(entries: list[Entry], wishes: Wishes) -> list[Entry]:
    """conda's lines for a framework say which version is wanted. The target decides on the build."""
    kept, build_choices, of_machine = [], [], []
    wheel_names = {knowledge.PYPI_NAMES.get(name_of(entry), name_of(entry)) for entry in entries}
    has_framework = bool(wheel_names & set(knowledge.FRAMEWORK_OF))
    for entry in entries:
        name = name_of(entry)
        wheel_name = knowledge.PYPI_NAMES.get(name, name)
        is_imported = entry.place != SETTINGS
        if entry.kind != "conda":
            kept.append(entry)
        elif name == "python":
            wheel = as_wheel(entry, "")
            kept.append(wheel._replace(kind="python") if wheel else entry)
        elif wheel_name in knowledge.FRAMEWORK_OF:
            kept.append(as_wheel(entry, wheel_name) or entry)
        elif is_imported and has_framework and name in knowledge.CHOOSE_A_BUILD:
            build_choices.append(entry.text)
        elif entry.exported and name in knowledge.OF_A_MACHINE:
            of_machine.append(entry.text)
        else:
            kept.append(entry)
    if build_choices:
        wishes.notes.append(
            f"left out {', '.join(build_choices)}: each target brings the CUDA that its frameworks need"
        )
    if of_machine:
        listing = messages.some_of(of_machine, 8)
        wishes.notes.append(f"left out what `conda env export` listed of its own machine's Python: {listing}")
    return kept


def _without_build_tag(entry: Entry, wishes: Wishes) -> Entry:
    """+cu117 names one build of a version, on an index of its own."""
    if entry.kind not in ("pip", "constraint", "override"):
        return entry
    requirement, separator, marker = entry.text.partition(";")
    if not (tag := re.search(r"\+[\w.]+", requirement)):
        return entry
    wishes.notes.append(f"{tag[0]} names a build: each target takes that version in the build that suits it")
    return entry._replace(text=requirement.replace(tag[0], "") + separator + marker)


def _replace(wishes: Wishes, names: set[str], new: list[Entry]) -> None:
    old = [entry for entry in wishes.entries if name_of(entry) in names]
    wishes.entries = [entry for entry in wishes.entries if entry not in old] + new
    if pinned := [f"{entry.text} ({entry.place})" for entry in old if entry.text != name_of(entry)]:
        wishes.warnings.append(f"{new[0].place} takes the place of {', '.join(pinned)}.")
