"""The commands `install` and `envs`."""

from __future__ import annotations

import time

import click

from accelenv import messages
from accelenv.cli.common import json_option, print_json, print_table, target_argument
from accelenv.home import Home
from accelenv.machine.choice import choose_target, lock_for_this_machine


@click.command()
@target_argument
@click.option("--repair", is_flag=True, help="Hash every file, and restore the environment if anything differs.")
def install(target: str, repair: bool) -> None:
    """Install a target's locked environment, and print its path.

    Run it again to put back files that have gone missing.
    """
    from accelenv.install import installer

    lock = lock_for_this_machine(choose_target(target))
    environment = installer.install(lock, Home.from_settings(), "contents" if repair else "sizes")
    name = lock.variant.target.name
    messages.say(f"{name} is ready: `accelenv run {name} -- python` starts its Python")
    click.echo(environment.prefix)


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def envs(context: click.Context, as_json: bool) -> None:
    """List the installed environments, or remove some."""
    if context.invoked_subcommand:
        return
    from accelenv.install import housekeeping

    home = Home.from_settings()
    found = housekeeping.listings(home)
    if as_json:
        print_json({"home": str(home.root), "environments": [vars(each) for each in found]})
    elif found:
        rows = [[e.name, e.state, time.strftime("%Y-%m-%d", time.localtime(e.last_used)), e.path] for e in found]
        print_table([["name", "state", "last used", "path"], *rows])
    else:
        messages.say(f"{home.root} holds no environment")


@envs.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def remove(names: tuple[str, ...]) -> None:
    """Remove environments by name, or all those of a target."""
    from accelenv.install import housekeeping

    _print_removed(housekeeping.remove(Home.from_settings(), list(names)))


@envs.command()
@click.option(
    "--unused-for", "days", type=click.FloatRange(0), default=0, metavar="DAYS", help="Spare those used since."
)
@click.option("--cache", is_flag=True, help="Also empty the cache, which holds a link to each of their files.")
def prune(days: float, cache: bool) -> None:
    """Remove the environments that no current lock names, and unfinished ones."""
    from accelenv.install import housekeeping

    _print_removed(housekeeping.prune(Home.from_settings(), days, cache))


def _print_removed(names: list[str]) -> None:
    click.echo("\n".join(f"removed {name}" for name in names) or "nothing to remove")
    if names and "the cache" not in names:
        messages.say("most of their space comes free once the cache goes too: `accelenv envs prune --cache`")
