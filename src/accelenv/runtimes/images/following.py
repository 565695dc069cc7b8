"""In a project's dev container, the one environment follows the project's lock, for `run` and for the editor."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from accelenv.base import lease, messages, resources
from accelenv.base.errors import MachineCannot
from accelenv.base.lease import Lease
from accelenv.base.textfiles import write_files
from accelenv.environments.inspection import packages, versions
from accelenv.environments.store import Environment
from accelenv.hardware.system import this_system
from accelenv.model.lock import Lock
from accelenv.project import lock_file, lock_format
from accelenv.project.projects import PROGRAMS
from accelenv.project.workspace import Workspace, locks_in
from accelenv.runtimes import own_builds, own_code, plan

if TYPE_CHECKING:
    from accelenv.environments.installer import Scrutiny

_ENVIRONMENT = Environment(resources.IMAGE_PREFIX)
_UNKNOWN = "0" * 64  # as the hash of a wheel that may be half there


def follow(workspace: Workspace, scrutiny: Scrutiny | None) -> None:
    """With the scrutiny of `install`, a locked package that was removed or replaced by hand comes back."""
    if scrutiny == "contents":
        raise MachineCannot("A dev container's files can't be repaired in place.", "Rebuild the dev container.")
    lock = workspace.locks.for_machine(str(workspace.image_target), this_system().platform)
    if not _holds(lock) or (scrutiny == "sizes" and _not_as_locked(lock, packages.installed(_ENVIRONMENT.prefix))):
        with lease.hold(workspace.home) as held:
            _change_to(lock, workspace, held)
    own_builds.keep_up(workspace, _ENVIRONMENT, lambda: lock)
    _install_the_project(plan.project_folders(workspace, lock.target, _ENVIRONMENT))


def _install_the_project(folders: list[str]) -> None:
    """For a Python that isn't started through `run`."""
    hook, text = resources.IMAGE_PROJECT / resources.PROJECT_HOOK, own_code.as_pth(folders)
    if hook.read_text() != text:  # other console scripts mean another folder of metadata too
        draft = resources.IMAGE_PROJECT / f".{os.urandom(4).hex()}"
        draft.symlink_to(next(iter(own_code.programs(folders)), os.devnull))
        draft.replace(resources.IMAGE_PROJECT / PROGRAMS)
        write_files({hook: text})


def _holds(lock: Lock) -> bool:
    receipt = _ENVIRONMENT.receipt()
    return receipt is not None and receipt.lock == lock.digest


def _not_as_locked(lock: Lock, found: list[packages.Package]) -> set[str]:
    return {each.name for each in versions.differences(lock, found) if each.locked}


def _change_to(lock: Lock, workspace: Workspace, held: Lease) -> None:
    """What was installed by hand stays, unless the lock names it."""
    from accelenv.runtimes.images import populate
    from accelenv.tools.conda import Conda
    from accelenv.tools.uv import Uv

    old = locks_in(resources.TARGETS).lock(lock.target.name, lock.platform.name)
    if old.python_version != lock.python_version:
        raise MachineCannot(
            f"The lock has Python {lock.python_version}, and this container has {old.python_version}.",
            "Rebuild the dev container.",
        )
    messages.say(f"bringing {_ENVIRONMENT.prefix} up to the lock")
    uv, found = Uv(held, workspace.sources), packages.installed(_ENVIRONMENT.prefix)
    kept = {wheel.name for wheel in old.wheels if wheel in lock.wheels} - _not_as_locked(lock, found)
    changing = {wheel.name: wheel for wheel in (*old.wheels, *lock.wheels) if wheel.name not in kept}
    # From here on it is no lock's environment, so that the next command mends it if this one is cut short.
    if receipt := _ENVIRONMENT.receipt():
        write_files({_ENVIRONMENT.receipt_path: receipt._replace(lock="").dumps()})
    doubted = [wheel._replace(sha256=_UNKNOWN) for wheel in changing.values()]
    _save(old._replace(wheels=[*(wheel for wheel in old.wheels if wheel.name in kept), *doubted]))
    if going := [each.name for each in found if each.kind == "wheel" and each.name in changing]:
        status, output = uv.run(
            ["pip", "uninstall", "--python", _ENVIRONMENT.python, *going], lock.platform, uv.sources.wheels
        )
        if status != 0:
            raise uv.failure(output)
    if {each.archive_sha256 for each in found if each.kind == "conda"} != {each.sha256 for each in lock.conda}:
        Conda(held, uv.sources).install(lock, _ENVIRONMENT.prefix, lambda detail: None)
    populate.add([wheel for wheel in lock.wheels if wheel.name in changing], lock, uv)
    _save(lock)


def _save(lock: Lock) -> None:
    write_files({resources.TARGETS / lock_file.NAME: lock_format.excerpt([lock])})
