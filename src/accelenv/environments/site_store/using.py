"""Installing for a user who has a site store: its environment as it is, a layer over one, or else a whole one."""

from __future__ import annotations

import contextlib

from accelenv.base import lease, messages, progress
from accelenv.base.errors import CheckFailed
from accelenv.base.lease import Lease
from accelenv.environments import fetching, installer, preflight, site_cache, source_builds, unlocked
from accelenv.environments.inspection import files, layered, packages
from accelenv.environments.installer import Scrutiny
from accelenv.environments.site_store import contents, layer
from accelenv.environments.site_store.contents import SiteEnvironment
from accelenv.environments.store import Environment
from accelenv.environments.unsharing import Unsharer
from accelenv.hardware.system import this_system
from accelenv.model.lock import Lock
from accelenv.project.workspace import Workspace
from accelenv.tools.conda import Conda
from accelenv.tools.uv import Uv


def install(lock: Lock, workspace: Workspace, scrutiny: Scrutiny) -> Environment:
    """As `installer.install`, which does it all where no site store is involved."""
    environment, store = Environment.claimed(lock, workspace), workspace.site_store
    base = environment.base()
    if not (store or base):
        return installer.install(lock, workspace, scrutiny)
    workspace.locks.require_fresh(lock)
    preflight.require_floor(lock, this_system())
    if store and environment.prefix.parent == store.environments:
        _require_sound(environment, _keys(lock), scrutiny)
        return environment
    if environment.saved_receipt() and not base:
        return installer.install(lock, workspace, scrutiny)
    if base and base.receipt() and environment.saved_receipt():
        _require_sound(base, layered.shown(environment.prefix), scrutiny)
        layer.link(environment, base)
        installer.install(lock, workspace, scrutiny)  # which mends the layer's own wheels
        layer.link(environment, base)  # removing a package that pip put over the site's takes its programs along
        layer.join_split_packages(environment, base)
        return environment
    if base and not base.receipt():
        contents.require_reachable(base.prefix.parent.parent)
        messages.warn(
            f"The site environment {base.prefix} is gone or incomplete, so {environment.name} is made again without "
            "it. Packages that were added to that by hand are lost."
        )
        with lease.hold(workspace.home):
            if environment.base() == base:  # unless whoever held the lease has made it again
                environment.delete_files()
    if store and (offer := _nearest_offer(lock, workspace)):
        _require_sound(offer.environment, _shown(lock, offer), "contents" if scrutiny == "contents" else "sizes")
        with lease.hold(workspace.home) as held:
            environment = Environment.claimed(lock, workspace)
            if not environment.receipt():  # whoever held the lease may have made it
                _build_layer(lock, offer, environment, held, workspace)
        return environment
    return installer.install(lock, workspace, scrutiny)


def _nearest_offer(lock: Lock, workspace: Workspace) -> SiteEnvironment | None:
    store, name = workspace.site_store, lock.target.name
    assert store is not None
    contents.require_reachable(store.root)
    nearest = min(contents.offers(store), key=lambda offer: offer.distance(lock), default=None)
    if nearest is None:
        reason = "it holds no complete environment"
    elif obstacles := nearest.obstacles(lock):
        reason = (
            f"its nearest environment, {nearest.environment.name}, lacks this build of {messages.some_of(obstacles)}"
        )
    else:
        return nearest
    messages.warn(
        f"{name} can't be layered over the site store {store.root}: {reason}. It is installed whole in "
        f"{workspace.home.root}, from the site's cache where that has the packages."
    )
    return None


def _keys(lock: Lock) -> set[str]:
    conda = {layered.key("conda", each.name) for each in lock.conda}
    return conda | {layered.key("wheel", each.name) for each in lock.wheels}


def _shown(lock: Lock, offer: SiteEnvironment) -> set[str]:
    return _keys(lock) - {layered.key("wheel", each.name) for each in offer.lacking_wheels(lock)}


def _require_sound(environment: Environment, keys: set[str], scrutiny: Scrutiny) -> None:
    if scrutiny == "receipt":
        return
    found = [each for each in packages.installed(environment.prefix) if layered.key(each.kind, each.name) in keys]
    faulty = {key.split()[1] for key in keys - {layered.key(each.kind, each.name) for each in found}}
    for damage in files.damaged(environment.prefix, found, read_contents=scrutiny == "contents"):
        faulty.update(damage.packages)
    if faulty:
        raise CheckFailed(
            f"The site environment {environment.prefix} is damaged: files of {messages.some_of(sorted(faulty))} are "
            "missing or changed.",
            f"Ask the site's administrator to run `accelenv site install {environment.name.rpartition('-')[0]} "
            "--repair`. For a copy of your own, unset ACCELENV_SITE, `accelenv envs remove` any environment that is "
            "layered over it, and install again.",
        )


def _build_layer(
    lock: Lock, offer: SiteEnvironment, environment: Environment, held: Lease, workspace: Workspace
) -> None:
    base, sources = offer.environment, workspace.sources
    own = lock._replace(conda=[], wheels=offer.lacking_wheels(lock))
    uv = Uv(held, sources)

    def attempt(evicted: set[str]) -> set[str]:
        environment.delete_files()
        with (
            progress.step(f"layering {len(own.wheels)} wheels over the site's {base.name}") as update,
            site_cache.borrowed(None if evicted else workspace.site_store, own, held),
        ):
            layer.start(environment, base, sorted(_shown(lock, offer)), held, sources.environ)
            uv.install(lock, own.wheels, environment.prefix, update)
        layer.link(environment, base)
        source_builds.install_all(lock, own.wheels, environment, held, sources)
        found = packages.installed(environment.prefix, with_base=False)
        absent = {each.name for each in own.wheels} - {each.name for each in found}
        return absent | Unsharer(held.home, trusts_memory=False).damaged_packages(environment.prefix, found, evicted)

    unlocked.warn_of_left_behind(lock, workspace)
    preflight.require_room(own, held.home, held.scratch)
    preflight.warn_of_quota(own, held.home, held.scratch, sources.environ)
    try:
        fetching.until_intact(own, Conda(held, sources), uv, attempt)
        layer.join_split_packages(environment, base)
        unlocked.note_locked_packages(lock, environment)
        installer.finish(lock, environment, held, sources.environ)
    except BaseException:
        if not held.lost:
            with contextlib.suppress(OSError):
                environment.delete()
        raise
