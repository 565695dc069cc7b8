"""The command `completion`, and the names that the Tab key offers. Completing only reads, and never complains."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

import click

from accelenv.base.errors import AccelenvError
from accelenv.cli.common import accelenv
from accelenv.project.workspace import Workspace

Names = Callable[[Workspace], Iterable[str]]


@accelenv.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes the Tab key complete accelenv's commands.

    Put `eval "$(accelenv completion bash)"` in ~/.bashrc, the same for zsh in ~/.zshrc after `compinit`, or
    `accelenv completion fish | source` in fish's config.fish.
    """
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "accelenv", "_ACCELENV_COMPLETE", f"{shell}_source")


def add_names(command: click.Command) -> None:
    """Give every parameter of this command and its subcommands the names that it takes, judging by its usage."""
    for parameter in command.params:
        if names := _names_for(command, parameter):
            parameter.shell_complete = partial(_matching, names)  # type: ignore[method-assign]
    for subcommand in getattr(command, "commands", {}).values():
        add_names(subcommand)


def _names_for(command: click.Command, parameter: click.Parameter) -> Names | None:
    if parameter.name == "target" or "TARGET" in (parameter.metavar or ""):
        if command.name == "init":
            return lambda workspace: workspace.shipped.targets
        return lambda workspace: workspace.targets
    if (command.name, parameter.name) == ("remove", "names"):
        return _environments
    return {"device": _devices, "backend": _backends}.get(parameter.name or "") if parameter.metavar else None


def _environments(workspace: Workspace) -> list[str]:
    from accelenv.environments.store import all_environments

    return [each.name for each in all_environments(workspace.home)]


def _devices(workspace: Workspace) -> list[str]:
    return ["cpu", *(target.device for target in workspace.targets.values())]


def _backends(workspace: Workspace) -> list[str]:
    return [name for target in workspace.targets.values() for name in target.backends]


def _matching(names: Names, context: click.Context, start: str) -> list[click.shell_completion.CompletionItem]:
    from click.shell_completion import CompletionItem

    try:
        return [CompletionItem(name) for name in dict.fromkeys(names(context.obj)) if name.startswith(start)]
    except (AccelenvError, OSError):  # the command itself will say what is wrong
        return []
