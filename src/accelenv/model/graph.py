"""Which package of a lock needs which, across conda's packages and the wheels."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from accelenv.knowledge.names import TENSORFLOWS, canonical_name
from accelenv.knowledge.packages import PYPI_NAMES
from accelenv.model.lock import Lock
from accelenv.model.packages import CondaPackage, Wheel, conda_name


class Node(NamedTuple):
    name: str  # a Python package has its name on PyPI, also where conda brings it
    version: str
    package: CondaPackage | Wheel
    is_dev: bool


class Graph:
    def __init__(self, lock: Lock) -> None:
        self.nodes = {w.name: Node(w.name, w.version, w, w.name in lock.dev) for w in lock.wheels}
        self._of_distribution = {name: name for name in self.nodes}
        self._of_conda: dict[str, str] = {}
        taken = set(lock.distributions)
        for package in lock.conda:
            node = self._conda_node(package, taken, package.name in lock.dev_conda)
            self.nodes[node.name], self._of_conda[package.name] = node, node.name
            for name in package.provides:
                self._of_distribution.setdefault(name, node.name)
        self.requires: dict[str, list[str]] = {}
        self.required_by: dict[str, list[str]] = {name: [] for name in self.nodes}
        for name, (_, _, each, _) in sorted(self.nodes.items()):
            if isinstance(each, Wheel):
                needed = self.of_distributions(lock.requires.get(name, ()))
            else:
                needed = self.of_conda_specs(each.depends)
            self.requires[name] = sorted(needed - {name})
            for other in self.requires[name]:
                self.required_by[other].append(name)

    def _conda_node(self, package: CondaPackage, taken: set[str], is_dev: bool) -> Node:
        own = canonical_name(package.name)
        name = next(iter(package.provides)) if len(package.provides) == 1 else own
        if name in package.provides and name not in self.nodes:
            return Node(name, package.provides[name], package, is_dev)
        # A library can share its name with an unrelated Python package, as ffmpeg does.
        return Node(f"conda::{package.name}" if own in taken else package.name, package.version, package, is_dev)

    def of_distributions(self, names: Iterable[str]) -> set[str]:
        """Those that the lock lacks are left out. One of TensorFlow's names serves for the others."""
        found = set()
        for name in map(canonical_name, names):
            spellings = (name, *(TENSORFLOWS if name in TENSORFLOWS else ()))
            found |= set([self._of_distribution[each] for each in spellings if each in self._of_distribution][:1])
        return found

    def of_conda_specs(self, specs: Iterable[str]) -> set[str]:
        found = set()
        for name in map(conda_name, specs):
            if name in self._of_conda:
                found.add(self._of_conda[name])
            else:  # a wheel can serve a conda package
                found |= self.of_distributions([PYPI_NAMES.get(canonical_name(name), name)])
        return found

    def find(self, text: str) -> str | None:
        """The node that a user means, in any spelling of PyPI's name or of conda's."""
        name = text.strip().removeprefix("conda::")
        alike = {node for each, node in self._of_conda.items() if canonical_name(each) == canonical_name(name)}
        of_python = set() if text.startswith("conda::") else self.of_distributions([name])
        exact = self.of_conda_specs([name]) if conda_name(name) == name.lower() else set()
        return min(of_python or exact or alike, default=None)

    def closure(self, names: Iterable[str], leaves: Collection[str] = ()) -> set[str]:
        """The nodes and all that they need. What the `leaves` need isn't followed."""
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += () if name in leaves else self.requires[name]
        return found
