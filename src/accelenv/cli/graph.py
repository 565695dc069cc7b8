"""The commands `tree`, `why` and `outdated`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import click

from accelenv.base import messages
from accelenv.cli.common import json_option, print_json, print_table, target_argument
from accelenv.knowledge.platforms import PLATFORMS
from accelenv.project.workspace import Workspace

_platform = click.option(
    "--platform",
    type=click.Choice(list(PLATFORMS)),
    help="The platform whose lock to read. By default, this machine's.",
)


@click.command()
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


@click.command()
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


@click.command()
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
