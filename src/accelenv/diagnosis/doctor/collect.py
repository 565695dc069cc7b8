"""Gathering the facts. It needs no root and no network, and writes nothing."""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Mapping
from pathlib import Path

from accelenv.diagnosis.doctor import collect_environment, collect_julia, trials
from accelenv.diagnosis.doctor.facts import Facts, Host
from accelenv.hardware import gpus
from accelenv.hardware.container_host import ContainerHost
from accelenv.hardware.system import this_system
from accelenv.project.workspace import Workspace
from accelenv.runtimes.runtime import PythonRuntime

# Only these variables are recorded, so that no token ends up in a report.
_VARIABLES = """CUDA_VISIBLE_DEVICES NVIDIA_VISIBLE_DEVICES ZE_AFFINITY_MASK ONEAPI_DEVICE_SELECTOR LD_LIBRARY_PATH
    LD_PRELOAD PYTHONPATH CUDA_HOME XLA_FLAGS JAX_PLATFORMS JAX_PLATFORM_NAME KERAS_BACKEND KERAS_HOME
    KERAS_TORCH_DEVICE TF_USE_LEGACY_KERAS PYTORCH_ENABLE_MPS_FALLBACK"""
_SECONDS_FOR_THE_DRIVER = 30


def facts(runtime: PythonRuntime, devices: gpus.Gpus, workspace: Workspace, deep_timeout: float | None) -> Facts:
    """Gather the facts. If `deep_timeout` is given, also run a small computation in each framework."""
    variables = runtime.variables(workspace.environ)
    installed = collect_environment.environment(runtime.python, variables)
    return Facts(
        this_system(),
        devices,
        host(Path("/"), variables),
        {name: variables[name] for name in _VARIABLES.split() if name in variables},
        installed,
        {} if deep_timeout is None else trials.run(installed, variables, deep_timeout),
        collect_julia.project(workspace.folder) if workspace.folder else None,
    )


def gpus_in_time(environ: Mapping[str, str]) -> gpus.Gpus:
    """Collect the GPU facts with a time limit, because a GPU that has fallen off the bus can hang the driver."""
    answers: list[gpus.Gpus] = []
    thread = threading.Thread(target=lambda: answers.append(gpus.collect(environ=environ)), daemon=True)
    thread.start()
    thread.join(_SECONDS_FOR_THE_DRIVER)
    if answers:
        return answers[0]
    return gpus.collect(environ=environ, driver=lambda: gpus.NvidiaDriver(failure="it hangs, as when a GPU is lost"))


def host(root: Path, environ: Mapping[str, str]) -> Host:
    system_folders = [root / name for name in ("usr/lib/x86_64-linux-gnu", "usr/lib64", "usr/lib", "usr/local/lib")]
    folders = system_folders + [Path(each) for each in environ.get("LD_LIBRARY_PATH", "").split(":") if each]
    # Look for a Linux driver's libcuda, which has a release number in its name. WSL's own copy is in
    # /usr/lib/wsl/lib, and is mounted into containers without a release number.
    released = (path for folder in system_folders for path in folder.glob("libcuda.so.[0-9][0-9][0-9].*"))
    try:
        space = os.statvfs(root / "dev/shm")
        shared_memory = space.f_blocks * space.f_frsize
    except OSError:
        shared_memory = None
    return Host(
        shared_memory,
        [name for name in ("docker", "podman", "apptainer") if shutil.which(name, path=environ.get("PATH"))],
        ContainerHost.collect(environ, root).has_nvidia_toolkit,
        any(os.path.exists(folder / "libze_intel_gpu.so.1") for folder in folders),
        [f"/{path.relative_to(root)}" for path in released] if os.path.exists(root / "dev/dxg") else [],
    )
