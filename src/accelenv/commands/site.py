"""`accelenv site install`, for administrators, and the site's part of `accelenv envs`."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from accelenv.base import lease, messages, progress
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.base.home import Home
from accelenv.commands.choosing import choose_target, lock_for_this_machine
from accelenv.environments import bytecode, hand_changes, installer, site_store
from accelenv.environments.store import Environment
from accelenv.project import projects
from accelenv.project.workspace import Workspace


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
        environment = installer.install(lock, workspace, "contents" if repair else "sizes")
        with lease.hold(store) as held:
            with progress.step("compiling the rest of the bytecode, which users can't write"):
                bytecode.compile_all(environment, held, workspace.environ, everything=True)
            _open_to_readers(store, environment)
            site_store.announce(lock, environment)
        installed.append(environment.prefix)
    if closed := [each for each in store.root.parents if not each.stat().st_mode & stat.S_IXOTH]:
        messages.warn(f"Not every user can reach the store, because {closed[0]} is closed to others.")
    messages.say(f"users need only `export ACCELENV_SITE={store.root}`")
    return installed


def _open_to_readers(store: Home, environment: Environment) -> None:
    """The umask isn't enough: packages bring modes of their own, and the tools make some folders private."""
    for path in (store.root, store.environments, store.cache):
        _open(str(path))
    for tree in (environment.prefix, store.conda_cache, store.wheel_cache):
        for folder, _, names in os.walk(tree):
            for each in (folder, *(f"{folder}/{name}" for name in names)):
                _open(each)


def _open(path: str) -> None:
    mode = os.lstat(path).st_mode
    wanted = (mode | (0o055 if mode & stat.S_IXUSR else 0o044)) & ~0o022
    if wanted != mode and not stat.S_ISLNK(mode):
        os.chmod(path, stat.S_IMODE(wanted))


def listings(workspace: Workspace) -> list[dict[str, str]]:
    store = workspace.site_store
    if store is None:
        return []
    try:
        site_store.require_reachable(store.root)
    except MachineCannot as unreachable:  # the user's own environments can still be listed
        messages.warn(str(unreachable))
    found = (offer.environment for offer in site_store.offers(store))
    return [{"name": each.name, "target": each.target_name, "path": str(each.prefix)} for each in found]
