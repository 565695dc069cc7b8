"""`accelenv install`: gives a lock its environment.

A project's is a thin layer over a base, from the site store or from the home. Outside a project a lock never changes,
so there the environment is the site's own, or else a whole one.
"""

from __future__ import annotations

import stat

from accelenv.base import lease, messages, progress
from accelenv.base.errors import CheckFailed
from accelenv.base.lease import Lease
from accelenv.environments import (
    bases,
    bytecode,
    fetching,
    fingerprint,
    hand_changes,
    installer,
    last_used,
    layers,
    packed,
    preflight,
    queued_jobs,
    repair,
    source_builds,
    users,
)
from accelenv.environments.bases import Offer
from accelenv.environments.inspection import layered, packages
from accelenv.environments.installer import Scrutiny
from accelenv.environments.store import Environment
from accelenv.hardware.system import this_system
from accelenv.model.lock import Lock
from accelenv.network.sources import Sources
from accelenv.project.workspace import Workspace
from accelenv.tools.uv import Uv


def install(
    lock: Lock,
    workspace: Workspace,
    scrutiny: Scrutiny = "receipt",
    at: Environment | None = None,
    *,
    own_copy: bool = False,
) -> Environment:
    workspace.locks.require_fresh(lock)
    preflight.require_floor(lock, this_system())
    environment, store, home = at or Environment.claimed(lock, workspace), workspace.site_store, workspace.home
    if store and environment.prefix.parent == store.environments:
        if own_copy:
            raise CheckFailed(f"{environment.name} is the site's.", "For a copy of your own, unset ACCELENV_SITE.")
        _require_sound_at_site(Offer.of(lock, environment), lock, scrutiny)
        return environment
    base = environment.base() if environment.saved_receipt() else None
    if base and own_copy:
        _discard_layer(environment, workspace)
    elif base and base.saved_receipt() and (offer := Offer.read(base)):
        if _is_untouched(environment, offer, scrutiny) or _mend_layer(environment, offer, lock, workspace, scrutiny):
            return environment
        return install(lock, workspace, scrutiny, at)  # it was removed meanwhile
    elif base:
        if not base.is_shared_base:
            bases.require_reachable(base.prefix.parent.parent)
        messages.warn(f"The base {base.prefix} is gone or incomplete, so {environment.name} is made again.")
        _discard_layer(environment, workspace)
    if own_copy or (environment.saved_receipt() and not environment.base()):
        return installer.install(lock, workspace, scrutiny, at)
    at_site = bases.at_site(lock, store, home) if store else None
    if not (at_site or workspace.project):
        return installer.install(lock, workspace, scrutiny, at)
    return _make_layer(lock, at_site, workspace, scrutiny, at)


def _is_untouched(layer: Environment, offer: Offer, scrutiny: Scrutiny) -> bool:
    """The usual case, which needs no lease."""
    if scrutiny == "contents" or layer.receipt() is None:
        return False
    return scrutiny == "receipt" or all(fingerprint.is_unchanged(each.prefix) for each in (layer, offer.environment))


def _mend_layer(layer: Environment, offer: Offer, lock: Lock, workspace: Workspace, scrutiny: Scrutiny) -> bool:
    """False if whoever held the lease has removed it."""
    sources = packed.sources_for(lock, workspace)
    with lease.hold(workspace.home) as held:
        if not (layer.saved_receipt() and layer.base() == offer.environment and offer.environment.saved_receipt()):
            return False
        _mend_base(offer, lock, held, sources, scrutiny)
        layers.show_base(layer, offer)
        installer.mend(lock, layer, held, sources, scrutiny)  # the layer's own wheels
        _link_the_rest(layer, offer)  # removing a package that pip put over the base's takes its programs along
    return True


def _discard_layer(layer: Environment, workspace: Workspace) -> None:
    base = layer.base()
    with lease.hold(workspace.home), users.barred(layer, workspace.home) as using:
        if layer.base() != base:  # whoever held the lease has made it again
            return
        if using and layer.receipt():
            raise CheckFailed(
                f"{layer.name} is in use by {messages.some_of(using)}.", "Let that end, then run the command again."
            )
        hand_changes.discard(layer, workspace.home)


