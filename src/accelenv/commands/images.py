"""`accelenv build`, `push` and `pull`."""

from __future__ import annotations

from pathlib import Path

from accelenv.base import messages
from accelenv.commands.choosing import choose_target, lock_if_new
from accelenv.hardware.system import this_system
from accelenv.project.workspace import Workspace
from accelenv.runtimes import sif
from accelenv.runtimes.images import build as building
from accelenv.runtimes.images import dockerfile
from accelenv.runtimes.images import engine as engines
from accelenv.runtimes.images.recipe import Recipe
from accelenv.runtimes.publishing import transfer
from accelenv.runtimes.publishing.registry import Registry
from accelenv.runtimes.publishing.signing import Signer, Trust


def build(
    workspace: Workspace,
    target: str,
    options: building.BuildOptions,
    *,
    engine_name: str | None,
    platform: str | None,
    registry: str | None,
    tag: str | None,
    with_code: bool,
) -> str:
    """Returns the image's name."""
    repository = Registry(registry, workspace.environ) if registry else None
    engine, recipe = _engine_and_recipe(workspace, target, engine_name, platform, options.dev, with_code)
    image = building.build(engine, recipe, options, workspace)
    if repository:
        engine.output("tag", image.id, f"{repository.name}:{recipe.tag}")
    if tag:
        engine.output("tag", image.id, tag)
    return building.image_name(engine, recipe, options)


def build_for_apptainer(
    workspace: Workspace, target: str, options: building.BuildOptions, source: str | None, registry: str | None
) -> Path:
    lock_if_new(workspace)
    recipe = Recipe.of(workspace, choose_target(workspace, target, for_image=True), this_system().platform)
    return sif.obtain(sif.WantedSif.of(recipe, workspace, source, registry), workspace, options)


def push(
    workspace: Workspace,
    target: str,
    engine_name: str | None,
    registry: str | None,
    key: str | None,
    public_log: bool,
    with_code: bool,
) -> str:
    """Returns the published reference, by digest."""
    repository = Registry.from_settings(registry, workspace.environ)
    signer = Signer.from_settings(workspace.environ, key, public_log)
    engine, recipe = _engine_and_recipe(workspace, target, engine_name, with_code=with_code)
    return transfer.push(engine, recipe, repository, signer, workspace.home)


def pull(
    workspace: Workspace,
    target: str,
    engine_name: str | None,
    registry: str | None,
    key: str | None,
    identity: str | None,
    with_code: bool,
) -> str:
    """Returns the image's reference, by digest."""
    repository = Registry.from_settings(registry, workspace.environ)
    trust = Trust.from_settings(workspace.environ, key, identity)
    engine, recipe = _engine_and_recipe(workspace, target, engine_name, with_code=with_code)
    return transfer.pull(engine, recipe, repository, trust)[1]


def _engine_and_recipe(
    workspace: Workspace,
    name: str,
    engine_name: str | None,
    platform: str | None = None,
    with_dev: bool = False,
    with_code: bool = False,
) -> tuple[engines.Engine, Recipe]:
    lock_if_new(workspace)
    target = choose_target(workspace, name, for_image=True)
    dockerfile.require_image(target)
    if target.warning:
        messages.warn(target.warning)
    engine = engines.find(engine_name, workspace.environ)
    return engine, Recipe.of(workspace, target, platform or engine.platform, with_dev, with_code)
