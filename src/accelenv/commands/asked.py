"""The lines that ask for a lock's packages: those of a project's settings and files, or of a target's definition."""

from __future__ import annotations

from typing import NamedTuple

from accelenv.knowledge.packages import FRAMEWORK_OF, PYPI_NAMES
from accelenv.locking.requirements import Requirements
from accelenv.model.graph import Graph
from accelenv.model.lock import Lock
from accelenv.model.requirement import Requirement, applying
from accelenv.project import settings as project_settings
from accelenv.project.adoption import own_definition
from accelenv.project.freshness import dependencies_of
from accelenv.project.workspace import Workspace


class DirectRequirement(NamedTuple):
    node: str
    entry: Requirement
    is_only_a_limit: bool  # it bounds the version, and doesn't bring the package


def lines_for(lock: Lock, graph: Graph, workspace: Workspace) -> list[DirectRequirement]:
    found = []
    for entry in applying(_entries(lock, workspace), lock.platform, lock.python_version):
        if entry.kind in ("conda", "python"):
            nodes = graph.of_conda_specs([entry.text if entry.kind == "conda" else "python"])
        else:
            unnamed = [wheel.name for wheel in lock.wheels if _comes_from(entry, wheel.path or wheel.url or wheel.git)]
            nodes = graph.of_distributions([entry.package]) or graph.of_distributions(unnamed)
        for node in nodes:
            # The target names every framework, also one that a project has only because another package needs it.
            is_recorded = lock.fitted and entry.origin == "target" and node in FRAMEWORK_OF
            is_limit = entry.kind in ("constraint", "override", "exclusion", "python")
            found.append(DirectRequirement(node, entry, is_limit or (is_recorded and bool(graph.required_by[node]))))
    return list(dict.fromkeys(found))


def _comes_from(entry: Requirement, address: str) -> bool:
    """A line may give only an address, and a branch where the lock has a commit."""
    return entry.has_address and bool(address) and entry.text.startswith(address.rpartition("@")[0] or address)


def _entries(lock: Lock, workspace: Workspace) -> list[Requirement]:
    project, name, own = workspace.project, lock.target.name, []
    if project:
        settings = next(each for each in project_settings.targets(project) if each.name == name)
        of_files = dependencies_of(project, workspace.environ)
        lines = [*of_files.entries, *of_files.dev_entries, *settings.requirements, *settings.dev_requirements]
        own = Requirements(lines, project_settings.options(project)).entries
        definition = own_definition(settings, workspace.locks.definition(settings.origin, lock.platform.name))
    else:
        definition = workspace.locks.definition(name, lock.platform.name)
    place = f"the {name} target"
    of_target = [Requirement("conda", text, place, origin="target") for text in definition.conda]
    of_target += [Requirement.of_pip(text, place, "target") for text in definition.pip]
    if not lock.fitted:
        return own + of_target
    # For a project, the target's versions are only defaults.
    named = {*(each.package for each in own), *lock.direct}
    rest = [each for each in of_target if PYPI_NAMES.get(each.package, each.package) not in named]
    return own + [each if each.has_address else each._replace(text=each.package) for each in rest]
