"""What the user is told of a relock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from accelenv.base import messages
from accelenv.knowledge.names import is_core, is_gpu_runtime
from accelenv.model.graph import Graph, Node
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel
from accelenv.project.lock_format import Place
from accelenv.project.relocking import Relocked

_MOST_LINES = 12


class RequestedChange(NamedTuple):
    names: Sequence[str]
    is_removal: bool
    is_dev: bool
    only: Sequence[str]  # the targets; all if it is empty


def by_lock(relocked: Relocked, in_full: bool = False) -> list[str]:
    """For `init` and `lock`: each target and platform, with its changes."""
    lines = []
    for place, lock in relocked.after.items():
        if place in relocked.before:
            differences = _differences(relocked.before[place], lock, in_full)
            is_same = not differences and relocked.before[place].digest == lock.digest
            lines += [f"{lock}: {'unchanged' if is_same else 'locked'}", *differences]
        else:
            versions = ", ".join(f"{name} {version}" for name, version in lock.headline_versions.items())
            lines.append(f"{lock}: locked {len(lock.conda) + len(lock.wheels)} packages, with {versions}")
    return lines + [f"{target} ({platform}): unserved" for target, platform in relocked.unserved]


def _differences(old: Lock, new: Lock, in_full: bool) -> list[str]:
    """Of many, only the frameworks and the project's own packages get a line."""
    before, after = (
        {package.name: f"{package.version} {package.build}" for package in lock.conda}
        | {w.name: f"{w.version} {w.sha256[:8]}" if w.git else w.version for w in lock.wheels}
        for lock in (old, new)
    )
    changed = [name for name in sorted(before | after) if before.get(name) != after.get(name)]
    is_short = in_full or len(changed) <= _MOST_LINES
    shown = [name for name in changed if is_short or name in {*old.direct, *new.direct} or _is_framework(name)]
    rest = Counter(
        "added" if name not in before else "removed" if name not in after else "changed"
        for name in changed
        if name not in shown
    )
    lines = [f"  {name}: {before.get(name, 'none')} -> {after.get(name, 'none')}" for name in shown]
    return lines + [f"  {count} more {verb}" for verb, count in sorted(rest.items())]


def _is_framework(name: str) -> bool:
    return is_core(name) and not is_gpu_runtime(name)


def summary(relocked: Relocked, request: RequestedChange) -> list[str]:
    """For `add` and `remove`: each change once, whichever targets and platforms have it."""
    before, after = relocked.before, relocked.after
    asked: dict[str, list[Place]] = {}
    others: dict[str, list[Place]] = {}
    counted: dict[str, set[str]] = {"added": set(), "removed": set()}
    for place, lock in after.items():
        new = Graph(lock)
        old = Graph(before[place]) if place in before else None
        earlier, later, named = _by_identity(old), _by_identity(new), set()
        for text in request.names if place[0] in request.only or not request.only else ():
            found = (graph.nodes[name] for graph in (new, old) if graph and (name := graph.find(text)))
            key = next(map(_identity, found), text)
            named.add(key)
            asked.setdefault(_about_asked(key, earlier.get(key), later.get(key), new, request), []).append(place)
        for key in sorted({*earlier, *later} - named):
            was, now, name = earlier.get(key), later.get(key), key.removeprefix("conda::")
            is_expected = now is None if request.is_removal else was is None
            if is_expected and not _is_framework(name):
                counted["removed" if request.is_removal else "added"].add(name)
            elif line := _change(name, was, now):
                others.setdefault(line, []).append(place)
    if len(others) > _MOST_LINES:
        counted["changed"] = {line.split()[1] for line in others if not _is_framework(line.split()[1])}
        others = {line: places for line, places in others.items() if line.split()[1] not in counted["changed"]}
    lines = [*_placed(asked, after)]
    lines += [f"{len(names)} more package{'s' * (len(names) > 1)} {verb}" for verb, names in counted.items() if names]
    lines += (
        ["also changed:", *(f"  {line}" for line in _placed(dict(sorted(others.items())), after))] if others else []
    )
    return lines + [
        f"{target} ({platform}): unserved" for target, platform in before if (target, platform) not in after
    ]


def _identity(node: Node) -> str:
    """A conda library's name in the graph depends on whether a Python package has that name too."""
    is_python = isinstance(node.package, Wheel) or node.name in node.package.provides
    return node.name if is_python else f"conda::{node.package.name}"


def _by_identity(graph: Graph | None) -> dict[str, Node]:
    return {_identity(node): node for node in graph.nodes.values()} if graph else {}


def _about_asked(key: str, was: Node | None, now: Node | None, graph: Graph, request: RequestedChange) -> str:
    name = key.removeprefix("conda::")
    if now is None:
        return _change(name, was, now) or f"= {name} isn't locked"
    line = _change(name, was, now) or f"= {name} {now.version}"
    if request.is_removal:
        dependents = graph.required_by[now.name]
        return f"{line} stays, {f'for {messages.some_of(dependents)}' if dependents else 'as it is still asked for'}"
    if request.is_dev and not now.is_dev:
        return f"{line}, which images and jobs get too, as the target or another package needs it"
    return line


def _change(name: str, was: Node | None, now: Node | None) -> str:
    if not (was and now):
        return f"+ {name} {now.version}{' (dev)' * now.is_dev}" if now else f"- {name} {was.version}" if was else ""
    if was.package.sha256 != now.package.sha256:
        if type(was.package) is not type(now.package):
            versions = [
                f"{each.version} ({'pip' if isinstance(each.package, Wheel) else 'conda'})" for each in (was, now)
            ]
        elif was.version == now.version:
            versions = [f"{each.version} ({_build(each)})" for each in (was, now)]
        else:
            versions = [was.version, now.version]
        return f"~ {name} {' -> '.join(versions)}{' (dev)' * now.is_dev}"
    if was.is_dev != now.is_dev:
        return f"~ {name} {now.version} is {'now' if now.is_dev else 'no longer'} only for development"
    return ""


def _build(node: Node) -> str:
    package = node.package
    return package.file or package.sha256[:8] if isinstance(package, Wheel) else package.build


def _placed(lines: Mapping[str, list[Place]], every: Mapping[Place, Lock]) -> Iterator[str]:
    """A line that doesn't hold everywhere says where it does."""
    for line, places in lines.items():
        names, platforms = (list(dict.fromkeys(part)) for part in zip(*places, strict=True))
        if set(places) == set(every):
            yield line
        elif set(places) == {each for each in every if each[0] in names}:
            yield f"{line}  [{', '.join(names)}]"
        elif set(places) == {each for each in every if each[1] in platforms}:
            yield f"{line}  [{', '.join(platforms)}]"
        else:
            yield f"{line}  [{', '.join(dict.fromkeys(f'{name} on {platform}' for name, platform in places))}]"
