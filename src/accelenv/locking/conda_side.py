"""The conda half of a fitted lock: Python, the project's conda packages, and torch's CPU build."""

from __future__ import annotations

import contextlib
import fnmatch
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from rattler import MatchSpec, Version, VersionSpec

from accelenv.base import messages
from accelenv.base.errors import Unsolvable
from accelenv.knowledge import packages as knowledge
from accelenv.knowledge.names import package_name
from accelenv.locking import requirements as wishes
from accelenv.locking.request import FitTask, NoFit, Plan, Solvers
from accelenv.model.requirement import Entry
from accelenv.project.conda_lock import CondaPackage
from accelenv.tools.conda import Offer

# conda's names for what must come from the target, whichever conda package asks for it.
_FRAMEWORKS = {"pytorch": "torch", **{name: name for name in knowledge.FRAMEWORK_OF if name != "torch"}}
PATCHES = range(40)


class CondaChoice(NamedTuple):
    specs: list[str]
    packages: list[CondaPackage]
    as_wheels: list[Entry]  # conda lines that pip is to meet instead
    warnings: list[str]

    @property
    def python_version(self) -> str:
        return next(package.version for package in self.packages if package.name == "python")

    @property
    def fixed(self) -> dict[str, str]:
        """The distributions that must stay conda's, as conda packages were built on them. Others can give way."""
        for_python = {package_name(each.name) for each in self.packages if "python" in map(package_name, each.depends)}
        asked = [spec for spec in self.specs if package_name(spec) in for_python - {"pip"}]
        needed = closure(self.packages, asked, cut_off={"python"})
        provided = {name: version for package in needed for name, version in package.provides.items()}
        named = {package_name(spec) for spec in asked}
        return {name: version for name, version in provided.items() if name != "setuptools" or name in named}


def choose(task: FitTask, plan: Plan, solvers: Solvers) -> CondaChoice:
    entries = wishes.applying(
        (each for each in task.entries if each.kind == "conda"), plan.platform, f"{plan.python}.39"
    )
    specs, as_wheels, warnings = _sorted_out(entries, task, plan, solvers)
    named = {"python", *_FRAMEWORKS, *map(package_name, specs)}
    specs = [*(spec for spec in task.base_spec.conda if package_name(spec) not in named), *specs]
    python, limits = _python_spec(task, plan), ["numpy<2"] if plan.conda_numpy_1 else []
    try:
        packages = solve([python, *specs], task, plan, solvers, limits, cut_off=list(_FRAMEWORKS))
    except NoFit:
        if python == f"python={plan.python}":
            raise
        packages = solve([f"python={plan.python}", *specs], task, plan, solvers, limits, cut_off=list(_FRAMEWORKS))
        taken = next(package.version for package in packages if package.name == "python")
        warnings.append(f"PIN NOT MET: conda can't give {python} with these packages, so Python is {taken}.")
        python = f"python={plan.python}"
    with contextlib.suppress(NoFit):  # the solve for wheels then names the line
        while pins := set(_unmet_wheel_pins(CondaChoice(specs, packages, as_wheels, []), task, plan)) - set(limits):
            limits += sorted(pins)
            packages = solve([python, *specs], task, plan, solvers, limits, cut_off=list(_FRAMEWORKS))
    # A package that only conda has keeps the target's framework in place of conda's.
    for dependency in dict.fromkeys(each for package in packages for each in package.depends):
        if name := _FRAMEWORKS.get(package_name(dependency)):
            as_wheels += filter(None, [wishes.as_wheel(Entry("conda", dependency, "a conda package"), name)])
    return CondaChoice([python, *specs], packages, as_wheels, warnings)


def _unmet_wheel_pins(choice: CondaChoice, task: FitTask, plan: Plan) -> list[str]:
    """In conda's words, the project's pins on distributions which its conda packages bring in another version."""
    lines = [*(entry for entry in task.entries if entry.kind in ("pip", "constraint")), *choice.as_wheels]
    fixed, pins = choice.fixed, []
    for entry in wishes.applying(lines, plan.platform, choice.python_version):
        name, versions = wishes.name_of(entry), Requirement(entry.text).specifier
        if name in fixed and not versions.contains(fixed[name], prereleases=True):
            in_conda = ",".join(str(each).removeprefix("==") if "*" in each.version else str(each) for each in versions)
            pins += [f"{package.name} {in_conda}" for package in choice.packages if name in package.provides]
    return pins


