"""The definitions of a project's targets. It adopts them from accelenv once, so a newer accelenv changes nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from accelenv.base.errors import AccelenvError, BadInput
from accelenv.knowledge.names import package_name, plain_name
from accelenv.model import targets
from accelenv.model.definition import Definition
from accelenv.model.lock import Lock
from accelenv.model.targets import Target
from accelenv.project.lock_format import Place
from accelenv.project.locks import Locks
from accelenv.project.settings import ROW_KEYS, TargetSettings, index_as_locked


def adopt(name: str, earlier: Mapping[Place, Definition], shipped: Locks, refresh: bool) -> dict[str, Definition]:
    """One of accelenv's targets, by platform. With `refresh`, as this accelenv has it, if it still does."""
    kept = {platform: each for (target, platform), each in earlier.items() if target == name}
    is_complete = bool(kept) and all(set(each.target.platforms) == set(kept) for each in kept.values())
    if is_complete and not (refresh and name in shipped.targets):
        return kept
    return {platform: shipped.definition(name, platform) for platform in targets.pick(name, shipped.targets).platforms}


def as_shipped(adopted: Definition, shipped: Locks) -> tuple[Definition, Lock | None]:
    """If this accelenv's target still asks for the same, its lock spares solving that."""
    place = adopted.target.name, adopted.platform.name
    with contextlib.suppress(AccelenvError):
        current = shipped.definition(*place)
        if current.asks_the_same_as(adopted):
            adopted = adopted._replace(reported=current.reported)
            shipped.require_fresh(lock := shipped.lock(*place))
            return adopted, lock
    return adopted, None


def own_target(settings: TargetSettings, origin: Target) -> Target:
    """The target that `[tool.accelenv.target.NAME]` defines, if it has a `from`."""
    own, row = settings.own, origin.as_row()
    if not own:
        return origin
    row |= {"summary": f"the project's own, from {origin.name}", "based_on": origin.name, "shared_versions": False}
    for key in ("backends", "on_device"):
        row[key] = [name for name in row[key] if name not in own.get("without", ())]
    if index := own.get("index"):
        row["index"] = {**index, "url": index_as_locked(index["url"])}
    target = targets.from_row(settings.name, row | {key: own[key] for key in ROW_KEYS if key in own}, "pyproject.toml")
    if lacking := set(target.platforms) - set(origin.platforms):
        raise BadInput(f"{origin.name} isn't for {min(lacking)}.", f"Leave that out of {settings.name}.")
    return target


def own_definition(settings: TargetSettings, origin: Definition) -> Definition:
    if not settings.own:
        return origin
    pins = list(settings.own.get("pins", ()))
    replaced = {plain_name(package_name(each)) for each in (*pins, *settings.own.get("without", ()))}
    return origin._replace(
        target=own_target(settings, origin.target),
        conda=[each for each in origin.conda if plain_name(package_name(each)) not in replaced],
        pip=[each for each in origin.pip if plain_name(package_name(each)) not in replaced] + pins,
        place=f"`pins` of [tool.accelenv.target.{settings.name}]",
    )
