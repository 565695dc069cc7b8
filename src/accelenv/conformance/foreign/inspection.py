"""Judging someone else's packages with no lock: by their own requirements, and their own records of their files."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from accelenv.base.errors import CheckFailed
from accelenv.base.messages import quote, some_of
from accelenv.conformance.foreign import records
from accelenv.conformance.foreign.survey import Survey, numbers
from accelenv.knowledge.names import canonical_name, is_core, is_gpu_runtime
from accelenv.runtimes.probes import Stage

# What records.py needs in an image, from the package's folder.
FILES_FOR_AN_IMAGE = (
    "__init__.py",
    *(f"{folder}/__init__.py" for folder in ("base", "knowledge", "environments", "environments/inspection")),
    "base/files.py",
    "knowledge/names.py",
    "environments/inspection/files.py",
    "environments/inspection/packages.py",
    "conformance/foreign/records.py",
)
_CODE = re.compile(r"\.(py|dylib|so(\.\d+)*)$")
_NEVER_RUN = re.compile(r"/(tests?|idlelib|ensurepip|turtledemo|include|share)/")  # slim images often drop these
_XLA_TOOL = re.compile(r"/(ptxas|libdevice[\w.]*\.bc)$")
_SECONDS_TO_HASH = 1800


def inspect(stage: Stage, survey: Survey, frameworks: Sequence[str]) -> dict[str, Any]:
    needed = _needed(survey, frameworks)
    found, why_not = _records(stage, survey, needed), ""
    if found is None:
        why_not = f"reading an image's records takes Python 3.9, and it has {survey.version}"
        found = {"damaged": [], "collisions": [], "replaced": [], "absent": [], "examined": 0}
        found["from_conda"] = list(survey.distributions) if survey.is_conda else []
    elif not found["examined"]:
        why_not = "neither pip nor conda has a record of these packages' files"
    unmet, tolerated = _unmet(survey, needed, found["from_conda"])
    harmless = [each["path"] for each in found["damaged"] if not _matters(each["path"])]
    remarks = [f"pip has replaced conda's {some_of(found['replaced'])}"] if found["replaced"] else []
    if harmless:
        remarks.append(f"{len(harmless)} file(s) that no framework runs are missing or changed, such as {harmless[0]}")
    return {
        "why_no_records": why_not,
        "damaged": [each for each in found["damaged"] if _matters(each["path"])],
        "remarks_on_files": "; ".join(remarks),
        "collisions": [
            each | {"tolerated": not (_matters(each["path"]) and any(map(_is_essential, each["packages"])))}
            for each in found["collisions"]
        ],
        "unmet": unmet + [f"conda's {name} needs {other}, which is absent" for name, other in found["absent"]],
        "tolerated_requirements": tolerated,
        "from_conda": found["from_conda"],
    }


def _records(stage: Stage, survey: Survey, needed: set[str]) -> dict[str, Any] | None:
    if not stage.launcher:
        return records.examine(survey.prefix, survey.folders, needed)
    if numbers(survey.version) < (3, 9):
        return None
    arguments = json.dumps({"prefix": survey.prefix, "folders": survey.folders, "needed": sorted(needed)})
    result = stage.ask("host/accelenv/conformance/foreign/records.py", arguments, timeout=_SECONDS_TO_HASH)
    if result.answer is None:
        last_words = "\n".join(result.log.strip().splitlines()[-4:])
        raise CheckFailed(f"The image's Python can't read its own packages:\n{quote(last_words)}", "Repair the image.")
    return result.answer


def _matters(path: str) -> bool:
    return bool((_CODE.search(path) and not _NEVER_RUN.search(f"/{path}")) or _XLA_TOOL.search(path))


def _is_essential(name: str) -> bool:
    return is_core(name) or is_gpu_runtime(name)


def _needed(survey: Survey, frameworks: Sequence[str]) -> set[str]:
    """The distributions that the suite uses, with all that they need."""
    modules = [*frameworks, "keras", "numpy", *(["torchvision"] if "torch" in frameworks else [])]
    waiting = [name for module in modules for name in survey.holders(module)]
    if set(frameworks) - {"torch"}:  # TensorFlow and JAX name their GPU packages only in extras
        waiting += filter(is_gpu_runtime, survey.distributions)
    needed: set[str] = set()
    while waiting:
        if (name := waiting.pop()) in survey.distributions and name not in needed:
            needed.add(name)
            for each in _requirements(survey, name):
                waiting.append(other := canonical_name(each.name))
                waiting += (canonical_name(more.name) for more in _requirements(survey, other, each.extras))
    return needed


def _requirements(survey: Survey, name: str, extras: set[str] | None = None) -> Iterator[Requirement]:
    """Those that apply to that Python, which need not be on this machine's platform."""
    markers = {
        "python_version": ".".join(survey.version.split(".")[:2]),
        "python_full_version": survey.version,
        "implementation_version": survey.version,
        "platform_system": survey.system,
        "sys_platform": survey.system.lower(),
        "platform_machine": survey.machine,
    }
    for line in survey.distributions.get(name, {}).get("requires", ()):
        with contextlib.suppress(InvalidRequirement):
            each = Requirement(line)
            if not each.marker or any(each.marker.evaluate(markers | {"extra": extra}) for extra in extras or [""]):
                yield each


def _unmet(survey: Survey, needed: set[str], from_conda: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the requirements whose breach fails the check, and those that are only worth a word."""
    serious: list[str] = []
    tolerated: list[str] = []
    for name in sorted(needed):
        for each in _requirements(survey, name):
            other = canonical_name(each.name)
            holders = survey.holders(other) if other in ("tensorflow", "keras") else [other]
            version = next((survey.distributions[n]["version"] for n in holders if n in survey.distributions), None)
            # Between conda's own packages, conda's requirements count. They often differ from pip's.
            if name in from_conda and (version is None or other in from_conda):
                continue
            asked = f"{name} {survey.distributions[name]['version']} needs {each.name}{each.specifier}"
            if version is None:
                serious.append(f"{asked}, which is absent")
            elif not _allows(each, version):
                (serious if is_core(other) and not is_gpu_runtime(other) else tolerated).append(
                    f"{asked}, and {version} is installed"
                )
    return serious, tolerated


def _allows(requirement: Requirement, version: str) -> bool:
    try:
        spellings = version, Version(version).base_version  # vendors' builds call themselves 2.4.0a0 or 2.4.0.post100
    except InvalidVersion:
        return True
    return any(requirement.specifier.contains(each, prereleases=True) for each in spellings)
