"""The commands `targets`, `lock` and `export`."""

from __future__ import annotations

import contextlib
from typing import Any

import click

from accelenv import messages, resources
from accelenv.cli.common import json_option, print_json, print_table
from accelenv.errors import BadInput, MachineCannot
from accelenv.home import Home
from accelenv.install.store import Environment
from accelenv.locks.lock import Lock, canonical_name, variants
from accelenv.machine import fit, gpus
from accelenv.machine.choice import choose_target
from accelenv.machine.system import this_system
from accelenv.platforms import PLATFORMS
from accelenv.project import readiness
from accelenv.project.location import Project
from accelenv.targets import Target, all_targets


@click.command()
@json_option
def targets(as_json: bool) -> None:
    """List the targets and their versions."""
    readiness.require_locked()
    known = all_targets()
    auto = None
    with contextlib.suppress(MachineCannot):
        auto = fit.best_target(known.values(), this_system(), gpus.collect())[0].name
    described = [_describe(target) for target in known.values()]
    if as_json:
        print_json({"auto": auto, "targets": described})
        return
    columns = ("python", "torch", "tensorflow", "jax", "keras")
    rows = [["target", *columns, "here", "for"]]
    for each in described:
        notes = ["auto"] * (each["name"] == auto) + ["installed"] * each["installed"]
        versions = [each["versions"].get(name, "-") for name in columns]
        rows.append([each["name"], *versions, ", ".join(notes), each["summary"]])
    print_table(rows)


def _describe(target: Target) -> dict[str, Any]:
    lock = _nearest_lock(target, None) if any(target.folder.glob("*/*.lock")) else None
    return {
        "name": target.name,
        "summary": target.summary,
        "platforms": target.platforms,
        "device": target.device,
        "backends": target.backends,
        "on_device": target.on_device,
        "cuda": target.cuda and target.cuda._asdict(),
        "versions": lock.headline_versions if lock else {},
        "unverified": [wheel.name for wheel in lock.pip.wheels if wheel.unverified] if lock else [],
        "installed": lock is not None and Environment.of(lock, Home.from_settings()).receipt() is not None,
        "warning": target.warning,
    }


def _nearest_lock(target: Target, platform: str | None) -> Lock:
    """That of the platform asked for, else of this machine's, else the target's first."""
    by_platform = {variant.platform.name: variant for variant in variants(target)}
    if platform and platform not in by_platform:
        raise BadInput(f"{target.name} isn't locked for {platform}.", f"It has {', '.join(by_platform)}.")
    return Lock.load(by_platform.get(platform or this_system().platform) or variants(target)[0])


@click.command()
@click.argument("names", metavar="[TARGET]...", nargs=-1)
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if a lock is stale. Needs no network.")
@click.option("--upgrade", is_flag=True, help="Take the newest versions: of the packages named after it, or of all.")
@click.option("-P", "--upgrade-package", "packages", metavar="NAME", multiple=True, help="Upgrade only this package.")
def lock(names: tuple[str, ...], check: bool, upgrade: bool, packages: tuple[str, ...]) -> None:
    """Bring the locks of these targets, or of all, up to date with their environment.yml or the project's settings."""
    from accelenv.locks import update

    if check and (upgrade or packages):
        raise BadInput("--check changes nothing, so it can't upgrade.", "Give one or the other.")
    project = resources.governing_project()
    if project and check:
        readiness.require_current(project)
    elif project:
        _lock_project(project, names, upgrade, packages)
        return
    known = all_targets()
    if upgrade:
        packages += tuple(name for name in names if name not in (*known, "auto"))
        names = tuple(name for name in names if name in (*known, "auto"))
    chosen = {target.name: target for target in map(choose_target, names)} or known
    selected = [variant for target in chosen.values() for variant in variants(target)]
    if check:
        update.check(selected)
        click.echo("\n".join(f"{variant}: up to date" for variant in selected))
    else:
        wanted = update.Upgrade(upgrade and not packages, frozenset(map(canonical_name, packages)))
        click.echo("\n".join(update.update(selected, wanted, Home.from_settings())))


def _lock_project(project: Project, names: tuple[str, ...], upgrade: bool, packages: tuple[str, ...]) -> None:
    from accelenv.locks.update import Upgrade
    from accelenv.project import locking, settings, transaction

    known = [choice.name for choice in settings.choices(project)]
    others = [name for name in names if name not in (*known, "auto")]
    if others and not upgrade:
        raise BadInput(f"The project has no target {others[0]!r}.", f"It has {', '.join(known)}.")
    wanted = frozenset(map(canonical_name, (*packages, *others)))
    relocked = locking.relock(project, Upgrade(upgrade and not wanted, wanted), set(names) & set(known))
    transaction.commit(project, relocked.files)
    click.echo("\n".join(relocked.lines))


@click.command()
@click.argument("target")
@click.option(
    "--format", "form", required=True, type=click.Choice(["conda-explicit", "requirements", "environment-yml"])
)
@click.option("--platform", type=click.Choice(list(PLATFORMS)), help="By default, this machine's.")
def export(target: str, form: str, platform: str | None) -> None:
    """Print a lock in a standard form, with your own mirror's addresses."""
    from accelenv.locks import freshness
    from accelenv.locks.export import WRITERS
    from accelenv.sources import Sources

    chosen = choose_target(target)
    if chosen.warning:
        messages.warn(chosen.warning)
    found = _nearest_lock(chosen, platform)
    click.echo(WRITERS[form](found, freshness.require_fresh(found), Sources.from_settings()), nl=False)
