"""Locking a project of format 1, whose packages go on top of the targets' fixed frameworks.

All of it happens in a copy, and the caller commits the files that come of it.
"""

from __future__ import annotations

import datetime
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w
from packaging.requirements import Requirement

from accelenv.base import lease, messages, progress
from accelenv.base.errors import BadInput, Unsolvable
from accelenv.base.textfiles import write_files
from accelenv.knowledge.names import is_core
from accelenv.locking import edges, solve_wheels
from accelenv.model import definition as specs
from accelenv.model import targets
from accelenv.model.definition import Spec
from accelenv.model.lock import Lock, variants
from accelenv.model.variant import Variant
from accelenv.network.sources import Sources
from accelenv.project import bases, freshness, projects, update
from accelenv.project import settings as project_settings
from accelenv.project.conda_lock import CondaLock
from accelenv.project.projects import Project
from accelenv.project.settings import Choice
from accelenv.project.update import Upgrade
from accelenv.project.workspace import Workspace
from accelenv.tools.conda import Conda
from accelenv.tools.uv import Uv

_UNCHANGED = Upgrade()
_WAY_TO_MOVE = (
    "For other versions of the frameworks, or source archives, set `format = 2` in [tool.accelenv] and try again."
)


class Relocked(NamedTuple):
    files: dict[str, bytes]  # all of the locks' folder
    lines: list[str]
    as_of: datetime.date | None = None  # the date that was chosen for an old repository


class _Tools(NamedTuple):
    conda: Conda
    uv: Uv


def relock(project: Project, workspace: Workspace, upgrade: Upgrade, only: Collection[str]) -> Relocked:
    chosen = project_settings.choices(project)
    upgrades = {each.name: upgrade if each.name in only or not only else _UNCHANGED for each in chosen}
    sources = Sources.from_settings(workspace.environ, project)
    with lease.hold(workspace.home) as held:
        folder = held.scratch / "locks"
        rows = prepare_copy(project, workspace, folder, chosen, upgrades)
        (folder / "targets.toml").write_text(tomli_w.dumps({"format": 1, "targets": rows}))
        (folder / projects.STAMP).write_text(tomli_w.dumps({"format": 1, "settings": project.digest}))
        tools = _Tools(Conda(held, sources), Uv(held, sources, refresh=upgrade != _UNCHANGED))
        lines, locked = [], set[str]()
        has_new_settings = project.stamp().get("settings") != project.digest
        for choice in chosen:
            for variant in variants(targets.all_targets(folder)[choice.name]):
                before, after = _lock_variant(variant, choice, upgrades[choice.name], tools, has_new_settings)
                changes = update.differences(before, after)
                lines += [f"{variant}: {'locked' if changes else 'unchanged'}", *changes]
                locked |= after.names
        if unknown := upgrade.packages - locked:
            raise BadInput(f"{min(unknown)!r} is not in the project's locks.", "`accelenv add` adds a package.")
        return Relocked(files_in(folder), lines)


def prepare_copy(
    project: Project, workspace: Workspace, folder: Path, chosen: list[Choice], upgrades: Mapping[str, Upgrade]
) -> dict[str, dict[str, Any]]:
    """Copy the locks to the folder, with the targets that they build on. Returns those targets' rows."""
    if project.locks.is_dir():
        shutil.copytree(project.locks, folder)
    (folder / projects.BASE).mkdir(parents=True, exist_ok=True)
    refreshed = {each.origin for each in chosen if upgrades[each.name].everything}
    rows = bases.prepare(folder / projects.BASE, workspace.shipped_folder, chosen, refreshed)
    for path in folder.iterdir():
        if path.is_dir() and path.name not in (*rows, projects.BASE):
            shutil.rmtree(path)
    return rows