def with_cpu_torch(
    choice: CondaChoice,
    versions: Mapping[str, str],
    task: FitTask,
    plan: Plan,
    solvers: Solvers,
    any_python: bool = False,
) -> CondaChoice | None:
    """The choice with CPU builds of torch, torchvision and torchaudio, if the channels have all that are needed."""
    own = {package_name(spec): spec for spec in task.base_spec.conda}
    numpy = [f"numpy={versions['numpy'].partition('.')[0]}"] if "numpy" in versions else []
    for torch_build in ("cpu_mkl*", "cpu*"):
        specs = [spec for spec in choice.specs if not (any_python and package_name(spec) == "python")]
        for name, wheel in (("pytorch", "torch"), ("torchvision", "torchvision"), ("torchaudio", "torchaudio")):
            if wheel in versions:
                is_default = name in own and task.base.conda.provided.get(wheel) == versions[wheel]
                build = torch_build if name == "pytorch" else "cpu*"
                specs.append(own[name] if is_default else f"{name}={versions[wheel]}={build}")
        kept = task._replace(preferred_conda=[*task.preferred_conda, *choice.packages] if not any_python else [])
        try:
            return choice._replace(specs=specs, packages=solve(specs, kept, plan, solvers, constraints=numpy))
        except NoFit:
            continue
    return None


def solve(
    specs: Sequence[str],
    task: FitTask,
    plan: Plan,
    solvers: Solvers,
    constraints: Sequence[str] = (),
    cut_off: Sequence[str] = (),
) -> list[CondaPackage]:
    kept = list({package.name: package for package in task.preferred_conda}.values())
    if (found := _from_kept(specs, constraints, kept)) is not None:
        return found
    question = json.dumps([plan.platform, task.channels, specs, constraints, cut_off, [each.sha256 for each in kept]])
    if question not in solvers.conda_answers:
        try:
            solvers.conda_answers[question] = solvers.conda.solve_specs(
                plan.platform, task.channels, specs, kept, kept, constraints=constraints, cut_off=cut_off
            )
        except Unsolvable as error:
            # rattler starts a line with each spec that is at fault, and indents the reasons below it.
            heads = " ".join(line for line in error.problem.splitlines() if not line.startswith((" ", "│")))
            names = [name for name in map(package_name, specs) if name in map(package_name, heads.split())]
            solvers.conda_answers[question] = NoFit(messages.quote(error.problem), names)
    if isinstance(answer := solvers.conda_answers[question], NoFit):
        raise answer
    return list(answer)


def closure(packages: Iterable[CondaPackage], specs: Iterable[str], cut_off: set[str]) -> list[CondaPackage]:
    waiting, found = {package.name: package for package in packages}, []
    names = [*map(_conda_name, specs)]
    while names:
        name = names.pop()
        if name not in cut_off and (package := waiting.pop(name, None)):
            found.append(package)
            names += map(_conda_name, package.depends)
    return found


def _from_kept(specs: Sequence[str], constraints: Sequence[str], kept: list[CondaPackage]) -> list[CondaPackage] | None:
    """The part of an earlier solution that meets the specs, which spares the solver and the network."""
    found = {package.name: package for package in closure(kept, specs, set())}
    needed = [*specs, *(each for package in found.values() for each in package.depends if not each.startswith("__"))]
    limits = [*constraints, *(each for package in found.values() for each in package.constrains)]
    needed += [each for each in limits if _conda_name(each) in found]
    is_met = all(_conda_name(each) in found and _matches(each, found[_conda_name(each)]) for each in needed)
    return list(found.values()) if is_met else None


def _conda_name(spec: str) -> str:
    """Unlike PyPI, conda tells `typing-extensions` from `typing_extensions`."""
    return re.split(r"[^\w.-]", spec.strip(), maxsplit=1)[0].lower()


def _matches(text: str, package: CondaPackage) -> bool:
    spec = MatchSpec(text)
    return _admits(spec, package.version) and (not spec.build or fnmatch.fnmatchcase(package.build, str(spec.build)))


def _admits(spec: MatchSpec, version: str) -> bool:
    return not spec.version or bool(VersionSpec(str(spec.version)).matches(Version(version)))


def _python_spec(task: FitTask, plan: Plan) -> str:
    asked = wishes.applying((each for each in task.entries if each.kind == "python"), plan.platform, plan.python)
    wanted = SpecifierSet(",".join(entry.text for entry in asked))
    allowed = [f"{plan.python}.{patch}" for patch in PATCHES if f"{plan.python}.{patch}" in wanted]
    return f"python={plan.python}" if len(allowed) == len(PATCHES) else f"python>={allowed[0]},<={allowed[-1]}"


