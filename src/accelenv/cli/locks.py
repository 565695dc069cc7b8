"""The commands that make and read locks: `targets`, `lock`, `export`, `list`, `tree`, `why` and `outdated`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import click

from accelenv.base import messages
from accelenv.base.errors import BadInput
from accelenv.cli.common import (
    accelenv,
    json_option,
    platform_option,
    print_json,
    print_table,
    target_argument,
    version_options,
)
from accelenv.project.workspace import Workspace

_platform = platform_option(help="The platform whose lock to read. By default, this machine's.")


@accelenv.command()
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


@accelenv.command()
@click.argument("names", metavar="[TARGET]...", nargs=-1)
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if a lock is stale. Needs no network.")
@click.option(
    "--upgrade", is_flag=True, help="Take the newest versions of the packages named after it, or of all packages."
)
@click.option("-P", "--upgrade-package", "packages", metavar="NAME", multiple=True, help="Upgrade only this package.")
@click.option("--repair", is_flag=True, help="Write a damaged accelenv.lock again, keeping its versions.")
@click.option("--dry-run", is_flag=True, help="Show every package that would move, and change no file.")
@version_options
@click.pass_obj
def lock(
    workspace: Workspace,
    /,
    names: tuple[str, ...],
    check: bool,
    repair: bool,
    dry_run: bool,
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
        lines = locking.relock(workspace, names, upgrade, packages, OptionFlags(**flags), repair, dry_run)
    click.echo("\n".join(lines))


@accelenv.command()
@target_argument
@click.option(
    "--format",
    "form",
    required=True,
    type=click.Choice(["conda-explicit", "requirements", "environment-yml", "pylock"]),
    help="The form to print.",
)
@platform_option(help="The platform whose lock to print. By default, this machine's.")
@click.option("--dev", is_flag=True, help="Also print the project's development packages.")
@click.option("--any-address", is_flag=True, help="For pylock: also print addresses whose path could be a token.")
@click.pass_obj
def export(workspace: Workspace, target: str, form: str, platform: str | None, dev: bool, any_address: bool) -> None:
    """Print a lock in a standard form, with your own mirror's addresses."""
    from accelenv.commands import lock as locking

    click.echo(locking.export(workspace, target, form, platform, dev, any_address), nl=False)


@accelenv.command("list")
@target_argument
@platform_option(help="The platform to list. By default, this machine's.")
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
    if document["needs_cuda"]:
        messages.warn(f"left out, as only a target with CUDA can build them: {', '.join(document['needs_cuda'])}")
    if document["skipped"]:
        messages.warn(f"left out with --skip: {', '.join(document['skipped'])}")
    if document["unserved"]:
        messages.warn(f"not served on {', '.join(document['unserved'])}: `--json` gives the reason")


@accelenv.command()
@target_argument
@click.option("-d", "--depth", type=click.IntRange(min=0), help="Show only so many levels below the top.")
@click.option("-i", "--invert", is_flag=True, help="Show what needs each package, and not what it needs.")
@click.option("--package", "packages", metavar="NAME", multiple=True, help="Start from this package. Can be repeated.")
@_platform
@json_option
@click.pass_obj
def tree(
    workspace: Workspace,
    target: str,
    depth: int | None,
    invert: bool,
    packages: tuple[str, ...],
    platform: str | None,
    as_json: bool,
) -> None:
    """Show which package of a target's lock needs which."""
    from accelenv.commands import tree as trees

    document = trees.tree(workspace, target, platform, packages, invert, depth)
    print_json(document) if as_json else click.echo("\n".join(_drawn(document, depth)))


@accelenv.command()
@click.argument("package")
@target_argument
@_platform
@json_option
@click.pass_obj
def why(workspace: Workspace, package: str, target: str, platform: str | None, as_json: bool) -> None:
    """Show what needs a package, up to the lines that ask for it."""
    from accelenv.commands import tree as trees

    document = trees.why(workspace, package, target, platform)
    print_json(document) if as_json else click.echo("\n".join(_drawn(document, None)))


def _drawn(document: dict[str, Any], depth: int | None) -> Iterator[str]:
    rows = {row["name"]: row for row in document["packages"]}
    key = "required_by" if document["inverted"] else "requires"
    shown_to: dict[str, float] = {}  # how many levels below each package have been shown
    has_repeats = False
    waiting = [(name, "", "", float("inf") if depth is None else depth) for name in reversed(document["roots"])]
    while waiting:
        name, branch, indent, levels = waiting.pop()
        children = rows[name][key] if levels else []
        is_repeat = bool(children) and (shown_to.get(name, 0) >= levels)
        has_repeats |= is_repeat
        yield branch + _label(rows[name], document["inverted"]) + " (*)" * is_repeat
        if not is_repeat:
            shown_to[name] = max(levels, shown_to.get(name, 0))
            for number, child in enumerate(reversed(children)):
                twig, stem = ("├── ", "│   ") if number else ("└── ", "    ")
                waiting.append((child, indent + twig, indent + stem, levels - 1))
    if has_repeats:
        yield "(*) already shown above"


def _label(row: dict[str, Any], with_askers: bool) -> str:
    notes = [_origin(row)] if row["conda_name"] else []
    notes += ["dev"] if row["dev"] else []
    notes += [f"asked for by {' and '.join(row['asked_by'])}"] if with_askers and row["asked_by"] else []
    return messages.plain(f"{row['name']} {row['version']}" + (f" ({'; '.join(notes)})" if notes else ""))


def _origin(row: dict[str, Any]) -> str:
    if not row["conda_name"]:
        return "pip"
    return "conda" if row["conda_name"] == row["name"] else f"conda's {row['conda_name']}"


@accelenv.command()
@target_argument
@_platform
@json_option
@click.pass_obj
def outdated(workspace: Workspace, target: str, platform: str | None, as_json: bool) -> None:
    """List the packages of a target's lock that have a newer release, and what holds them back."""
    from accelenv.commands import outdated as asking

    document = asking.outdated(workspace, target, platform)
    if as_json:
        print_json(document)
    elif document["packages"]:
        rows = [
            [
                row["name"] + " (dev)" * row["dev"],
                row["version"],
                row["newest"],
                _origin(row),
                messages.some_of(row["held_by"], 2),
            ]
            for row in document["packages"]
        ]
        print_table([["package", "locked", "newest", "from", "held back, because"], *rows])
    else:
        click.echo(f"Every package{' that could be checked' if document['unchecked'] else ''} is up to date.")
    for name, reason in document["unchecked"].items():
        messages.warn(f"{name} is not checked: {reason}.")
    if document["limits_unread"]:
        messages.warn(f"Couldn't read the limits that these set: {messages.some_of(document['limits_unread'], 12)}.")
