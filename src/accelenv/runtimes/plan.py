"""What was asked of a program's run, and the variables that bring it about."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from accelenv.base import messages, resources
from accelenv.environments.store import Environment
from accelenv.hardware import accelerators, fit
from accelenv.hardware import device as devices
from accelenv.hardware.device import Device
from accelenv.hardware.fit import require_device
from accelenv.hardware.gpus import Gpus
from accelenv.model.targets import Target
from accelenv.project.workspace import Workspace
from accelenv.runtimes import isolation
from accelenv.runtimes import keras_backend as backends

_PROJECT_PATH = "ACCELENV_PROJECT_PATH"


class Request(NamedTuple):
    target: Target
    device: Device | None = None
    backend: str | None = None
    gpus: Gpus = Gpus()
    with_project_code: bool = True

    @property
    def device_kind(self) -> str:
        return self.device.kind if self.device else self.target.device


def validate(request: Request, environ: Mapping[str, str]) -> None:
    """Refuse what can't be obeyed, before anything is downloaded."""
    target, device = request.target, request.device
    if request.backend:
        backends.require_installed(request.backend, target)
    if device is None:
        if obstacle := fit.device_obstacle(target, request.gpus):
            if (
                target.cuda and target.cuda.torch and obstacle.is_wrong_build
            ):  # torch would see the GPU, and crash at its first kernel
                fit.require_device(target, request.gpus, "`--device cpu` runs without it.")
            messages.warn(
                f"This will run on the CPU, because {obstacle.problem}. `--device cpu` says that you mean it."
            )
        return
    devices.require_served(device, target)
    if device.kind != "cpu":
        if request.backend:
            backends.require_on_device(request.backend, target)
        require_device(target, request.gpus)
        devices.variables(device, target, request.gpus, environ)


def variables(
    request: Request, environment: Environment, workspace: Workspace, environ: Mapping[str, str]
) -> dict[str, str]:
    target, home, accelerator = request.target, workspace.home, accelerators.of(request.target)
    receipt = environment.receipt()
    assert receipt is not None
    minor = ".".join(receipt.versions["python"].split(".")[:2])
    with_libraries = (environment.base() or environment).prefix  # a layer never has GPU libraries of its own
    site = with_libraries / f"lib/python{minor}/site-packages"
    of_files = _variables_of_files(workspace, environment, environ)
    chosen = isolation.isolated(
        environment.prefix,
        site,
        target,
        {**accelerator.default_variables(home.kernel_cache), **receipt.variables, **of_files, **environ},
    )
    # If this runs inside another project's `run`, that project's folders must not come along.
    outer = chosen.pop(_PROJECT_PATH, "").split(":")
    of_project = project_folders(workspace, target) if request.with_project_code else []
    own_folders = [each for each in chosen.get("PYTHONPATH", "").split(":") if each and each not in outer] + of_project
    isolation.set_path(chosen, _PROJECT_PATH, of_project)
    if request.device_kind == "cpu" and accelerator.hiding_startup:
        own_folders.insert(0, str(resources.GUEST_PACKAGE / accelerator.hiding_startup))
    isolation.set_path(chosen, "PYTHONPATH", [*own_folders, str(resources.GUEST_PACKAGE / "on_path")])
    if request.device:
        chosen.pop("JAX_PLATFORM_NAME", None)  # the older name, which would contradict JAX_PLATFORMS
        chosen |= devices.variables(request.device, target, request.gpus, environ)
    elif target.hides_gpus:
        chosen["CUDA_VISIBLE_DEVICES"] = ""
    elif fit.device_obstacle(target, request.gpus):
        chosen = {**accelerator.variables_when_unusable, **chosen}
    backend = backends.choose(request.backend, target, home, environ)
    if request.device_kind != "cpu" and backend.name in set(target.backends) - set(target.on_device):
        messages.warn(
            f"Keras will run on the CPU: {backend.origin} chooses {backend.name}, which has no GPU in {target.name}. "
            f"`--backend {target.on_device[0]}` uses the GPU."
        )
    return chosen | backend.variables


def _variables_of_files(workspace: Workspace, environment: Environment, environ: Mapping[str, str]) -> dict[str, str]:
    project = workspace.enclosing_project
    if project is None or not isinstance(files := project.table.get("files"), list):
        return {}
    from accelenv.repository import variables as of_files

    return of_files.read(project.root, files, {**environ, "CONDA_PREFIX": str(environment.prefix)})


def project_folders(workspace: Workspace, target: Target) -> list[str]:
    project = workspace.enclosing_project
    if project is None:
        return []
    paths = (*project.import_paths, *workspace.locks.import_paths(target.name))
    folders = (os.path.normpath(project.root / each) for each in paths)
    return [_link_to(each, workspace) if os.pathsep in each else each for each in folders]


def _link_to(folder: str, workspace: Workspace) -> str:
    """PYTHONPATH has no way to hold a colon, so such a folder is reached through a link in the home."""
    link = workspace.home.root / "links" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    if not link.is_symlink():
        link.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):  # another `run` was first
            link.symlink_to(folder)
    return str(link)
