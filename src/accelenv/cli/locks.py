"""The commands `targets`, `list`, `lock` and `export`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import click

from accelenv.base import messages
from accelenv.base.errors import BadInput
from accelenv.cli.common import json_option, print_json, print_table, target_argument, version_options
from accelenv.knowledge.platforms import PLATFORMS
from accelenv.project.workspace import Workspace


@click.command()
@json_option
@click.pass_obj
def targets(workspace: Workspace, as_json: bool) -> None:
    """List the targets and their versions, and say which to pick for this machine."""
    from accelenv.commands.targets import describe_all

    document = describe_all(workspace)
    if as_json:
        print_json(document)
        return
    columns = ("python", "torch", "tensorflow", "jax", "keras")
    rows = [["target", *columns, "here", "for"]]
    for name, each in _with_parts_indented(document["targets"]):
        notes = {"auto": each["name"] == document["auto"], "installed": each["installed"]}
        versions = [each["versions"].get(name, "-") for name in columns]
        rows.append([name, *versions, ", ".join(note for note in notes if notes[note]), each["summary"]])
    print_table(rows)
    click.echo()
    if document["auto"]:
        click.echo(f"For this machine, pick {document['auto']}, which is what `auto` means here.")
    if document["slim"]:
        click.echo(f"If you use one framework, {messages.either(document['slim'])} is a smaller download.")
    for line in document["advice"]:
        click.echo(line)


def _with_parts_indented(described: list[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    names = [each["name"] for each in described]
    for whole in (each for each in described if each["part_of"] not in names):
        yield whole["name"], whole
        yield from ((f"  {each['name']}", each) for each in described if each["part_of"] == whole["name"])


@click.command()
@click.argument("names", metavar="[TARGET]...", nargs=-1)
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if a lock is stale. Needs no network.")
@click.option(
    "--upgrade", is_flag=True, help="Take the newest versions of the packages named after it, or of all packages."
)
@click.option("-P", "--upgrade-package", "packages", metavar="NAME", multiple=True, help="Upgrade only this package.")
@click.option("--repair", is_flag=True, help="Write a damaged accelenv.lock again, keeping its versions.")
@version_options
@click.pass_obj
def lock(
    workspace: Workspace,
    /,
    names: tuple[str, ...],
    check: bool,
    repair: bool,
    upgrade: bool,
    packages: tuple[str, ...],
    **flags: Any,
) -> None:
    """Bring the locks of these targets, or of all, up to date with their environment.yml or the project's files."""
    from accelenv.commands import lock as locking
    from accelenv.commands.option_flags import OptionFlags

    if check and (repair or upgrade or packages or any(flags.values())):
        raise BadInput("--check changes nothing, so it can't repair, upgrade or steer.", "Give one or the other.")
    if check:
        lines = locking.check(workspace, names)
    else:
        lines = locking.relock(workspace, names, upgrade, packages, OptionFlags(**flags), repair)
    click.echo("\n".join(lines))


@click.command()
@click.argument("target")
@click.option(
    "--format",
    "form",
    required=True,
    type=click.Choice(["conda-explicit", "requirements", "environment-yml"]),
    help="The form to print.",
)
@click.option(
    "--platform",
    type=click.Choice(list(PLATFORMS)),
    help="The platform whose lock to print. By default, this machine's.",
)
@click.option("--dev", is_flag=True, help="Also print the project's development packages.")
@click.pass_obj
def export(workspace: Workspace, target: str, form: str, platform: str | None, dev: bool) -> None:
    """Print a lock in a standard form, with your own mirror's addresses."""
    from accelenv.commands import lock as locking

    click.echo(locking.export(workspace, target, form, platform, dev), nl=False)


@click.command("list")
@target_argument
@click.option(
    "--platform", type=click.Choice(list(PLATFORMS)), help="The platform to list. By default, this machine's."
)
@json_option
@click.pass_obj
def list_packages(workspace: Workspace, target: str, platform: str | None, as_json: bool) -> None:
    """List a target's packages, locked and installed by hand. A star marks those that the project names."""
    from accelenv.commands.listing import packages_of

    document = packages_of(workspace, target, platform)
    if as_json:
        print_json(document)
        return
    rows = [
        [each["name"] + (" *" if each["direct"] else "") + " (dev)" * each["dev"], each["version"], each["origin"]]
        for each in document["packages"]
    ]
    for each in document["unlocked"]:
        instead = f", in place of {each['locked_version']}" if each["locked_version"] else ""
        rows.append([each["name"], messages.plain(each["version"]), f"unlocked{instead}"])
    print_table([["package", "version", "from"], *rows])
    if document["unlocked"]:
        where = "" if workspace.project else " in a project"
        click.echo(f"\nThe unlocked packages were installed by hand. To keep them{where}: {document['add_command']}")
    if document["skipped"]:
        messages.warn(f"left out with --skip: {', '.join(document['skipped'])}")
    if document["unserved"]:
        messages.warn(f"not served on {', '.join(document['unserved'])}: `--json` gives the reason")
