"""`accelenv install`: make the environment of a lock, completely or not at all."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Literal

from accelenv.base import lease, messages, progress, resources
from accelenv.base.errors import CheckFailed, MachineCannot
from accelenv.base.home import Home
from accelenv.base.lease import Lease
from accelenv.base.textfiles import write_files
from accelenv.environments import (
    activation,
    bytecode,
    cxx_runtime,
    fetching,
    packed,
    preflight,
    site_cache,
    source_builds,
    unlocked,
    use_marks,
    users,
)
from accelenv.environments.inspection import faults, files, packages, versions
from accelenv.environments.repairing import Repair
from accelenv.environments.store import Environment, Receipt
from accelenv.environments.unsharing import Unsharer
from accelenv.hardware.system import this_system
from accelenv.knowledge.names import is_core
from accelenv.model.lock import Lock
from accelenv.project.workspace import Workspace
from accelenv.tools.conda import Conda
from accelenv.tools.uv import Uv

# How closely an environment that is already there gets examined before it is accepted.
Scrutiny = Literal["receipt", "sizes", "contents"]


def install(
    lock: Lock, workspace: Workspace, scrutiny: Scrutiny = "receipt", at: Environment | None = None
) -> Environment:
    workspace.locks.require_fresh(lock)
    preflight.require_floor(lock, this_system())
    environment = at or Environment.claimed(lock, workspace)
    if _is_sound(lock, environment, scrutiny):
        return environment
    sources, home = packed.sources_for(lock, workspace), workspace.home
    with lease.hold(home) as held:
        environment = at or Environment.claimed(lock, workspace)  # whoever held the lease may have removed it
        if scrutiny == "receipt" and environment.receipt():  # or made it
            return environment
        conda, uv = Conda(held, sources), Uv(held, sources)
        if environment.saved_receipt():
            _repair(lock, environment, conda, uv, thorough=scrutiny == "contents")
            return environment
        _refuse_if_still_used(environment, home)
        environment.delete_files()
        preflight.require_room(lock, home, held.scratch)
        preflight.warn_of_quota(lock, home, held.scratch, sources.environ)
        if unverified := [wheel.name for wheel in lock.wheels if wheel.unverified]:
            messages.warn(
                f"The hashes of {', '.join(unverified)} are reported ones, not yet checked against a download. "
                f"If one is refused, run `accelenv lock {lock.target.name}`."
            )
        if at is None:
            unlocked.warn_of_left_behind(lock, workspace)
        try:
            _build(lock, environment, conda, uv, workspace.site_store, thorough=scrutiny == "contents")
        except BaseException:
            if not held.lost:
                with contextlib.suppress(OSError):
                    environment.delete()
            raise
    return environment


def _is_sound(lock: Lock, environment: Environment, scrutiny: Scrutiny) -> bool:
    if environment.receipt() is None:
        return False
    if scrutiny == "receipt":
        return True
    prefix = environment.prefix
    return not (cxx_runtime.is_missing(prefix) or faults.find(lock, prefix, thorough=scrutiny == "contents"))


def _repair(lock: Lock, environment: Environment, conda: Conda, uv: Uv, *, thorough: bool) -> None:
    if found := faults.find(lock, environment.prefix, thorough=thorough):
        try:
            Repair(lock, environment, found, conda, uv).run()
        except (MachineCannot, OSError):
            messages.say(f"the repair didn't finish, and {environment.name} is still there")
            raise
    cxx_runtime.preload(environment.prefix)
    if not environment.python.exists():
        raise CheckFailed(f"{environment.python} can't be restored.", f"Run `accelenv envs remove {environment.name}`.")


def _refuse_if_still_used(environment: Environment, home: Home) -> None:
    """An environment that has lost its receipt can only be rebuilt, which its running programs wouldn't survive."""
    was_entered = environment.python.exists() and use_marks.marks_of(environment, home)
    if was_entered and (using := users.users_of(environment, home)):
        raise CheckFailed(
            f"{environment.name} has lost its receipt, "
            f"and wasn't rebuilt because it is in use by {messages.some_of(using)}.",
            "Let that end, then run the command again.",
        )


def _put_in_place(lock: Lock, environment: Environment, conda: Conda, uv: Uv) -> None:
    """The wheels download while conda's packages are installed, and those are compiled while the wheels arrive."""
    held, sources = conda.lease, conda.sources
    early = preflight.wheels_to_download_early(lock, held.home, held.scratch)
    with uv.downloading(lock, early) as wait_for_wheels:
        with progress.step(f"installing {len(lock.conda)} conda packages") as update:
            conda.install(lock, environment.prefix, update)
        with (
            progress.step(f"installing {len(lock.wheels)} wheels") as update,
            bytecode.head_start(environment, held, sources.environ),
        ):
            outage = wait_for_wheels(update)
            uv.install(lock, lock.wheels, environment.prefix, update, outage)
    cxx_runtime.preload(environment.prefix)
    source_builds.install_all(lock, lock.wheels, environment, held, sources)


def _refuse_overwritten(environment: Environment) -> None:
    for collision in files.collisions(packages.installed(environment.prefix)):
        if collision.is_code and any(map(is_core, collision.packages)):
            raise CheckFailed(
                f"{' and '.join(collision.packages)} overwrite each other's files, such as {collision.path}.",
                "Remove the one that isn't the target's, or the package that brings it.",
            )


def _build(lock: Lock, environment: Environment, conda: Conda, uv: Uv, lender: Home | None, *, thorough: bool) -> None:
    prefix, is_image = environment.prefix, environment.prefix == resources.IMAGE_PREFIX
    unsharer = Unsharer(conda.lease.home, trusts_memory=not thorough)

    def attempt(evicted: set[str]) -> set[str]:
        environment.delete_files()  # built in place: an environment's path is written into its files
        with site_cache.borrowed(None if evicted else lender, lock, conda.lease):
            _put_in_place(lock, environment, conda, uv)
        found = packages.installed(prefix)
        faulty = {each.name for each in versions.differences(lock, found) if each.locked}
        if is_image:  # its layers are copies, and nobody edits through them
            return faulty.union(*(each.packages for each in files.damaged(prefix, found, read_contents=False)))
        with progress.step("copying and checking files"):
            return faulty | unsharer.damaged_packages(prefix, found, evicted)

    fetching.until_intact(lock, conda, uv, attempt)
    if not is_image:
        unlocked.note_locked_packages(lock, environment)
    finish(lock, environment, conda.lease, conda.sources.environ)


def finish(lock: Lock, environment: Environment, held: Lease, environ: Mapping[str, str]) -> None:
    """The steps after the packages are in place. The receipt comes last, and marks the environment complete."""
    _refuse_overwritten(environment)
    with progress.step("compiling bytecode"):
        bytecode.compile_all(environment, held, environ)
    receipt = Receipt(
        target=lock.target.name,
        platform=lock.platform.name,
        lock=lock.digest,
        prefix=str(environment.prefix),
        versions=lock.headline_versions,
        variables=activation.variables(environment.base() or environment),
    )
    held.confirm()
    write_files({environment.receipt_path: receipt.dumps()})
