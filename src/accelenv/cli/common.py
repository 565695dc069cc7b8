"""What the commands share: their group, arguments, and the form of results."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click

from accelenv import __version__
from accelenv.base import messages, verbose
from accelenv.base.errors import AccelenvError
from accelenv.commands import starting
from accelenv.knowledge.platforms import PLATFORMS

target_argument = click.argument("target", default="auto")
engine_option = click.option(
    "--engine",
    type=click.Choice(["docker", "podman"]),
    help="The container engine. By default, the first that answers. [ACCELENV_ENGINE]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
device_option = click.option(
    "--device", metavar="DEVICE", help="Where to compute: cpu, cuda, cuda:N, xpu, xpu:N or mps. [ACCELENV_DEVICE]"
)
backend_option = click.option(
    "--backend", metavar="NAME", help="The Keras backend: torch, tensorflow or jax. [ACCELENV_BACKEND]"
)
with_option = click.option(
    "--with", "packages", multiple=True, metavar="PACKAGE", help="Also install this package, for this command only."
)
env_file_option = click.option(
    "--env-file", "env_files", multiple=True, metavar="FILE", help="Set the variables of this dotenv file."
)
platform_option = partial(click.option, "--platform", type=click.Choice(list(PLATFORMS)))  # each gives its own `help`
registry_option = click.option(
    "--registry",
    metavar="REPOSITORY",
    help="The images' repository, such as ghcr.io/team/accelenv. [ACCELENV_REGISTRY]",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="accelenv")
@click.pass_context
def accelenv(context: click.Context) -> None:
    """Locked, tested environments for torch, TensorFlow, JAX and Keras.

    Where TARGET is optional it defaults to `auto`, the best target for this machine.
    """
    starting.require_possible_here(str(context.invoked_subcommand), context.obj)


def version_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The flags that become a `OptionFlags`."""
    repeated = partial(click.option, multiple=True)
    for option in reversed(
        [
            repeated("--from", "files", metavar="FILE", help="Follow this dependency file. Can be repeated."),
            repeated("--extra", "extras", metavar="NAME", help="Also take this extra of the project's files."),
            repeated("--group", "groups", metavar="NAME", help="Also take this dependency group."),
            repeated("--skip", metavar="PACKAGE", help="Leave this package out, whoever asks for it."),
            repeated("--channel", "channels", metavar="NAME", help="Also search this conda channel."),
            click.option("--python", metavar="VERSION", help="Use this Python, such as 3.10, whatever the files say."),
            click.option("--torch", metavar="VERSION", help="Use this torch, such as 2.7, whatever the files say."),
            click.option(
                "--frameworks",
                metavar="NAME,...",
                help="Install these of torch, tensorflow, jax and keras, or none, besides what the files name.",
            ),
            click.option("--latest", is_flag=True, help="Take the newest versions, not the targets' tested ones."),
            click.option(
                "--as-of", metavar="DATE", help="Take only Python packages published by this day: 2023-05-30."
            ),
        ]
    ):
        command = option(command)
    return command


def add_shared_options(command: click.Command) -> None:
    """Give `--verbose` and `--quiet` to this command and to all its subcommands."""

    def switch_on(context: click.Context, option: click.Parameter, value: bool) -> None:
        if value and not context.resilient_parsing:
            verbose.switch_on(context.obj.environ)

    def be_quiet(context: click.Context, option: click.Parameter, value: bool) -> None:
        if value:
            messages.be_quiet()

    text = "Show each child command, its output and its time, with secrets hidden. [ACCELENV_VERBOSE]"
    command.params.append(
        click.Option(["-v", "--verbose"], is_flag=True, expose_value=False, callback=switch_on, help=text)
    )
    text = "Show no progress or routine notes: only results, warnings and errors. [ACCELENV_QUIET]"
    command.params.append(
        click.Option(["-q", "--quiet"], is_flag=True, expose_value=False, callback=be_quiet, help=text)
    )
    for subcommand in getattr(command, "commands", {}).values():
        add_shared_options(subcommand)


class CommandWithTail(click.Command):
    """Gives everything after `--`, untouched, to the parameter `tail`."""

    def __init__(self, *, tail_name: str = "COMMAND...", **settings: Any) -> None:
        super().__init__(**settings)
        self.tail_name = tail_name

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        if ctx.resilient_parsing and cut < len(args):  # completing: the tail is another program's
            ctx.command = click.Command(self.name, params=[click.Argument(["tail"], nargs=-1, type=click.Path())])
            return ctx.command.parse_args(ctx, args[cut:])
        try:
            rest = super().parse_args(ctx, args[:cut])
        except click.UsageError as error:
            if cut == len(args) and not isinstance(error, click.BadParameter):
                error = click.UsageError(f"{error.format_message()}\n{self.tail_name} goes after `--`.", ctx)
            raise error from None
        ctx.params["tail"] = args[cut + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "--", self.tail_name]


class CommandWithProgram(CommandWithTail):
    """Its tail is a command, which also starts at the first word that is neither an option nor the target."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        from accelenv.commands.program import with_separator

        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        takes_value = {name: not each.is_flag for each in options for name in (*each.opts, *each.secondary_opts)}
        with contextlib.suppress(AccelenvError) if ctx.resilient_parsing else contextlib.nullcontext():
            args = with_separator(args, takes_value, ctx.obj)
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx)[:-2], "[--]", self.tail_name]


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    click.echo(messages.columns(rows))