def files_in(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def if_locked(variant: Variant) -> Lock | None:
    return Lock.load(variant) if variant.conda_lock_path.exists() and variant.wheel_lock_path.exists() else None


def base_lock(variant: Variant, choice: Choice, conda: Conda, uv: Uv, with_edges: bool = False) -> Lock:
    """The lock that a project builds on. That of a target which the project defines may have to be solved first."""
    try:
        if choice.definition or with_edges:
            return update.solve_if_stale(variant, conda, uv, with_edges)
        return Lock.load(variant)
    except Unsolvable as error:
        raise BadInput(error.problem, f"Correct its `pins` in [tool.accelenv.target.{choice.name}].") from None


def base_of(variant: Variant) -> Variant:
    folder = variant.target.folder
    return variant._replace(target=variant.target._replace(folder=folder.parent / projects.BASE / folder.name))


def _lock_variant(
    variant: Variant, choice: Choice, upgrade: Upgrade, tools: _Tools, has_new_settings: bool
) -> tuple[Lock, Lock]:
    """The lock before, which for a new one is the target's, and the lock after."""
    earlier, base = if_locked(variant), base_lock(base_of(variant), choice, *tools, with_edges=upgrade.edges)
    shutil.copytree(base.variant.folder, variant.folder, dirs_exist_ok=True)
    lock = base._replace(variant=variant)
    if choice.wheels or choice.conda or choice.has_dev:
        variant.spec_path.write_text(bases.extended(specs.load(base.variant), choice.with_dev()))
        spec = specs.load(variant)
        is_settled = earlier and not (
            freshness.problems(earlier, spec) or any(w.unverified for w in earlier.pip.wheels)
        )
        # A package that moves to development, or out of it, leaves the spec as it was.
        may_have_moved = has_new_settings and (choice.has_dev or (earlier and earlier.has_dev))
        if (
            earlier
            and is_settled
            and not (may_have_moved or upgrade.covers(*earlier.names) or upgrade.wants_edges_of(earlier))
        ):
            lock = earlier
        else:
            with progress.step(f"locking {variant}"):
                lock = _on_top_of(base, spec, choice, earlier or base, upgrade, tools)
        write_files(update.files_of(lock))
    return earlier or base, lock


def _on_top_of(base: Lock, spec: Spec, choice: Choice, earlier: Lock, upgrade: Upgrade, tools: _Tools) -> Lock:
    """The frameworks and their GPU libraries are fixed. The target's other pins give way only if they must."""
    owned = base.names
    kept = [each for each in earlier.pip.wheels if each.name not in owned and not upgrade.covers(each.name)]
    pins = {wheel.name: wheel for wheel in base.pip.wheels}
    if not (
        upgrade.everything or freshness.spec_changes(earlier, spec)
    ):  # a pin that had to give way stays where it went
        pins |= {each.name: each for each in earlier.pip.wheels if each.name in pins and not upgrade.covers(each.name)}
    try:
        conda = _conda_on_top(base, spec, earlier, upgrade, tools.conda)
        chosen = solve_wheels.solve(
            tools.uv,
            spec,
            conda,
            [*pins.values(), *kept],
            known=base.pip.wheels + earlier.pip.wheels,
            fixed=[wheel for wheel in base.pip.wheels if is_core(wheel.name)],
        )
    except Unsolvable as error:
        raise _conflict(error, choice) from None
    lock = chosen.as_lock(spec, conda)
    if choice.has_dev:
        own = specs.load(base.variant)
        deployed = chosen.solved.needed_for([*own.pip, *map(Requirement, choice.wheels)])
        lock = edges.with_dev_marked(lock, spec.conda, [*own.conda, *choice.conda], deployed)
    second = [each.name for each in chosen.wheels if each.name not in owned and _is_second_copy(each.name, base)]
    if second:
        raise BadInput(
            f"In {spec.variant}, {messages.some_of(second)} would overwrite the files of the target's own packages.",
            "Add the package that needs it only for a target with the same CUDA, as with `--target cuda13`.",
        )
    moved = [line.strip() for line in update.differences(base, lock) if line.split(":")[0].strip() in owned]
    if moved:
        messages.warn(f"In {spec.variant}, the project's packages move the target's pins: {'; '.join(moved)}.")
    return lock


def _is_second_copy(name: str, base: Lock) -> bool:
    """NVIDIA's wheels for CUDA 12 and 13 install to the same paths."""

    def library(each: str) -> str:
        return each.removesuffix("-cu11").removesuffix("-cu12").removesuffix("-cu13")

    return (
        name.startswith("nvidia-")
        and library(name) != name
        and any(library(other) == library(name) and library(other) != other for other in base.distributions)
    )


def _conda_on_top(base: Lock, spec: Spec, earlier: Lock, upgrade: Upgrade, conda: Conda) -> CondaLock:
    if spec.conda_digest == base.conda.spec_digest:
        return base.conda
    owned = {package.name for package in base.conda.packages}
    added = [package for package in earlier.conda.packages if package.name not in owned]
    kept = [package for package in added if not upgrade.covers(package.name, *package.provides)]
    if spec.conda_digest == earlier.conda.spec_digest and kept == added and not upgrade.everything:
        return earlier.conda
    packages = conda.solve(spec, base.conda.packages + kept, known=base.conda.packages + earlier.conda.packages)
    solved = CondaLock(spec.variant.platform.name, spec.conda_digest, packages)
    for name, version in solved.provided.items():
        ours = base.distributions.get(name) or base.distributions.get(f"{name}-cpu")
        # Many conda packages need conda's NumPy, and the wheels are then solved against that.
        if ours and is_core(name) and name != "numpy" and version != base.conda.provided.get(name):
            raise BadInput(
                f"In {spec.variant}, the project's conda packages bring a {name} that would replace the target's.",
                "Add the package that needs it as a wheel, without --conda.",
            )
    return solved


def _conflict(error: Unsolvable, choice: Choice) -> Unsolvable:
    if "wheel" in error.problem and ("building" in error.problem.lower() or "no wheels" in error.problem):
        way_out = f"It has no wheel there: add it with --conda, or only for other targets with --target. {_WAY_TO_MOVE}"
    else:
        way_out = (
            f"Check its name, or take a version that suits the frameworks of {choice.name}, or add it only for other "
            f"targets with --target. {_WAY_TO_MOVE}"
        )
    # conda's small packages can move. Its torch can't.
    movable = [name for name in error.from_conda if not is_core(name)]
    hint = f"conda provides {', '.join(movable)}: `add --conda` takes another version." if movable else ""
    return Unsolvable(error.problem.replace("the-spec", "the project"), f"{way_out} {hint}".strip())
