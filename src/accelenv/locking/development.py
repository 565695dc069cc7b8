"""Telling which packages of a fit are there only for development."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.requirements import Requirement

from accelenv.knowledge.names import package_name
from accelenv.knowledge.packages import FRAMEWORK_OF, PYPI_NAMES, TENSORFLOWS
from accelenv.locking import compatibility, edges, frameworks
from accelenv.locking import requirements as wishes
from accelenv.locking.attempt import Fit
from accelenv.locking.request import Solvers
from accelenv.model.lock import Lock
from accelenv.model.requirement import Entry


def deployed(fit: Fit, solvers: Solvers) -> set[str] | None:
    """The distributions that are needed without the development packages. None if the project has none."""
    if fit.task.deployed_entries is None:
        return None
    asked, solved = _asked(_entries(fit), fit, solvers), fit.resolver.solved(fit.solution)
    lines = [*map(str, asked), *frameworks.from_target(fit.task, fit.plan, asked)]
    if set(map(package_name, lines)) & set(TENSORFLOWS):
        lines += TENSORFLOWS  # under whichever name it was locked
    lines += _added_for(solved.needed_for(map(Requirement, lines)), fit)
    return solved.needed_for(map(Requirement, lines))


def marked(lock: Lock, fit: Fit) -> Lock:
    if fit.deployed is None:
        return lock
    # conda's torch is kept as the distribution that it provides, if that is needed.
    names = {package_name(spec) for spec in fit.task.base_spec.conda} - {"pytorch", *FRAMEWORK_OF}
    names |= {"python", *(wishes.name_of(entry) for entry in _entries(fit) if entry.kind == "conda")}
    names |= set(compatibility.needed_libraries({n: each for n, each in fit.solution.items() if n in fit.deployed}))
    specs = [spec for spec in fit.conda.specs if package_name(spec) in names]
    return edges.with_dev_marked(lock, fit.conda.specs, specs, fit.deployed, PYPI_NAMES)


def _entries(fit: Fit) -> list[Entry]:
    return wishes.applying(fit.task.deployed_entries or (), fit.plan.platform, fit.conda.python_version)


def _asked(entries: Sequence[Entry], fit: Fit, solvers: Solvers) -> list[Requirement]:
    lines = [entry for entry in entries if entry.kind == "pip"]
    for entry in entries:
        if entry.kind in wishes.ADDRESSED:
            name = solvers.addressed.get(entry).wheel.name
            lines.append(Entry("pip", f"{name}[{','.join(entry.extras)}]", entry.place))
        elif entry.kind == "conda":
            wheel_name = solvers.wheel_names.get(wishes.name_of(entry))
            lines += [each for each in fit.conda.as_wheels if wishes.name_of(each) == wheel_name]
    return frameworks.for_target(lines, fit.task, fit.plan)[0]


def _added_for(names: set[str], fit: Fit) -> list[str]:
    """What fitting would have added to these packages alone."""
    families = {FRAMEWORK_OF[name] for name in names if name in FRAMEWORK_OF}
    provided = {name for package in fit.conda.packages for name in package.provides}
    lines = [line for each in fit.gpu_support if each.framework in families for line in each.requirements]
    lines += [line for line, family in fit.completions.items() if family in {"", *families} and line not in provided]
    versions = {name: version for name, version in fit.versions.items() if name in names}
    return lines + [name for name in frameworks.conveniences(fit.task, fit.plan, versions) if name not in fit.direct]
