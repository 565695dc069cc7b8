"""`accelenv lock` and `accelenv export`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from accelenv.base import lease, messages
from accelenv.base.errors import BadInput, CheckFailed, SourceUnavailable
from accelenv.commands import changes, outdated, projects
from accelenv.commands.choosing import choose_target, lock_if_new, require_current_locks
from accelenv.commands.option_flags import OptionFlags
from accelenv.commands.targets import nearest_lock
from accelenv.knowledge.names import canonical_name
from accelenv.knowledge.packages import FRAMEWORK_OF
from accelenv.locking.request import Upgrade
from accelenv.model.graph import Graph
from accelenv.model.lock import Lock
from accelenv.project import pylock, relocking
from accelenv.project import settings as project_settings
from accelenv.project.editing import Pyproject
from accelenv.project.export import WRITERS
from accelenv.project.lock_format import Place
from accelenv.project.target_folder import TargetFolder
from accelenv.project.workspace import Workspace


def check(workspace: Workspace, names: Sequence[str]) -> list[str]:
    require_current_locks(workspace)
    places, locks = _places_of(workspace, names), workspace.locks
    if not workspace.project:
        folder = TargetFolder(locks.path)
        if stale := {place: problems for place in places if (problems := folder.problems(*place))}:
            lines = [f"The lock of {name} ({on}) is stale: {'; '.join(each)}." for (name, on), each in stale.items()]
            remedy = f"Run `accelenv lock {' '.join(dict.fromkeys(name for name, _ in stale))}`."
            raise CheckFailed("\n".join(lines), remedy)
    return [f"{locks.lock(*place)}: up to date" for place in places]


def relock(
    workspace: Workspace,
    names: Sequence[str],
    upgrade: bool,
    packages: Sequence[str],
    flags: OptionFlags,
    repair: bool,
    dry_run: bool = False,
) -> list[str]:
    """With `upgrade`, a name that is no target is a package. Returns the lines that tell what changed."""
    project = workspace.project
    known = [each.name for each in project_settings.targets(project)] if project else list(workspace.targets)
    if upgrade:
        packages = [*packages, *(name for name in names if name not in (*known, "auto"))]
        names = [name for name in names if name in (*known, "auto")]
    wanted = Upgrade(upgrade and not packages, frozenset(map(canonical_name, packages)))
    if project:
        if others := [name for name in names if name not in (*known, "auto")]:
            raise BadInput(f"The project has no target {others[0]!r}.", f"It has {', '.join(known)}.")
        file, only = Pyproject(project.root), set(names) & set(known)
        earliest = flags.write_to(file)
        relocked = projects.apply(workspace, file, wanted, only, last_commit=earliest, repair=repair, dry_run=dry_run)
        if relocked.as_of:
            messages.report(f"solved as of {relocked.as_of}, the first date from {earliest} on that fits")
        locks = [lock for lock in relocked.after.values() if lock.target.name in only or not only]
    else:
        if repair:
            raise BadInput(
                "--repair mends a project's lock, and this folder is in no project.", "Run it in the project."
            )
        if any(flags):
            raise BadInput("Those flags steer a project, and this folder is in none.", "Give them to `accelenv init`.")
        folder = TargetFolder(workspace.shipped.path)
        relocked = relocking.relock_targets(folder, _places_of(workspace, names), wanted, workspace, dry_run)
        locks = list(relocked.after.values())
    if dry_run:
        messages.say("this is a dry run: no file has changed")
        return changes.by_lock(relocked, in_full=True)
    return changes.by_lock(relocked) + _held_back(locks, wanted, Workspace(workspace.environ, workspace.folder))


def export(
    workspace: Workspace, name: str, form: str, platform: str | None, with_dev: bool = False, any_address: bool = False
) -> str:
    lock_if_new(workspace)
    target = choose_target(workspace, name)
    if target.warning:
        messages.warn(target.warning)
    project_settings.warn_of_apt_packages(workspace.project, target.name)
    lock = nearest_lock(workspace, target, platform)
    if lock.has_dev and not with_dev:
        messages.report("the development packages are left out; `--dev` takes them too")
        lock = lock.without_dev()
    workspace.locks.require_fresh(lock)
    if form == "pylock":
        with lease.hold(workspace.home) as held:
            return pylock.text(lock, held, workspace.sources, any_address)
    return WRITERS[form](lock, workspace.sources)


def _places_of(workspace: Workspace, names: Sequence[str]) -> list[Place]:
    named = (choose_target(workspace, name) for name in names)
    chosen = {target.name: target for target in named} or workspace.targets
    return [(name, platform) for name, target in chosen.items() for platform in target.platforms]


def _held_back(locks: Iterable[Lock], upgrade: Upgrade, workspace: Workspace) -> list[str]:
    """A line for each package that was named, or else each framework, that is still not at its newest release."""
    lines, seen = [], set[tuple[str, str, type]]()
    for lock in locks if upgrade.packages or (upgrade.everything and workspace.project) else ():
        graph = Graph(lock)
        nodes = [graph.nodes[name] for name in map(graph.find, sorted(upgrade.packages or FRAMEWORK_OF)) if name]
        unseen = {(node.name, node.version, type(node.package)) for node in nodes} - seen
        seen |= unseen
        try:
            found = outdated.of_lock(lock, workspace, {name for name, *_ in unseen})["packages"] if unseen else []
        except SourceUnavailable as error:
            messages.warn(f"Can't tell whether {lock} now has the newest releases. {error.problem}")
            continue
        for row in found:
            reason = messages.some_of(row["held_by"], 3) or "it doesn't fit beside the other packages"
            lines.append(f"{row['name']} is held at {row['version']}, though {row['newest']} is out: {reason}")
    return list(dict.fromkeys(lines))
