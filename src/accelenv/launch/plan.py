"""The whole environment of a program that is started in a target."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from accelenv import messages, resources
from accelenv.home import Home
from accelenv.install.store import Environment
from accelenv.launch import backend as backends
from accelenv.launch import device as devices
from accelenv.launch import isolation
from accelenv.launch.device import Device
from accelenv.machine import fit
from accelenv.machine.choice import require_device
from accelenv.machine.gpus import Gpus
from accelenv.project import location
from accelenv.targets import Target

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


def variables(request: Request, environment: Environment, home: Home, environ: Mapping[str, str]) -> dict[str, str]:
    target = request.target
    receipt = environment.receipt()
    assert receipt is not None
    minor = ".".join(receipt.versions["python"].split(".")[:2])
    site = environment.prefix / f"lib/python{minor}/site-packages"
    chosen = isolation.isolated(
        environment.prefix, site, target, {**_defaults(target, home), **receipt.variables, **environ}
    )
    # Those of the project of an outer `run` must not leak into this one.
    outer = chosen.pop(_PROJECT_PATH, "").split(":")
    of_project = _project_folders() if request.with_project_code else []
    own_folders = [each for each in chosen.get("PYTHONPATH", "").split(":") if each and each not in outer] + of_project
    isolation.set_path(chosen, _PROJECT_PATH, of_project)
    hiding = [str(resources.GUEST_PACKAGE / "hide_mps")] * (request.device_kind == "cpu" and target.device == "mps")
    isolation.set_path(chosen, "PYTHONPATH", [*hiding, *own_folders, str(resources.GUEST_PACKAGE / "on_path")])
    if request.device:
        chosen.pop("JAX_PLATFORM_NAME", None)  # the older name, which would contradict JAX_PLATFORMS
        chosen |= devices.variables(request.device, target, request.gpus, environ)
    elif target.device == "cuda" and fit.device_obstacle(target, request.gpus):
        chosen.setdefault("JAX_PLATFORMS", "cpu")  # without a driver, CUDA 13's CUPTI crashes when JAX asks its version
    backend = backends.choose(request.backend, target, home, environ)
    if request.device_kind != "cpu" and backend.name in set(target.backends) - set(target.on_device):
        messages.warn(
            f"Keras will run on the CPU: {backend.origin} chooses {backend.name}, which has no GPU in {target.name}. "
            f"`--backend {target.on_device[0]}` uses the GPU."
        )
    return chosen | backend.variables


def _project_folders() -> list[str]:
    project = location.current()
    folders = [os.path.normpath(project.root / each) for each in project.import_paths] if project else []
    if unfit := [each for each in folders if ":" in each]:
        messages.warn(f"{unfit[0]} can't be imported from, because PYTHONPATH has no way to hold a colon.")
    return [each for each in folders if each not in unfit]


def _defaults(target: Target, home: Home) -> dict[str, str]:
    kernels = home.cache / "kernels"
    if target.device == "cuda":
        return {
            # Left alone, TensorFlow and JAX each take most of the GPU's memory, even just to read text.
            "TF_FORCE_GPU_ALLOW_GROWTH": "true",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "CUDA_CACHE_PATH": str(kernels / "cuda"),
            "TRITON_CACHE_DIR": str(kernels / "triton"),
        }
    if target.device == "xpu":
        # Not SYCL_CACHE_PERSISTENT, which has crashed torch.
        return {"NEO_CACHE_DIR": str(kernels), "TRITON_CACHE_DIR": str(kernels / "triton")}
    return {}
