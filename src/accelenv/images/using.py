"""`run --image` and `test --image`."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path

from accelenv import messages
from accelenv.conformance import report
from accelenv.errors import CheckFailed
from accelenv.home import Home
from accelenv.images import build, container, device_flags, verdicts
from accelenv.images.engine import Engine, Image
from accelenv.images.options import ContainerOptions, bind, user_flags
from accelenv.images.recipe import Recipe
from accelenv.launch.plan import Request
from accelenv.publishing import pull, signing
from accelenv.publishing.registry import Registry

_USERS_CHOICES = ("KERAS_BACKEND", "NO_COLOR", "TERM")


def obtain(engine: Engine, recipe: Recipe, home: Home) -> Image:
    """The image of the current sources: the one that is here, else the registry's, else a new one."""
    if image := engine.image(recipe.local_name):
        return image
    if os.environ.get("ACCELENV_REGISTRY"):
        return pull.pull(engine, recipe, Registry.from_settings(None), signing.Trust.from_settings())[0]
    return build.build(engine, recipe, build.Options(), home)


def run(engine: Engine, request: Request, options: ContainerOptions, command: Sequence[str], home: Home) -> int:
    recipe = Recipe.of(request.target, engine.platform)
    flags = [
        *options.flags(os.environ),
        *user_flags(engine, options.user),
        *device_flags.flags(request, engine, device_flags.Host.collect()),
        *(f"--env={name}" for name in _USERS_CHOICES if os.environ.get(name)),
        *_workspace(recipe),
        bind(_lasting_home(home, options.user), "/home/user"),
        "--env=ACCELENV_HOME=/home/user/.cache/accelenv",
        "--env=TORCHINDUCTOR_CACHE_DIR=/home/user/.cache/torchinductor",
    ]
    image = obtain(engine, recipe, home)
    # The container sees only the chosen GPU, so inside it needs no number.
    inner = [f"--device={request.device.kind}"] if request.device else []
    inner += [f"--backend={request.backend}"] if request.backend else []
    messages.say(f"running in the {recipe.target.name} image, with {engine.name}")
    return container.run(engine, image, flags, ["accelenv", "run", *inner, "--", *command], interactive=True)


def _workspace(recipe: Recipe) -> list[str]:
    """The working folder or, from within a project, all of the project."""
    here = Path.cwd()
    if not (recipe.project and here.is_relative_to(root := recipe.project.root)):
        return [bind(here, "/workspace")]
    return [bind(root, "/workspace"), f"--workdir={Path('/workspace', here.relative_to(root))}"]


def _lasting_home(home: Home, user: str | None) -> Path:
    """The container's home, where every library keeps its models and kernels."""
    folder = home.root / "containers" / (user or "own").partition(":")[0]
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    if user:
        folder.chmod(0o1777)
    return folder


def test(
    engine: Engine,
    request: Request,
    home: Home,
    *,
    rebuild: bool,
    static: bool,
    simulate: bool,
    user: str | None,
    folder: Path | None,
    pytest_arguments: Sequence[str],
) -> int:
    recipe = Recipe.of(request.target, engine.platform)
    flags = ["--network=none", "--read-only", *user_flags(engine, user)]
    flags += [] if static or simulate else device_flags.flags(request, engine, device_flags.Host.collect())
    image = build.build(engine, recipe, build.Options(), home) if rebuild else obtain(engine, recipe, home)
    messages.say(f"testing the {recipe.target.name} image {image.id[7:19]}, with {engine.name}")
    with home.scratch("test") as scratch:
        results = scratch / "report"
        results.mkdir()
        results.chmod(0o777)
        command = ["accelenv", "test", "--report=/report", *["--static"] * static, *["--simulate"] * simulate]
        command += ["--", *pytest_arguments]
        status = container.run(engine, image, [*flags, bind(results, "/report")], command, interactive=False)
        if not (results / "report.json").exists():
            if status == 0:
                raise CheckFailed("The suite left no report.", f"Check that {engine.name} can mount {home.root}.")
            return status
        document = json.loads((results / "report.json").read_bytes()) | {"image": image.id}
    if not simulate:  # which neither earns nor undoes the right to be pushed
        verdicts.record(home, image, document)
    if folder:
        report.write(document, folder)
    return status
