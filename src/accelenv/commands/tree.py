"""`accelenv tree` and `accelenv why`. They read the lock and the project's files, and nothing else."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from accelenv.base import messages
from accelenv.base.errors import BadInput, CheckFailed
from accelenv.commands import asked
from accelenv.commands.choosing import choose_target
from accelenv.commands.targets import nearest_lock
from accelenv.knowledge.names import canonical_name
from accelenv.model.graph import Graph
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel
from accelenv.project.workspace import Workspace

FORMAT = 1


def tree(
    workspace: Workspace, target: str, platform: str | None, packages: Sequence[str], invert: bool, depth: int | None
) -> dict[str, Any]:
    """The document is flat, so that a cycle is no special case: `roots`, and each package that they lead to."""
    lock = nearest_lock(workspace, choose_target(workspace, target), platform)
    workspace.locks.require_fresh(lock)
    if not lock.has_edges:
        raise lack_of_edges(lock, workspace)
    graph = Graph(lock)
    lines = [each for each in asked.lines_for(lock, graph, workspace) if not each.is_only_a_limit]
    children = graph.required_by if invert else graph.requires
    if packages:
        roots = list(dict.fromkeys(_find(name, graph, lock) for name in packages))
    else:
        parents = graph.requires if invert else graph.required_by
        roots = _roots([] if invert else [each.node for each in lines], parents, children)
    rows = [
        {
            "name": name,
            "version": node.version,
            "conda_name": None if isinstance(node.package, Wheel) else node.package.name,
            "dev": node.is_dev,
            "asked_by": list(dict.fromkeys(each.entry.place for each in lines if each.node == name)),
            "requires": graph.requires[name],
            "required_by": graph.required_by[name],
        }
        for name in sorted(_within(depth, roots, children))
        for node in [graph.nodes[name]]
    ]
    where = {"target": lock.target.name, "platform": lock.platform.name}
    return {"format": FORMAT, **where, "inverted": invert, "roots": roots, "packages": rows}


def why(workspace: Workspace, package: str, target: str, platform: str | None) -> dict[str, Any]:
    return tree(workspace, target, platform, [package], invert=True, depth=None)


def lack_of_edges(lock: Lock, workspace: Workspace) -> CheckFailed:
    return CheckFailed(
        f"The lock of {lock} doesn't say what its wheels need, as an earlier accelenv wrote it.",
        f"Run `accelenv lock{' --repair' * bool(workspace.project)}`, which adds that and keeps the versions.",
    )


def _find(text: str, graph: Graph, lock: Lock) -> str:
    if found := graph.find(text):
        return found
    close = difflib.get_close_matches(canonical_name(text[:100]), graph.nodes, 3)
    guess = f"Did you mean {messages.either(close)}? " if close else ""
    remedy = f"{guess}`accelenv list {lock.target.name}` shows its packages."
    raise BadInput(f"{text[:100]!r} is not in the lock of {lock}.", remedy)


def _roots(named: Iterable[str], parents: Mapping[str, list[str]], children: Mapping[str, list[str]]) -> list[str]:
    """Those and every package without a parent. A cycle that none of them leads to gets one too."""
    roots = {*named, *(name for name in parents if not parents[name])}
    while left := set(children) - _within(None, roots, children):
        roots.add(min(left))
    return sorted(roots)


def _within(depth: int | None, roots: Iterable[str], children: Mapping[str, list[str]]) -> set[str]:
    found, level = set(roots), set(roots)
    for _ in range(len(children) if depth is None else min(depth, len(children))):
        level = {child for name in level for child in children[name]} - found
        found |= level
    return found
