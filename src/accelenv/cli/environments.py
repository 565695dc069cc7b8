"""The commands that put environments on a machine: `install`, `envs`, `pack` and `site`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from accelenv.base import messages
from accelenv.cli.common import accelenv, json_option, platform_option, print_json, print_table, target_argument
from accelenv.project.workspace import Workspace

if TYPE_CHECKING:
    from accelenv.commands.cleanup import Cleared
    from accelenv.commands.inventory import Listing


@accelenv.command()
@target_argument
@click.option("--repair", is_flag=True, help="Hash every file, and restore the environment if anything differs.")
@click.option("--own-copy", is_flag=True, help="Share no base with other projects, so that you can edit any package.")
@click.option("--pack", type=click.Path(path_type=Path), metavar="FILE", help="Install this pack, with no network.")
@click.option("--overwrite", is_flag=True, help="With --pack: replace the project's files that differ from the pack's.")
@click.pass_obj
def install(
    workspace: Workspace, target: str, repair: bool, own_copy: bool, pack: Path | None, overwrite: bool
) -> None:
    """Install a target's locked environment, and print its path.

    Run it again to put back files that have gone missing.
    """
    from accelenv.commands import install as installing

    if pack and own_copy:
        raise click.UsageError("Install the pack first, and then run `accelenv install --own-copy`.")
    if pack:
        from accelenv.commands.install import install_pack

        click.echo(install_pack(workspace, target, pack, repair, overwrite))
        return
    if overwrite:
        raise click.UsageError("--overwrite goes with --pack.")

    click.echo(installing.install(workspace, target, repair, own_copy))


@accelenv.group(invoke_without_command=True)
@json_option
@click.pass_context
def envs(context: click.Context, as_json: bool) -> None:
    """List the installed environments, or remove some."""
    if context.invoked_subcommand:
        return
    from accelenv.commands import inventory, site

    home, found = context.obj.home, inventory.listings(context.obj)
    at_site = site.listings(context.obj)
    if as_json:
        print_json({"home": str(home.root), "environments": [vars(each) for each in found], "site": at_site})
        return
    if found:
        heading = ["name", "state", "last used", "in use", "frees", "with cache", "project", "path"]
        print_table([heading, *map(_row, found)])
    else:
        messages.say(f"{home.root} holds no environment")
    if at_site:
        print_table([["in the site store (read-only)", "path"], *([each["name"], each["path"]] for each in at_site)])


@envs.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.pass_obj
def remove(workspace: Workspace, names: tuple[str, ...]) -> None:
    """Remove environments by name, or all those of a target."""
    from accelenv.commands import cleanup

    _print_removed(cleanup.remove(workspace, list(names)))


@envs.command()
@click.option(
    "--unused-for",
    "days",
    type=click.FloatRange(0),
    default=0,
    metavar="DAYS",
    help="Remove only what hasn't been used for this long.",
)
@click.option("--cache", is_flag=True, help="Empty the whole download cache, even what current locks name.")
@click.pass_obj
def prune(workspace: Workspace, days: float, cache: bool) -> None:
    """Remove the environments, images, job kits and cached packages that nothing needs any more."""
    from accelenv.commands import cleanup

    _print_removed(cleanup.prune(workspace, days, cache))


def _row(listing: Listing) -> list[str]:
    return [
        listing.name,
        listing.state,
        time.strftime("%Y-%m-%d", time.localtime(listing.last_used)),
        messages.some_of((messages.plain(each.partition(" (if ")[0]) for each in listing.used_by), 1) or "no",
        messages.size(listing.frees_bytes),
        messages.size(listing.frees_bytes_with_cache),
        messages.plain(listing.project or "-"),
        listing.path,
    ]


def _print_removed(cleared: Cleared) -> None:
    for name in cleared.names:
        click.echo(f"removed {name}")
    for count, what in ((cleared.kits, "old job kit"), (cleared.cached_packages, "cached package")):
        if count:
            messages.say(f"removed {count} {what}{'s' if count > 1 else ''}")
    if cleared.names or cleared.files:
        messages.say(f"freed {messages.size(cleared.bytes)} and {cleared.files:,} files")
    else:
        click.echo("nothing to remove")
    if cleared.bytes_left_in_cache >= 1e6:
        messages.say(f"`accelenv envs prune --cache` would free {messages.size(cleared.bytes_left_in_cache)} more")


@accelenv.command()
@target_argument
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The file to write. By default PROJECT-TARGET-PLATFORM.pack.",
)
@platform_option(help="The other machine's. By default this one's.")
@click.option(
    "--include",
    "included",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="PATH",
    help="Also pack this file or folder of the project. Can be repeated.",
)
@click.pass_obj
def pack(
    workspace: Workspace, target: str, output: Path | None, platform: str | None, included: tuple[Path, ...]
) -> None:
    """Write one file that installs a target and accelenv with no network, and print its path.

    On the other machine, run `sh FILE`, or `accelenv install --pack FILE`.
    """
    from accelenv.commands import pack as packing

    click.echo(packing.pack(workspace, target, platform, output, included))


@accelenv.group()
def site() -> None:
    """For administrators: keep environments in one read-only folder for all users."""


@site.command("install")
@click.argument("names", metavar="TARGET...", nargs=-1, required=True)
@click.option("--folder", type=click.Path(file_okay=False), help="The site store. [ACCELENV_SITE]")
@click.option("--repair", is_flag=True, help="Hash every file, and restore the environments if anything differs.")
@click.pass_obj
def install_at_site(workspace: Workspace, names: tuple[str, ...], folder: str | None, repair: bool) -> None:
    """Install targets in the site store, readable by everyone, and print their paths."""
    from accelenv.commands import site as site_store

    for prefix in site_store.install(workspace, list(names), folder, repair):
        click.echo(prefix)
