"""Telling which packages of a fit are there only for development."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.requirements import Requirement as Pep508

from accelenv.knowledge.names import CONDA_TORCH, package_name
from accelenv.knowledge.packages import FRAMEWORK_OF, TENSORFLOWS
from accelenv.locking import compatibility, frameworks
from accelenv.locking.attempt import Fit
from accelenv.locking.task import Tools
from accelenv.model.graph import Graph
from accelenv.model.lock import Lock
from accelenv.model.requirement import Requirement, applying


def deployed(fit: Fit, tools: Tools) -> set[str] | None:
    """The distributions that are needed without the development packages. None if the project has none."""
    if fit.task.deployed_entries is None:
        return None
    asked = _asked(_entries(fit), fit, tools)
    lines = [*map(str, asked), *frameworks.from_target(fit.task, fit.plan, asked)]
    if set(map(package_name, lines)) & set(TENSORFLOWS):
        lines += TENSORFLOWS  # under whichever name it was locked
    lines += _added_for(fit.resolver.needed_for(fit.solution, lines), fit)
    return fit.resolver.needed_for(fit.solution, lines)


def marked(lock: Lock, fit: Fit) -> Lock:
    if fit.deployed is None:
        return lock
    # conda's torch is kept as the distribution that it provides, if that is needed.
    names = {package_name(spec) for spec in fit.task.definition.conda} - {CONDA_TORCH, *FRAMEWORK_OF}
    names |= {"python", *(entry.package for entry in _entries(fit) if entry.kind == "conda")}
    names |= set(compatibility.needed_libraries({n: each for n, each in fit.solution.items() if n in fit.deployed}))
    specs = [spec for spec in fit.conda.specs if package_name(spec) in names]
    graph, wheels = Graph(lock), {wheel.name for wheel in lock.wheels}
    needed = graph.of_distributions(fit.deployed)
    # What a conda package needed before a wheel took its place. Nothing tells whose it is, so it is kept.
    unclaimed = set(graph.nodes) - graph.closure(wheels | graph.of_conda_specs(fit.conda.specs))
    kept = graph.closure(needed | unclaimed | graph.of_conda_specs(specs), leaves=needed & wheels)
    of_conda = {node.package.name for name, node in graph.nodes.items() if name not in kept and name not in wheels}
    return lock._replace(dev=frozenset(wheels - kept), dev_conda=frozenset(of_conda))


def _entries(fit: Fit) -> list[Requirement]:
    return applying(fit.task.deployed_entries or (), fit.plan.platform, fit.conda.python_version)


def _asked(entries: Sequence[Requirement], fit: Fit, tools: Tools) -> list[Pep508]:
    lines = [entry for entry in entries if entry.kind == "pip"]
    for entry in entries:
        if entry.has_address:
            name = tools.addressed.get(entry).wheel.name
            lines.append(Requirement("pip", f"{name}[{','.join(entry.extras)}]", entry.place))
        elif entry.kind == "conda":
            wheel_name = tools.wheel_names.get(entry.package)
            lines += [each for each in fit.conda.as_wheels if each.package == wheel_name]
    return frameworks.for_target(lines, fit.task, fit.plan)[0]


def _added_for(names: set[str], fit: Fit) -> list[str]:
    """What fitting would have added to these packages alone."""
    families = {FRAMEWORK_OF[name] for name in names if name in FRAMEWORK_OF}
    provided = {name for package in fit.conda.packages for name in package.provides}
    lines = [line for each in fit.gpu_support if each.framework in families for line in each.requirements]
    lines += [line for line, family in fit.completions.items() if family in {"", *families} and line not in provided]
    versions = {name: version for name, version in fit.versions.items() if name in names}
    return lines + [name for name in frameworks.conveniences(fit.task, fit.plan, versions) if name not in fit.direct]
