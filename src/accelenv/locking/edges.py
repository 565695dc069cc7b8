"""What a lock records beside its packages: which needs which, and which are only for development."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from packaging.requirements import Requirement

from accelenv.knowledge.names import canonical_name
from accelenv.model.graph import Graph
from accelenv.model.lock import Lock
from accelenv.project.wheel_lock import Wheel
from accelenv.tools import uv_resolving
from accelenv.tools.uv import Uv
from accelenv.tools.uv_resolving import Problem


class Solved:
    """A problem that uv has solved, which it can be asked more about. The versions stay as they are."""

    def __init__(self, uv: Uv, problem: Problem, versions: Mapping[str, str]) -> None:
        self._uv, self._versions = replace(uv, refresh=False, reuse_listings=True), versions
        self._problem = problem._replace(preferred=[f"{name}=={version}" for name, version in versions.items()])

    def requires(self, wheels: Iterable[Wheel], provided: Collection[str]) -> dict[str, list[str]]:
        """For each wheel, the distributions that it needs. `provided` are conda's."""
        needs: dict[str, set[str]] = {name: set() for name in self._versions}
        for name, dependents in uv_resolving.dependents(self._uv, self._problem).items():
            for dependent in dependents & set(needs):
                needs[dependent].add(name)
        names = [wheel.name for wheel in wheels]
        locked = {*names, *provided}
        found = {}
        for name in names:
            # What isn't locked stood in for another, as `tensorflow` does for tensorflow-cpu.
            real = (needs.get(each, set()) if each not in locked else {each} for each in needs.get(name, ()))
            found[name] = sorted(set().union(*real) & locked - {name})
        return found

    def needed_for(self, requirements: Iterable[Requirement]) -> set[str]:
        """The part of the solution that these need. Only the resolver knows what each extra brings."""
        lines = [
            f"{each.name}[{','.join(sorted(each.extras))}]" + (f" @ {each.url} " if each.url else "") + marker
            for each in requirements
            for marker in [f"; {each.marker}" if each.marker else ""]
            if canonical_name(each.name) in self._versions
        ]
        packages, output = uv_resolving.try_to_resolve(self._uv, self._problem._replace(requirements=lines))
        if packages is None:
            raise self._uv.failure(output)
        return {package["name"] for package in packages}


def with_dev_marked(
    lock: Lock,
    conda_specs: Iterable[str],
    deployed_conda_specs: Iterable[str],
    deployed_distributions: Iterable[str],
    wheel_names: Mapping[str, str] = {},
) -> Lock:
    """Marks what isn't deployed. The distributions come from `Solved.needed_for`."""
    graph = Graph(lock, wheel_names)
    wheels = {wheel.name for wheel in lock.pip.wheels}
    deployed = graph.of_distributions(deployed_distributions)
    # What a conda package needed before a wheel took its place. Nothing tells whose it is, so it is kept.
    unclaimed = set(graph.nodes) - graph.closure(wheels | graph.of_conda_specs(conda_specs))
    kept = graph.closure(deployed | unclaimed | graph.of_conda_specs(deployed_conda_specs), leaves=deployed & wheels)
    of_conda = {node.package.name for name, node in graph.nodes.items() if name not in kept and name not in wheels}
    return lock._replace(pip=lock.pip._replace(dev=frozenset(wheels - kept), dev_conda=frozenset(of_conda)))
