"""`accelenv lock`: bring locks up to date, changing as little as the request allows."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from accelenv.base import lease, messages, progress
from accelenv.base.errors import BadInput, CheckFailed
from accelenv.base.textfiles import write_files
from accelenv.knowledge.names import canonical_name
from accelenv.locking import solve_wheels
from accelenv.model import definition as specs
from accelenv.model.definition import Spec
from accelenv.model.lock import Lock, content_digest
from accelenv.model.variant import Variant
from accelenv.network.sources import Sources
from accelenv.project import conda_lock, freshness, wheel_lock
from accelenv.project.conda_lock import CondaLock
from accelenv.project.wheel_lock import WheelLock
from accelenv.project.workspace import Workspace
from accelenv.tools.conda import Conda
from accelenv.tools.uv import Uv


@dataclass(frozen=True)
class Upgrade:
    everything: bool = False
    packages: frozenset[str] = frozenset()  # canonical names
    edges: bool = False  # solve a lock that has no edges again, with its versions kept, to record them

    def wants_edges_of(self, lock: Lock | None) -> bool:
        return self.edges and lock is not None and not lock.pip.has_edges

    def covers(self, *names: str) -> bool:
        return self.everything or any(canonical_name(name) in self.packages for name in names)


@dataclass(frozen=True)
class _OnDisk:
    """What is on disk. Either lock may be missing."""

    spec: Spec
    conda: CondaLock | None
    pip: WheelLock | None

    @classmethod
    def load(cls, variant: Variant) -> _OnDisk:
        return cls(
            specs.load(variant),
            conda_lock.load(variant.conda_lock_path) if variant.conda_lock_path.exists() else None,
            wheel_lock.load(variant.wheel_lock_path) if variant.wheel_lock_path.exists() else None,
        )

    @property
    def lock(self) -> Lock | None:
        return Lock(self.spec.variant, self.conda, self.pip) if self.conda and self.pip else None

    @property
    def problems(self) -> list[str]:
        return freshness.problems(self.lock, self.spec) if self.lock else ["a lock file is missing"]

    @property
    def names(self) -> set[str]:
        return {canonical_name(name) for name in _versions(self.conda, self.pip)} | set(
            self.conda.provided if self.conda else ()
        )

    def needs_solving(self, upgrade: Upgrade) -> bool:
        unverified = self.pip is not None and any(wheel.unverified for wheel in self.pip.wheels)
        return bool(self.problems) or unverified or upgrade.covers(*self.names) or upgrade.wants_edges_of(self.lock)


def check(variants: list[Variant]) -> None:
    found = {variant.folder: _OnDisk.load(variant) for variant in variants}
    stale = [current for current in found.values() if current.problems]
    if stale:
        lines = [f"The lock of {each.spec.variant} is stale: {'; '.join(each.problems)}." for each in stale]
        names = dict.fromkeys(each.spec.variant.target.name for each in stale)
        raise CheckFailed("\n".join(lines), f"Run `accelenv lock {' '.join(names)}`.")


def update(variants: list[Variant], upgrade: Upgrade, workspace: Workspace) -> list[str]:
    """Solve first and write last, so that a failure changes no file. Returns a line for each variant."""
    found = [_OnDisk.load(variant) for variant in variants]
    if unknown := upgrade.packages.difference(*(current.names for current in found)):
        raise BadInput(
            f"{messages.some_of(map(repr, sorted(unknown)))} is neither a target nor a package in these locks.",
            "Check the name. To add a package, put it in environment.yml.",
        )
    solved: dict[int, Lock] = {}
    if pending := [number for number, current in enumerate(found) if current.needs_solving(upgrade)]:
        sources = Sources.from_settings(workspace.environ)
        with lease.hold(workspace.home) as held:
            for number in pending:
                with progress.step(f"locking {variants[number]}"):
                    solved[number] = _solve(found[number], upgrade, Conda(held, sources), Uv(held, sources))
    files: dict[Path, str] = {}
    lines = []
    for number, current in enumerate(found):
        new = solved.get(number)
        if new and (current.lock is None or files_of(new) != files_of(current.lock)):
            files |= files_of(new)
            lines += [f"{new.variant}: locked", *(differences(current.lock, new) if current.lock else ())]
        else:
            lines.append(f"{current.spec.variant}: unchanged")
    write_files(files)
    return lines


def files_of(lock: Lock) -> dict[Path, str]:
    variant = lock.variant
    return {variant.conda_lock_path: conda_lock.dumps(lock.conda), variant.wheel_lock_path: wheel_lock.dumps(lock.pip)}


def solve_if_stale(variant: Variant, conda: Conda, uv: Uv, with_edges: bool = False) -> Lock:
    current = _OnDisk.load(variant)
    if current.lock and not current.problems and not Upgrade(edges=with_edges).wants_edges_of(current.lock):
        return current.lock
    with progress.step(f"locking the versions of {variant}"):
        lock = _solve(current, Upgrade(), conda, uv)
    write_files(files_of(lock))
    return lock


def _solve(current: _OnDisk, upgrade: Upgrade, conda: Conda, uv: Uv) -> Lock:
    spec = current.spec
    old_packages = current.conda.packages if current.conda else []
    old_wheels = current.pip.wheels if current.pip else []
    kept = [package for package in old_packages if not upgrade.covers(package.name, *package.provides)]
    edited = current.lock is not None and freshness.was_edited(current.lock)
    if current.conda and current.conda.spec_digest == spec.conda_digest and kept == old_packages and not edited:
        new_conda = current.conda
    else:
        packages = conda.solve(spec, kept, known=old_packages)
        new_conda = CondaLock(spec.variant.platform.name, spec.conda_digest, packages)
    kept_wheels = [wheel for wheel in old_wheels if not upgrade.covers(wheel.name)]
    if not spec.pip:
        return Lock(spec.variant, new_conda, WheelLock(spec.pip_digest, content_digest(new_conda.packages, []), []))
    return solve_wheels.solve(uv, spec, new_conda, kept_wheels, known=old_wheels).as_lock(spec, new_conda)


def _versions(conda: CondaLock | None, pip: WheelLock | None) -> dict[str, str]:
    versions = {package.name: f"{package.version} {package.build}" for package in conda.packages} if conda else {}
    return versions | (
        {w.name: f"{w.version} {w.sha256[:8]}" if w.git else w.version for w in pip.wheels} if pip else {}
    )


def differences(old: Lock, new: Lock) -> list[str]:
    before, after = _versions(old.conda, old.pip), _versions(new.conda, new.pip)
    return [
        f"  {name}: {before.get(name, 'none')} -> {after.get(name, 'none')}"
        for name in sorted(before | after)
        if before.get(name) != after.get(name)
    ]
