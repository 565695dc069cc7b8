"""`accelenv site install`, for administrators, and the site's part of `accelenv envs`."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from accelenv.base import lease, messages, progress
from accelenv.base.errors import BadInput, MachineCannot, SourceUnavailable
from accelenv.commands.choosing import choose_target, lock_for_this_machine
from accelenv.environments import bases, bytecode, hand_changes, installer, packed, preflight, site_access
from accelenv.environments.store import Environment
from accelenv.hardware.system import this_system
from accelenv.model.lock import Lock
from accelenv.project import projects
from accelenv.project.workspace import Workspace
from accelenv.tools import locked_files


def install(workspace: Workspace, names: list[str], folder: str | None, repair: bool) -> list[Path]:
    folder = folder or workspace.setting("ACCELENV_SITE")
    if not folder:
        raise BadInput("It isn't said where the site store is.", "Give `--folder`, or set ACCELENV_SITE.")
    as_home = {"ACCELENV_HOME": folder, "ACCELENV_SITE": "", projects.VARIABLE: projects.NONE}
    workspace = Workspace({**workspace.environ, **as_home})
    locks = [lock_for_this_machine(workspace, choose_target(workspace, name)) for name in names]
    store, installed = workspace.home, []
    os.umask(0o022)
    store.root.mkdir(parents=True, exist_ok=True)
    if not os.access(store.root, os.W_OK):
        raise MachineCannot(f"You can't write in {store.root}.", "Ask the site's administrator to run this.")
    for lock in locks:
        hand_changes.warn_of_left_behind(lock, workspace)
        with site_access.closed_meanwhile(store, Environment.of(lock, workspace)):
            _keep_wheels(lock, workspace, repair)
            environment = installer.install(lock, workspace, "contents" if repair else "sizes")
            with lease.hold(store) as held:
                with progress.step("compiling the bytecode, which users can't write"):
                    bytecode.compile_all(environment, held, workspace.environ)
                    bytecode.wait_until_stopped(environment)
                site_access.open_environment(store, environment, lock)
                bases.Offer.of(lock, environment).announce()
        installed.append(environment.prefix)
    if closed := [each for each in store.root.parents if not each.stat().st_mode & stat.S_IXOTH]:
        messages.warn(f"Not every user can reach the store, because {closed[0]} is closed to others.")
    messages.say(f"users need only `export ACCELENV_SITE={store.root}`")
    return installed


def _keep_wheels(lock: Lock, workspace: Workspace, repair: bool) -> None:
    """Users borrow the wheels' own files. uv's cache is no use to them: each entry holds the address it came from."""
    workspace.locks.require_fresh(lock)
    preflight.require_floor(lock, this_system())
    with lease.hold(workspace.home) as held:
        lacking = [
            each for each in lock.wheels if each.is_plain and (repair or not locked_files.kept(each, held.home, {}))
        ]
        if not lacking:
            return
        is_installed = Environment.of(lock, workspace).receipt() is not None
        if not is_installed:
            preflight.require_room(lock, held, workspace.environ)
        try:
            with progress.step(f"downloading {len(lacking)} wheels"):
                locked_files.LockedFiles(lock, held, packed.sources_for(lock, workspace)).fetch_all(lacking)
        except SourceUnavailable as error:
            if not is_installed:
                raise
            messages.warn(f"Projects that can't be layered will download their wheels themselves.\n{error}")


def listings(workspace: Workspace) -> list[dict[str, str]]:
    store = workspace.site_store
    if store is None:
        return []
    try:
        bases.require_reachable(store.root)
    except MachineCannot as unreachable:  # the user's own environments can still be listed
        messages.warn(str(unreachable))
    found = (offer.environment for offer in bases.offers(store))
    return [{"name": each.name, "target": each.target_name, "path": str(each.prefix)} for each in found]
