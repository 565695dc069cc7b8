"""The commands `build`, `push` and `pull`."""

from __future__ import annotations

from typing import Any

import click

from accelenv.base.errors import BadInput
from accelenv.cli.common import accelenv, engine_option, registry_option, target_argument
from accelenv.project.workspace import Workspace

_PLATFORMS = {"linux/amd64": "linux-64", "linux/arm64": "linux-aarch64"}


@accelenv.command()
@target_argument
@engine_option
@click.option(
    "--registry",
    metavar="REPOSITORY",
    help="Also tag the image for this repository. With --apptainer: convert the image that is there.",
)
@click.option("--base-image", metavar="IMAGE", help="The Debian or Ubuntu image to start from. [ACCELENV_BASE_IMAGE]")
@click.option("--network", metavar="NAME", help="The build's network, such as host. [ACCELENV_BUILD_NETWORK]")
@click.option("--ca-bundle", metavar="FILE", help="Certificates to trust while building. [ACCELENV_CA_BUNDLE]")
@click.option("--apt-sources", metavar="FILE", help="A sources.list to use while building. [ACCELENV_APT_SOURCES]")
@click.option(
    "--platform",
    type=click.Choice([*_PLATFORMS, *_PLATFORMS.values()]),
    help="Build for this platform, not the engine's own.",
)
@click.option("--tag", metavar="NAME", help="Also give the image this name.")
@click.option("--with-code", is_flag=True, help="Add the project's files, so that a plain `docker run` has them.")
@click.option("--no-cache", is_flag=True, help="Run every step again, to pick up system updates.")
@click.option("--dev", is_flag=True, help="Build a dev container's image: with git and ssh, and your own user's ids.")
@click.option("--apptainer", is_flag=True, help="Make an Apptainer image, without Docker, and print its path.")
@click.option(
    "--from", "source", metavar="SOURCE", help="With --apptainer: build from `locks`, an archive or a registry's image."
)
@click.pass_obj
def build(
    workspace: Workspace,
    /,
    target: str,
    engine: str | None,
    registry: str | None,
    platform: str | None,
    tag: str | None,
    with_code: bool,
    apptainer: bool,
    source: str | None,
    **flags: Any,
) -> None:
    """Build a target's image, and print its name."""
    from accelenv.commands import images
    from accelenv.runtimes.images.build import BuildOptions

    options = BuildOptions(**flags)
    if not (apptainer or source):
        platform = _PLATFORMS.get(platform or "", platform)
        click.echo(
            images.build(
                workspace,
                target,
                options,
                engine_name=engine,
                platform=platform,
                registry=registry,
                tag=tag,
                with_code=with_code,
            )
        )
    elif options.dev:
        raise BadInput("A dev container needs Docker or Podman.", "Drop --dev, or drop --apptainer and --from.")
    elif with_code:
        remedy = "Drop --with-code. For a .sif that holds them, give the archive of `docker save` to --from."
        raise BadInput("Apptainer sees the project's files where they are.", remedy)
    elif engine or platform or options.network or tag:
        remedy = "Drop --engine, --platform, --network and --tag."
        raise BadInput("Apptainer builds for this machine, on its network.", remedy)
    else:
        click.echo(images.build_for_apptainer(workspace, target, options, source, registry))


@accelenv.command()
@target_argument
@engine_option
@registry_option
@click.option("--key", metavar="KEY", help="Sign with this cosign key. [ACCELENV_SIGNING_KEY]")
@click.option("--transparency-log", is_flag=True, help="Record the signature in Sigstore's public log.")
@click.option("--with-code", is_flag=True, help="Publish the image of `build --with-code`.")
@click.pass_obj
def push(
    workspace: Workspace,
    target: str,
    engine: str | None,
    registry: str | None,
    key: str | None,
    transparency_log: bool,
    with_code: bool,
) -> None:
    """Publish an image that has passed `test --image`, and print its digest."""
    from accelenv.commands import images

    click.echo(images.push(workspace, target, engine, registry, key, transparency_log, with_code))


@accelenv.command()
@target_argument
@engine_option
@registry_option
@click.option("--key", metavar="KEY", help="Verify with this public cosign key. [ACCELENV_VERIFY_KEY]")
@click.option("--identity", metavar="WORKFLOW", help="Verify a GitHub workflow's signature. [ACCELENV_VERIFY_IDENTITY]")
@click.option("--with-code", is_flag=True, help="Fetch the image that also has the project's current files.")
@click.pass_obj
def pull(
    workspace: Workspace,
    target: str,
    engine: str | None,
    registry: str | None,
    key: str | None,
    identity: str | None,
    with_code: bool,
) -> None:
    """Fetch the image of the current sources, and print its digest."""
    from accelenv.commands import images

    click.echo(images.pull(workspace, target, engine, registry, key, identity, with_code))
