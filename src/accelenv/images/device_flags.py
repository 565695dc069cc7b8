"""The engine's flags that bring a GPU into a container."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from accelenv.errors import MachineCannot
from accelenv.images.engine import Engine
from accelenv.launch import device as devices
from accelenv.launch.plan import Request
from accelenv.machine import fit
from accelenv.machine.obstacles import visible_cuda_devices


@dataclass(frozen=True)
class Host:
    has_nvidia_hook: bool = False
    has_nvidia_cdi: bool = False
    render_groups: tuple[int, ...] = ()
    has_dri_by_path: bool = False

    @classmethod
    def collect(cls, root: Path = Path("/")) -> Host:
        specs = (path for folder in ("etc/cdi", "var/run/cdi") for path in root.glob(f"{folder}/*.*"))
        return cls(
            has_nvidia_hook=any(map(shutil.which, ("nvidia-container-runtime-hook", "nvidia-container-toolkit"))),
            has_nvidia_cdi=any(os.access(path, os.R_OK) and b"nvidia.com/gpu" in path.read_bytes() for path in specs),
            render_groups=tuple(sorted({node.stat().st_gid for node in root.glob("dev/dri/renderD*")})),
            has_dri_by_path=(root / "dev/dri/by-path").is_dir(),
        )


def flags(request: Request, engine: Engine, host: Host) -> list[str]:
    """None at all for `--device cpu`, or where the GPU is unusable, which `validate` has already said."""
    if request.device_kind == "cpu" or fit.device_obstacle(request.target, request.gpus):
        return []
    chosen = devices.variables(request.device, request.target, request.gpus, os.environ) if request.device else {}
    if request.device_kind == "cuda":
        granted = visible_cuda_devices(request.gpus) if request.gpus.cuda_visible_devices else ["all"]
        return _nvidia([chosen["CUDA_VISIBLE_DEVICES"]] if "CUDA_VISIBLE_DEVICES" in chosen else granted, engine, host)
    mask = chosen.get("ZE_AFFINITY_MASK") or os.environ.get("ZE_AFFINITY_MASK")
    return _intel(request.gpus.wsl, engine, host) + ([f"--env=ZE_AFFINITY_MASK={mask}"] if mask else [])


def _nvidia(gpus: list[str], engine: Engine, host: Host) -> list[str]:
    if not engine.is_podman:
        desktop = "Docker Desktop" in engine.info.get("OperatingSystem", "")
        if host.has_nvidia_hook or desktop or "nvidia" in (engine.info.get("Runtimes") or {}):
            return ["--gpus", "all" if gpus == ["all"] else f'"device={",".join(gpus)}"']
    if host.has_nvidia_cdi and (engine.is_podman or engine.info.get("CDISpecDirs")):
        return [f"--device=nvidia.com/gpu={gpu}" for gpu in gpus]
    then = (
        "`sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
        if engine.is_podman
        else "`sudo nvidia-ctk runtime configure --runtime=docker && sudo systemctl restart docker`"
    )
    raise MachineCannot(
        f"{engine.name} can't pass the GPU to a container: the NVIDIA Container Toolkit isn't set up.",
        f"Install nvidia-container-toolkit and run {then}. `--native` needs neither root nor the toolkit.",
    )


def _intel(wsl: bool, engine: Engine, host: Host) -> list[str]:
    if wsl:
        return ["--device=/dev/dxg", "--volume=/usr/lib/wsl:/usr/lib/wsl:ro"]
    # A rootless container has no number for the host's render group, and can only keep the caller's groups.
    groups = ["keep-groups"] if engine.is_podman and engine.is_rootless else host.render_groups
    by_path = ["--volume=/dev/dri/by-path:/dev/dri/by-path:ro"] * host.has_dri_by_path
    return ["--device=/dev/dri", *by_path, *(f"--group-add={group}" for group in groups)]
