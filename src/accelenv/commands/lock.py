"""`accelenv lock` and `accelenv export`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from accelenv.base import messages
from accelenv.base.errors import BadInput, SourceUnavailable
from accelenv.commands import asked, changes, outdated, projects
from accelenv.commands.choosing import choose_target, lock_if_new, require_current_locks
from accelenv.commands.steering import SteeringFlags
from accelenv.commands.targets import nearest_lock
from accelenv.knowledge.names import canonical_name
from accelenv.model.lock import Lock, variants
from accelenv.model.variant import Variant
from accelenv.network.sources import Sources
from accelenv.project import freshness, update
from accelenv.project import settings as project_settings
from accelenv.project.editing import Pyproject
from accelenv.project.export import WRITERS
from accelenv.project.projects import Project
from accelenv.project.update import Upgrade
from accelenv.project.workspace import Workspace


def check(workspace: Workspace, names: Sequence[str]) -> list[str]:
    require_current_locks(workspace)
    selected = _variants_of(workspace, names)
    update.check(selected)
    return [f"{variant}: up to date" for variant in selected]


def relock(
    workspace: Workspace,
    names: Sequence[str],
    upgrade: bool,
    packages: Sequence[str],
    flags: SteeringFlags,
    repair: bool = False,
    edges: bool = False,
) -> list[str]:
    """With `upgrade`, a name that is no target is a package. Returns the lines that tell what changed."""
    if workspace.project:
        return _relock_project(workspace.project, workspace, names, upgrade, packages, flags, repair, edges)
    if repair:
        raise BadInput("--repair mends a project's locks, and this folder is in no project.", "Run it in the project.")
    if any(flags):
        raise BadInput("Those flags steer a project, and this folder is in none.", "Give them to `accelenv init`.")
    if upgrade:
        known = (*workspace.targets, "auto")
        packages = [*packages, *(name for name in names if name not in known)]
        names = [name for name in names if name in known]
    wanted = Upgrade(upgrade and not packages, frozenset(map(canonical_name, packages)), edges)
    selected = _variants_of(workspace, names)
    return update.update(selected, wanted, workspace) + _held_back(map(Lock.load, selected), wanted, workspace)


def export(workspace: Workspace, name: str, form: str, platform: str | None, with_dev: bool = False) -> str:
    lock_if_new(workspace)
    target = choose_target(workspace, name)
    if target.warning:
        messages.warn(target.warning)
    project_settings.warn_of_apt_packages(workspace.project, target.name)
    lock = nearest_lock(target, platform)
    if lock.has_dev and not with_dev:
        messages.report("the development packages are left out; `--dev` takes them too")
        lock = lock.without_dev()
    return WRITERS[form](
        lock, freshness.require_fresh(lock), Sources.from_settings(workspace.environ, workspace.project)
    )


def _variants_of(workspace: Workspace, names: Sequence[str]) -> list[Variant]:
    named = (choose_target(workspace, name) for name in names)
    chosen = {target.name: target for target in named} or workspace.targets
    return [variant for target in chosen.values() for variant in variants(target)]


def _relock_project(
    project: Project,
    workspace: Workspace,
    names: Sequence[str],
    upgrade: bool,
    packages: Sequence[str],
    flags: SteeringFlags,
    repair: bool,
    edges: bool,
) -> list[str]:
    known = [choice.name for choice in project_settings.choices(project)]
    others = [name for name in names if name not in (*known, "auto")]
    if others and not upgrade:
        raise BadInput(f"The project has no target {others[0]!r}.", f"It has {', '.join(known)}.")
    wanted = frozenset(map(canonical_name, (*packages, *others)))
    file = Pyproject(project.root)
    earliest = flags.write_to(file)
    request, only = Upgrade(upgrade and not wanted, wanted, edges), set(names) & set(known)
    lines = projects.apply(workspace, file, request, only, last_commit=earliest, repair=repair)
    if edges:  # "unchanged" speaks of the packages
        lines.append("The locks say which package needs which.")
    locks = [lock for (name, _), lock in changes.locks_of(file.project).items() if name in only or not only]
    return lines + _held_back(locks, request, Workspace(workspace.environ, workspace.folder))


def _held_back(locks: Iterable[Lock], upgrade: Upgrade, workspace: Workspace) -> list[str]:
    """A line for each package that was named, and is still not at its newest release."""
    lines, seen = [], set[tuple[str, str, type]]()
    for lock in locks if upgrade.packages else ():
        graph = asked.graph_of(lock)
        nodes = [graph.nodes[name] for name in map(graph.find, sorted(upgrade.packages)) if name]
        unseen = {(node.name, node.version, type(node.package)) for node in nodes} - seen
        seen |= unseen
        try:
            found = outdated.of_lock(lock, workspace, {name for name, *_ in unseen})["packages"] if unseen else []
        except SourceUnavailable as error:
            messages.warn(f"Can't tell whether {lock.variant} now has the newest releases. {error.problem}")
            continue
        for row in found:
            reason = messages.some_of(row["held_by"], 3) or "it doesn't fit beside the other packages"
            lines.append(f"{row['name']} is held at {row['version']}, though {row['newest']} is out: {reason}")
    return list(dict.fromkeys(lines))
