"""Gathering the facts. It needs no root and no network, and writes nothing."""

from __future__ import annotations

import os
import shutil
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

from accelenv import resources
from accelenv.doctor import collect_environment
from accelenv.doctor.facts import Facts, Host
from accelenv.errors import MachineCannot
from accelenv.machine import gpus
from accelenv.machine.system import this_system
from accelenv.pythons import named_python

# A list, so that no token can come along.
_VARIABLES = """CUDA_VISIBLE_DEVICES NVIDIA_VISIBLE_DEVICES ZE_AFFINITY_MASK ONEAPI_DEVICE_SELECTOR LD_LIBRARY_PATH
    LD_PRELOAD PYTHONPATH CUDA_HOME XLA_FLAGS JAX_PLATFORMS JAX_PLATFORM_NAME KERAS_BACKEND KERAS_HOME
    KERAS_TORCH_DEVICE TF_USE_LEGACY_KERAS PYTORCH_ENABLE_MPS_FALLBACK"""
_SECONDS_FOR_THE_DRIVER = 30


def facts(python: str | None, target: str | None, deep_timeout: float | None) -> Facts:
    if target or (resources.IMAGE_TARGET and not python):
        python, environ, devices = _of_target(target or "auto")
    else:
        active = shutil.which("python") or shutil.which("python3") or sys.executable
        python, environ = named_python(python or active), dict(os.environ)
        devices = _gpus_in_time(environ)
    found = Facts(
        this_system(),
        devices,
        host(Path("/"), environ),
        {name: environ[name] for name in _VARIABLES.split() if name in environ},
        collect_environment.environment(python, environ),
    )
    if deep_timeout is None:
        return found
    from accelenv.doctor import trials

    return found._replace(trials=trials.run(found.environment, environ, deep_timeout))


def _of_target(name: str) -> tuple[str, dict[str, str], gpus.Gpus]:
    from accelenv.home import Home
    from accelenv.install.store import Environment
    from accelenv.launch import plan
    from accelenv.machine.choice import choose_target, lock_for_this_machine

    target, home = choose_target(name), Home.from_settings()
    environment = Environment.of(lock_for_this_machine(target), home)
    if environment.receipt() is None:
        raise MachineCannot(f"The {target.name} target isn't installed.", f"Run `accelenv install {target.name}`.")
    request = plan.Request(target, gpus=_gpus_in_time(os.environ))
    return str(environment.python), plan.variables(request, environment, home, os.environ), request.gpus


def _gpus_in_time(environ: Mapping[str, str]) -> gpus.Gpus:
    """A GPU that has fallen off the bus can hang the driver."""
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
    # WSL's own are in /usr/lib/wsl/lib. A container's are mounted from there, without a release in their names.
    released = (path for folder in system_folders for path in folder.glob("libcuda.so.[0-9][0-9][0-9].*"))
    try:
        space = os.statvfs(root / "dev/shm")
        shared_memory = space.f_blocks * space.f_frsize
    except OSError:
        shared_memory = None
    programs = ("nvidia-ctk", "nvidia-container-runtime-hook")
    return Host(
        shared_memory,
        [name for name in ("docker", "podman", "apptainer") if shutil.which(name, path=environ.get("PATH"))],
        any(shutil.which(name, path=environ.get("PATH")) for name in programs),
        any(os.path.exists(folder / "libze_intel_gpu.so.1") for folder in folders),
        [f"/{path.relative_to(root)}" for path in released] if os.path.exists(root / "dev/dxg") else [],
    )
