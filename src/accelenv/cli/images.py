"""The commands `build`, `push` and `pull`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from accelenv import messages
from accelenv.cli.common import engine_option, target_argument
from accelenv.errors import BadInput
from accelenv.home import Home
from accelenv.machine.choice import choose_target
from accelenv.machine.system import this_system

if TYPE_CHECKING:
    from accelenv.images.engine import Engine
    from accelenv.images.recipe import Recipe

_PLATFORMS = {"linux/amd64": "linux-64", "linux/arm64": "linux-aarch64"}
registry_option = click.option("--registry", metavar="REPOSITORY", help="As ghcr.io/team/accelenv. [ACCELENV_REGISTRY]")


def _engine_and_recipe(name: str, engine_name: str | None, platform: str | None = None) -> tuple[Engine, Recipe]:
    from accelenv.images import engine, recipe

    target = choose_target(name, for_image=True)
    recipe.require_image(target)
    if target.warning:
        messages.warn(target.warning)
    found = engine.find(engine_name)
    return found, recipe.Recipe.of(target, _PLATFORMS.get(platform or "") or platform or found.platform)


@click.command()
@target_argument
@engine_option
@click.option(
    "--registry", metavar="REPOSITORY", help="Also name the image for it. With --apptainer: take it from there."
)
@click.option("--base-image", metavar="IMAGE", help="A Debian or Ubuntu, by tag or digest. [ACCELENV_BASE_IMAGE]")
@click.option("--network", metavar="NAME", help="The build's network, such as host. [ACCELENV_BUILD_NETWORK]")
@click.option("--ca-bundle", metavar="FILE", help="Certificates to trust while building. [ACCELENV_CA_BUNDLE]")
@click.option("--apt-sources", metavar="FILE", help="A sources.list to use while building. [ACCELENV_APT_SOURCES]")
@click.option("--platform", type=click.Choice([*_PLATFORMS, *_PLATFORMS.values()]), help="Cross-build.")
@click.option("--tag", metavar="NAME", help="Also give the image this name.")
@click.option("--no-cache", is_flag=True, help="Run every step again, which takes up system updates.")
@click.option("--apptainer", is_flag=True, help="Make an Apptainer image, without Docker, and print its path.")
@click.option("--from", "source", metavar="SOURCE", help="With --apptainer: `locks`, an archive or a registry's image.")
def build(
    target: str,
    engine: str | None,
    registry: str | None,
    base_image: str | None,
    network: str | None,
    ca_bundle: str | None,
    apt_sources: str | None,
    platform: str | None,
    tag: str | None,
    no_cache: bool,
    apptainer: bool,
    source: str | None,
) -> None:
    """Build a target's image, and print its name."""
    from accelenv.images import build as building
    from accelenv.publishing.registry import Registry

    options = building.Options(base_image, network, ca_bundle, apt_sources, no_cache)
    if apptainer or source:
        if engine or platform or network or tag:
            raise BadInput(
                "Apptainer builds for this machine, on its network.", "Drop --engine, --platform, --network and --tag."
            )
        from accelenv.images import apptainer as sif
        from accelenv.images.recipe import Recipe

        home, recipe = Home.from_settings(), Recipe.of(choose_target(target, for_image=True), this_system().platform)
        click.echo(sif.obtain(sif.Wanted.of(recipe, home, source, registry), home, options))
        return
    repository = Registry(registry) if registry else None
    found, recipe = _engine_and_recipe(target, engine, platform)
    image = building.build(found, recipe, options, Home.from_settings())
    if repository:
        found.output("tag", image.id, f"{repository.name}:{recipe.tag}")
    if tag:
        found.output("tag", image.id, tag)
    click.echo(recipe.local_name)


@click.command()
@target_argument
@engine_option
@registry_option
@click.option("--key", metavar="KEY", help="Sign with this cosign key. [ACCELENV_SIGNING_KEY]")
@click.option("--transparency-log", is_flag=True, help="Record the signature in Sigstore's public log.")
def push(target: str, engine: str | None, registry: str | None, key: str | None, transparency_log: bool) -> None:
    """Publish an image that has passed `test --image`, and print its digest."""
    from accelenv.publishing import push as pushing
    from accelenv.publishing.registry import Registry
    from accelenv.publishing.signing import Signer

    repository, signer = Registry.from_settings(registry), Signer.from_settings(key, transparency_log)
    click.echo(pushing.push(*_engine_and_recipe(target, engine), repository, signer, Home.from_settings()))


@click.command()
@target_argument
@engine_option
@registry_option
@click.option("--key", metavar="KEY", help="Verify with this public cosign key. [ACCELENV_VERIFY_KEY]")
@click.option("--identity", metavar="WORKFLOW", help="Verify a GitHub workflow's signature. [ACCELENV_VERIFY_IDENTITY]")
def pull(target: str, engine: str | None, registry: str | None, key: str | None, identity: str | None) -> None:
    """Fetch the image of the current sources, and print its digest."""
    from accelenv.publishing import pull as pulling
    from accelenv.publishing.registry import Registry
    from accelenv.publishing.signing import Trust

    repository, trust = Registry.from_settings(registry), Trust.from_settings(key, identity)
    click.echo(pulling.pull(*_engine_and_recipe(target, engine), repository, trust)[1])