def _make_layer(
    lock: Lock, at_site: Offer | None, workspace: Workspace, scrutiny: Scrutiny, at: Environment | None
) -> Environment:
    home, sources, last = workspace.home, packed.sources_for(lock, workspace), last_used.find(lock, workspace)
    with lease.hold(home) as held:  # one lease for both, because `envs prune` removes a base that has no layer
        layer = at or Environment.claimed(lock, workspace)
        if layer.receipt():  # whoever held the lease has made it
            return layer
        offer = at_site or bases.in_home(lock, home)
        base = offer.environment
        if base.saved_receipt():  # one that the project has been working on is trusted as much as before
            is_known = last is not None and last.base() == base and base.receipt() is not None
            _mend_base(offer, lock, held, sources, scrutiny if is_known or scrutiny == "contents" else "sizes")
        elif not at_site:
            installer.make(offer.part_of(lock), base, held, sources, workspace.site_store, scrutiny)
        if not (at_site or base.is_offered()):
            offer.announce()
        _fill_layer(lock, offer, layer, last, held, sources, workspace)
    return layer


def _fill_layer(
    lock: Lock,
    offer: Offer,
    layer: Environment,
    last: Environment | None,
    held: Lease,
    sources: Sources,
    workspace: Workspace,
) -> None:
    wheels = offer.lacking_wheels(lock)
    # An edit goes through a link, and must not reach a job that is waiting.
    is_for_a_job = lock.lacks_dev or (last is not None and last.prefix in queued_jobs.needs(held.home))
    reused = [] if is_for_a_job or not preflight.has_hard_links(held.scratch) else layers.reusable(last, wheels, lock)
    names = {each.name for each in reused}
    new = lock._replace(conda=[], wheels=[each for each in wheels if each.name not in names])

    def fill() -> None:
        layers.start(layer, offer, lock)
        if new.wheels:
            with progress.step(f"installing {messages.some_of([each.name for each in new.wheels], 3)}") as update:
                Uv(held, sources).install(lock, new.wheels, layer.prefix, update)
        if last:
            layers.take_over(reused, last, layer)
        source_builds.install_all(lock, new.wheels, layer, held, sources)

    installer.clear_for(new, layer, held, sources)
    with installer.completing(lock, layer, held, sources.environ):
        store = workspace.site_store
        fetching.until_intact(
            new, layer.prefix, fill, held, sources, site_store=store, trusts_memory=True, reused=reused
        )
        if _link_the_rest(layer, offer):
            installer.refuse_overwritten(_side_by_side(layer, offer.environment))
    bytecode.compile_in_background(new, layer, sources.environ)


def _link_the_rest(layer: Environment, offer: Offer) -> bool:
    """Returns whether a file of the layer hides one of the base."""
    layers.bring_programs(layer, offer)
    layers.mirror(layer, offer.environment)
    return layers.join_split_packages(layer, offer.environment)


def _side_by_side(layer: Environment, base: Environment) -> list[packages.Package]:
    shown = layered.shown(layer.prefix)
    of_base = [each for each in packages.installed(base.prefix) if layered.key(each.kind, each.name) in shown]
    return of_base + packages.installed(layer.prefix, with_base=False)


def _mend_base(offer: Offer, lock: Lock, held: Lease, sources: Sources, scrutiny: Scrutiny) -> None:
    base, part = offer.environment, offer.part_of(lock)
    if not base.is_shared_base:
        _require_sound_at_site(offer, lock, scrutiny)
        return
    of_others = offer.keys - bases.keys_of(part)
    if not installer.is_sound(part, base, scrutiny, of_others):
        installer.mend(part, base, held, sources, scrutiny, of_others)
        for path, status in fingerprint.walk(base.prefix):
            if stat.S_ISREG(status.st_mode):
                fetching.make_read_only(f"{base.prefix}/{path}", status)


def _require_sound_at_site(offer: Offer, lock: Lock, scrutiny: Scrutiny) -> None:
    base, part = offer.environment, offer.part_of(lock)
    if base.receipt() and (scrutiny == "receipt" or (scrutiny == "sizes" and fingerprint.is_unchanged(base.prefix))):
        return
    of_others = offer.keys - bases.keys_of(part)
    if faulty := repair.find_faults(part, base.prefix, thorough=scrutiny == "contents", of_others=of_others).to_restore:
        raise CheckFailed(
            f"The site environment {base.prefix} is damaged: files of {messages.some_of(sorted(faulty))} are "
            "missing or changed.",
            f"Ask the site's administrator to run `accelenv site install {base.target_name} --repair`. "
            "For a copy of your own, run `accelenv install --own-copy` in a project, or unset ACCELENV_SITE.",
        )
