"""`accelenv outdated`: the packages of a lock that have a newer release, and what holds each one back."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from accelenv.base import lease, messages, progress
from accelenv.base.errors import AccelenvError, SourceUnavailable
from accelenv.base.home import Home
from accelenv.commands import asked
from accelenv.commands.choosing import choose_target
from accelenv.commands.targets import nearest_lock
from accelenv.commands.tree import lack_of_edges
from accelenv.knowledge.packages import FRAMEWORK_OF
from accelenv.locking.conda_side import admits
from accelenv.locking.newest import Newest, Newests
from accelenv.model.graph import Graph, Node
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel, conda_name
from accelenv.model.requirement import Requirement
from accelenv.project import settings as project_settings
from accelenv.project.workspace import Workspace

FORMAT = 1


def outdated(workspace: Workspace, target: str, platform: str | None) -> dict[str, Any]:
    lock = nearest_lock(workspace, choose_target(workspace, target), platform)
    workspace.locks.require_fresh(lock)
    if not lock.has_edges:
        messages.warn(f"Other packages' limits aren't shown. {lack_of_edges(lock, workspace)}")
    return of_lock(lock, workspace)


def of_lock(lock: Lock, workspace: Workspace, only: Collection[str] = ()) -> dict[str, Any]:
    """`only` has nodes of the lock's graph."""
    # In a home of its own, so that a question neither writes in the user's nor waits for an install.
    with (
        tempfile.TemporaryDirectory(prefix="accelenv-") as folder,
        lease.hold(Home(Path(folder))) as held,
        progress.step(f"asking for the newest releases for {lock}"),
    ):
        survey = _Survey(lock, workspace, Newests(lock, held, workspace.sources))
        return survey.document(only)


class _Survey:
    def __init__(self, lock: Lock, workspace: Workspace, newests: Newests) -> None:
        self._lock, self._project, self._newests = lock, workspace.project, newests
        self._graph = Graph(lock)
        self._asked = asked.lines_for(lock, self._graph, workspace)
        self._tested = _tested_versions(lock, workspace)
        self._requirements: dict[str, list[Pep508] | None] = {}

    def document(self, only: Collection[str]) -> dict[str, Any]:
        nodes = [node for name, node in sorted(self._graph.nodes.items()) if name in only or not only]
        wheels = {node.name: node.package for node in nodes if isinstance(node.package, Wheel)}
        of_conda = {node.name: node.package for node in nodes if not isinstance(node.package, Wheel)}
        listed = {name: wheel for name, wheel in wheels.items() if wheel.is_from_index}
        answers = dict(zip(listed, self._newests.of_wheels([*listed.values()]), strict=True))
        answers |= zip(of_conda, self._newests.of_conda([*of_conda.values()]), strict=True)
        for names, source in ((listed, "Python index"), (of_conda, "conda channel")):
            if names and not any(answers[name] for name in names):
                problem = (
                    f"The {source} lists none of {messages.some_of(names)}, so nothing is known of newer releases."
                )
                raise SourceUnavailable(problem, "Check its address and its login.")
        unchecked = {name: "it comes from no index" for name in wheels if name not in listed}
        unchecked |= {name: "its index or channel doesn't list it" for name in answers if not answers[name]}
        behind = {name: newest for name, newest in sorted(answers.items()) if newest and newest.is_newer}
        self._read_requirements({each for name in behind for each in self._graph.required_by[name]})
        return {
            "format": FORMAT,
            "target": self._lock.target.name,
            "platform": self._lock.platform.name,
            "packages": [self._row(self._graph.nodes[name], newest) for name, newest in behind.items()],
            "unchecked": unchecked,
            "limits_unread": sorted(name for name, found in self._requirements.items() if found is None),
        }

    def _read_requirements(self, names: set[str]) -> None:
        wheels = [wheel for wheel in self._lock.wheels if wheel.name in names]
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(self._newests.requirements, wheels)
            self._requirements = {wheel.name: lines for wheel, lines in zip(wheels, found, strict=True)}

    def _row(self, node: Node, newest: Newest) -> dict[str, Any]:
        holds = [*self._lines(node, newest.version), *self._policy(node), *self._dependents(node, newest.version)]
        return {
            "name": node.name,
            "version": node.package.version,
            "newest": newest.version,
            "conda_name": None if isinstance(node.package, Wheel) else node.package.name,
            "dev": node.is_dev,
            "held_by": list(dict.fromkeys(filter(None, [*holds, newest.obstacle]))),
        }

    def _lines(self, node: Node, newest: str) -> Iterator[str]:
        for entry in (each.entry for each in self._asked if each.node == node.name):
            if entry.kind == "conda":
                is_limit = not admits(entry.text, newest)
            elif entry.kind == "python":
                is_limit = _excludes(SpecifierSet(entry.text), newest)
            else:
                is_limit = not entry.has_address and _excludes(Pep508(entry.text).specifier, newest)
            if is_limit:
                yield f"{entry.place} asks for {'python' if entry.kind == 'python' else ''}{entry.text}"

    def _dependents(self, node: Node, newest: str) -> Iterator[str]:
        for package in self._lock.conda:
            for spec in (*package.depends, *package.constrains):
                is_about_it = not isinstance(node.package, Wheel) and conda_name(spec) == node.package.name
                if is_about_it and not admits(spec, newest):
                    yield f"{package.name} needs {spec}"
        for name in self._graph.required_by[node.name]:
            lines = [
                line
                for line in self._requirements.get(name) or ()
                if self._graph.of_distributions([line.name]) == {node.name}
                and not _excludes(line.specifier, node.version)
            ]
            # The lock doesn't say which extras were taken. If no plain line explains the edge, an extra does.
            plain = [line for line in lines if self._applies(line, "")]
            optional = [line for line in lines if any(self._applies(line, extra) for extra in _extras_of(line))]
            for line in plain or optional:
                if _excludes(line.specifier, newest):
                    yield f"{name} needs {line.name}{line.specifier}"

    def _applies(self, line: Pep508, extra: str) -> bool:
        platform, python = self._lock.platform, self._lock.python_version
        return Requirement("pip", str(line), "").applies(platform, python, extra)

    def _policy(self, node: Node) -> Iterator[str]:
        """What accelenv's own rules hold in a project."""
        if not self._project:
            return
        options = project_settings.options(self._project)
        if options.as_of and isinstance(node.package, Wheel):
            yield f"`as-of` takes no release after {options.as_of}"
        if node.name in FRAMEWORK_OF and not options.latest and self._tested.get(node.name) == node.version:
            yield "it is the target's tested version: `accelenv lock --latest` goes past it"


def _tested_versions(lock: Lock, workspace: Workspace) -> dict[str, str]:
    try:
        return workspace.shipped.for_machine(lock.target.based_on or lock.target.name, lock.platform.name).distributions
    except AccelenvError:  # this accelenv no longer has the target
        return {}


def _extras_of(line: Pep508) -> list[str]:
    return re.findall(r'extra == "([^"]+)"', str(line.marker))


def _excludes(versions: SpecifierSet, version: str) -> bool:
    try:
        return not versions.contains(Version(version), prereleases=True)
    except InvalidVersion:  # one of conda's
        return False