def _sorted_out(
    entries: list[Entry], task: FitTask, plan: Plan, solvers: Solvers
) -> tuple[list[str], list[Entry], list[str]]:
    """Which lines stay with conda, which become wheels, and what the user must be told of it."""
    question = json.dumps([plan.platform, task.channels, [entry.text for entry in entries]])
    if entries and question not in solvers.conda_answers:
        solvers.conda_answers[question] = solvers.conda.survey(plan.platform, task.channels, [e.text for e in entries])
    specs, as_wheels, warnings, lacking, unpinned = [], [], [], [], []
    for entry, offer in zip(entries, solvers.conda_answers.get(question, []), strict=True):
        name, is_own = wishes.name_of(entry), entry.place == wishes.SETTINGS
        is_served = offer is not None and any(_runs_on(depends, plan.python) for depends in offer.matching)
        needs_framework = offer is not None and any(package_name(each) in _FRAMEWORKS for each in offer.newest.depends)
        wants_wheel = needs_framework or (not is_own and (plan.conda_as_wheels or not is_served))
        if name != "pip" and wants_wheel and (wheel := _wheel_for(entry, offer, solvers)):
            as_wheels.append(wheel)
            solvers.wheel_names[name] = wishes.name_of(wheel)
            if offer is None:
                warnings.append(
                    f"conda has no {name} ({entry.place}), so the Python index's package of that name is taken."
                )
        elif is_served and not entry.exported:
            specs.append(entry.text)
        elif offer and entry.exported and not _is_pythons(entry, offer):
            specs.append(offer.newest.name)  # its version was a solver's choice, to go with another channel's builds
            unpinned.append(name)
        elif offer and not is_own and (nearest := _nearest(entry, offer, is_served)):
            specs.append(nearest[0])
            warnings += nearest[1]
        elif entry.exported:
            warnings.append(f"LEFT OUT: neither conda nor the Python index has {entry.text} ({entry.place}).")
        else:
            lacking.append(name)
    if unpinned:
        warnings.append(f"PIN NOT MET: the exported versions of these are left to the solver: {', '.join(unpinned)}.")
    if lacking:
        raise NoFit(f"  The channels have no {', '.join(lacking)} of that version for Python {plan.python}.", lacking)
    return specs, as_wheels, warnings


def _runs_on(depends: list[str], python: str) -> bool:
    on_python = [MatchSpec(each) for each in depends if package_name(each) == "python"]
    return all(any(_admits(spec, f"{python}.{patch}") for patch in (0, 39)) for spec in on_python)


def _wheel_name(name: str, offer: Offer | None) -> str | None:
    """None for a program or a library that is not Python's, even if the Python index has something of its name."""
    if name in knowledge.PYPI_NAMES or offer is None:
        return knowledge.PYPI_NAMES.get(name, name)
    provides = offer.newest.provides
    is_own_name = name in provides or f"{name}-cpu" in provides  # the latter only names conda's build, as in open3d
    return name if is_own_name else next(iter(provides), None)


def _wheel_for(entry: Entry, offer: Offer | None, solvers: Solvers) -> Entry | None:
    name = _wheel_name(wishes.name_of(entry), offer)
    wheel = wishes.as_wheel(entry, name) if name else None
    exists = wheel and name and any(Requirement(wheel.text).specifier.filter(solvers.releases.versions(name)))
    return wheel if exists else None


def _is_pythons(entry: Entry, offer: Offer) -> bool:
    return offer.newest.name != "pip" and bool(_wheel_name(wishes.name_of(entry), offer))


def _nearest(entry: Entry, offer: Offer, is_served: bool) -> tuple[str, list[str]] | None:
    """A looser spec for a system library or a program, whose exact version was often only another channel's."""
    name = offer.newest.name
    if _is_pythons(entry, offer):
        return (entry.text, []) if is_served else None
    major = re.search(r"\d+", str(MatchSpec(entry.text).version or ""))
    if name == "pip" or (major and any(version.partition(".")[0] == major[0] for version in offer.versions)):
        spec = name if name == "pip" or not major else f"{name}={major[0]}"
        return spec, [f"PIN NOT MET: the channels have no {entry.text} ({entry.place}), so {spec} is taken."]
    return None
