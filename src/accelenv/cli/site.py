"""The command `site`."""

from __future__ import annotations

import click

from accelenv.project.workspace import Workspace


@click.group()
def site() -> None:
    """For administrators: keep environments in one read-only folder for all users."""


@site.command()
@click.argument("names", metavar="TARGET...", nargs=-1, required=True)
@click.option("--folder", type=click.Path(file_okay=False), help="The site store. [ACCELENV_SITE]")
@click.option("--repair", is_flag=True, help="Hash every file, and restore the environments if anything differs.")
@click.pass_obj
def install(workspace: Workspace, names: tuple[str, ...], folder: str | None, repair: bool) -> None:
    """Install targets in the site store, readable by everyone, and print their paths."""
    from accelenv.commands import site as site_store

    for prefix in site_store.install(workspace, list(names), folder, repair):
        click.echo(prefix)
