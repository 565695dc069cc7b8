"""The lines that ask for a lock's packages: those of a project's settings and files, or of a target's spec."""

from __future__ import annotations

from typing import NamedTuple

from packaging.requirements import Requirement

from accelenv.knowledge.names import package_name
from accelenv.knowledge.packages import FRAMEWORK_OF, PYPI_NAMES
from accelenv.locking import requirements as wishes
from accelenv.model import definition as specs
from accelenv.model.graph import Graph
from accelenv.model.lock import Lock
from accelenv.model.requirement import Entry
from accelenv.project import settings as project_settings
from accelenv.project.workspace import Workspace


class Asked(NamedTuple):
    node: str
    entry: Entry
    is_only_a_limit: bool  # it bounds the version, and doesn't bring the package


def graph_of(lock: Lock) -> Graph:
    return Graph(lock, PYPI_NAMES)


def lines_for(lock: Lock, graph: Graph, workspace: Workspace) -> list[Asked]:
    entries = _entries(lock, workspace)
    found = []
    for entry in wishes.applying(entries, lock.variant.platform, lock.conda.python_version):
        if entry.kind in ("conda", "python"):
            nodes = graph.of_conda_specs([entry.text if entry.kind == "conda" else "python"])
        else:
            unnamed = [
                wheel.name for wheel in lock.pip.wheels if _comes_from(entry, wheel.path or wheel.url or wheel.git)
            ]
            nodes = graph.of_distributions([wishes.name_of(entry)]) or graph.of_distributions(unnamed)
        for node in nodes:
            # A fitted spec lists every framework, also one that is there only because another package needs it.
            is_recorded = lock.variant.target.fitted and entry.place == _place(lock) and node in FRAMEWORK_OF
            is_limit = entry.kind in ("constraint", "override", "python")
            found.append(Asked(node, entry, is_limit or (is_recorded and bool(graph.required_by[node]))))
    return list(dict.fromkeys(found))


def _place(lock: Lock) -> str:
    return f"the {lock.variant.target.name} target"


def _comes_from(entry: Entry, address: str) -> bool:
    """A line may give only an address, and a branch where the lock has a commit."""
    return (
        entry.kind in wishes.ADDRESSED
        and bool(address)
        and entry.text.startswith(address.rpartition("@")[0] or address)
    )


def _entries(lock: Lock, workspace: Workspace) -> list[Entry]:
    target, project, spec = lock.variant.target, workspace.project, specs.load(lock.variant)
    own: list[Entry] = []
    if project:
        choice = next(each for each in project_settings.choices(project) if each.name == target.name).with_dev()
        if project.is_fitted:
            steering = project_settings.steering(project)
            own = wishes.gather(wishes.read(project, steering, workspace.environ), steering, choice).entries
        else:
            own = [
                *map(wishes.entry_of_setting, choice.wheels),
                *(Entry("conda", each, wishes.SETTINGS) for each in choice.conda),
            ]
    place = _place(lock)
    of_spec = [Entry("conda", text, place) for text in spec.conda]
    of_spec += [wishes.entry_of_setting(str(each))._replace(place=place) for each in spec.pip]
    if not target.fitted:
        texts = {str(Requirement(each.text)) if each.kind == "pip" else each.text for each in own}
        return own + [each for each in of_spec if each.text not in texts]
    # A fitted spec only records the versions that were chosen.
    named = {*map(wishes.name_of, own), *target.direct}
    rest = [each for each in of_spec if PYPI_NAMES.get(wishes.name_of(each), wishes.name_of(each)) not in named]
    return own + [each._replace(text=package_name(each.text)) if each.kind == "pip" else each for each in rest]
