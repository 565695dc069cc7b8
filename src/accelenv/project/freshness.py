"""Whether a lock still answers to its spec. Nothing here needs the network."""

from __future__ import annotations

from accelenv.base.errors import CheckFailed
from accelenv.model import definition as specs
from accelenv.model.definition import Spec
from accelenv.model.lock import Lock
from accelenv.project import locks_folder


def spec_changes(lock: Lock, spec: Spec) -> list[str]:
    changes = []
    if lock.conda.spec_digest != spec.conda_digest:
        changes.append("the conda packages or channels in environment.yml have changed")
    if lock.pip.spec_digest != spec.pip_digest:
        changes.append("the pip packages in environment.yml have changed")
    return changes


def was_edited(lock: Lock) -> bool:
    return lock.pip.content_digest != lock.digest


def problems(lock: Lock, spec: Spec) -> list[str]:
    edited = ["its packages were edited or merged after it was written"] if was_edited(lock) else []
    return spec_changes(lock, spec) + edited


def require_fresh(lock: Lock) -> Spec:
    spec = specs.load(lock.variant)
    if changes := spec_changes(lock, spec):
        raise CheckFailed(
            f"The lock of {lock.variant} is stale: {changes[0]}.", f"Run `accelenv lock {lock.variant.target.name}`."
        )
    path = lock.variant.wheel_lock_path
    if locks_folder.holds(path) and was_edited(lock):
        problem = f"{path}, or the conda.lock beside it, was cut short, edited or merged after it was written."
        raise CheckFailed(problem, locks_folder.repair_advice(path))
    return spec
