"""Facts about this machine's GPUs. Collecting them starts no program and imports no framework."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from accelenv.base.files import children

NVIDIA, INTEL, AMD = 0x10DE, 0x8086, 0x1002
VENDORS = {NVIDIA: "NVIDIA", INTEL: "Intel", AMD: "AMD"}
# WSL2 has no /dev/nvidia*. Windows' drivers are reached through one device, with the libraries in this folder.
WSL_DEVICE, WSL_FOLDER, WSL_LIBRARIES = "/dev/dxg", "/usr/lib/wsl", "/usr/lib/wsl/lib"
_DISPLAY_CLASS = "0x03"  # GPUs appear as VGA (0300), 3D (0302) and other display (0380) controllers


class PciGpu(NamedTuple):
    vendor: int
    device: int
    render_node: str = ""
    can_open: bool = False
    driver: str = ""  # the kernel driver, such as nvidia, nouveau or i915

    @property
    def pci_id(self) -> str:
        return f"{self.vendor:04x}:{self.device:04x}"


class NvidiaGpu(NamedTuple):
    name: str
    capability: str
    uuid: str = ""
    memory: int = 0


class NvidiaDriver(NamedTuple):
    version: str = ""
    gpus: Sequence[NvidiaGpu] = ()
    failure: str = ""  # NVML's error message, if it is installed but doesn't work


class SchedulerJob(NamedTuple):
    scheduler: str
    granted: str = ""  # the variable that shows a granted GPU, with its value


class Gpus(NamedTuple):
    pci: Sequence[PciGpu] = ()
    nvidia: NvidiaDriver | None = None
    wsl: bool = False  # under WSL2, the GPU appears only as /dev/dxg
    cuda_visible_devices: str | None = None
    kernel_module: str = ""  # the version of NVIDIA's kernel module, if it is loaded
    in_container: bool = False
    job: SchedulerJob | None = None
    lacks_wsl_libraries: bool = False  # as in a container that was given only /dev/dxg


def collect(
    environ: Mapping[str, str],
    root: Path = Path("/"),
    driver: Callable[[], NvidiaDriver | None] | None = None,
) -> Gpus:
    marked = any(os.path.exists(root / name) for name in (".dockerenv", "run/.containerenv", ".singularity.d"))
    libraries = wsl_libraries(root)
    return Gpus(
        _pci_gpus(root),
        driver() if driver else _nvidia_driver(libraries),
        libraries is not None,
        environ.get("CUDA_VISIBLE_DEVICES"),
        _kernel_module(root),
        marked or "KUBERNETES_SERVICE_HOST" in environ,
        job_of(environ),
        libraries is not None and not os.path.exists(libraries / "libdxcore.so"),
    )


def wsl_libraries(root: Path = Path("/")) -> Path | None:
    """The folder of Windows' GPU libraries, or None outside WSL2."""
    return root / WSL_LIBRARIES[1:] if os.path.exists(root / WSL_DEVICE[1:]) else None


def job_of(environ: Mapping[str, str]) -> SchedulerJob | None:
    if "SLURM_JOB_ID" in environ:
        return SchedulerJob("Slurm", grant_in(environ))
    if "PBS_JOBID" in environ:
        return SchedulerJob("PBS", grant_in(environ))
    return None


def grant_in(environ: Mapping[str, str]) -> str:
    """Return NAME=value for the first variable that shows that the job was given a GPU, or an empty string."""
    for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE", "CUDA_VISIBLE_DEVICES"):
        value = environ.get(name, "")
        if value and not value.startswith(("-", "N")):  # -1 and Slurm's NoDevFiles both mean no GPU
            return f"{name}={value}"
    return ""


def _kernel_module(root: Path) -> str:
    with contextlib.suppress(OSError):
        words = (root / "proc/driver/nvidia/version").read_text(errors="replace").partition("\n")[0].split()
        return next((word for word in words if "." in word and word.replace(".", "").isdecimal()), "")
    return ""


def _pci_gpus(root: Path) -> list[PciGpu]:
    found = []
    for folder in children(root / "sys/bus/pci/devices"):
        with contextlib.suppress(OSError, ValueError):
            if (folder / "class").read_text().startswith(_DISPLAY_CLASS):
                vendor, device = (int((folder / name).read_text(), 16) for name in ("vendor", "device"))
                nodes = (path.name for path in children(folder / "drm"))
                node = next((f"dev/dri/{name}" for name in nodes if name.startswith("renderD")), "")
                can_open = bool(node) and os.access(root / node, os.R_OK | os.W_OK)
                driver = os.path.basename(os.readlink(folder / "driver")) if (folder / "driver").is_symlink() else ""
                found.append(PciGpu(vendor, device, node and f"/{node}", can_open, driver))
    return found


def _loads(library: str | Path) -> bool:
    import ctypes

    try:
        ctypes.CDLL(str(library))
    except OSError:
        return False
    return True


def _nvidia_driver(wsl_folder: Path | None) -> NvidiaDriver | None:
    # Far quicker than importing pynvml to learn that it is absent. The linker doesn't always know WSL's folder, as in
    # Apptainer, and pynvml then finds the library because it is already loaded.
    name = "libnvidia-ml.so.1"
    if not (_loads(name) or (wsl_folder and _loads(wsl_folder / name))):
        return None
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return NvidiaDriver(failure=str(error))
    try:
        gpus = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):  # another job's GPU, or one that fell off the bus
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                capability = ".".join(map(str, pynvml.nvmlDeviceGetCudaComputeCapability(handle)))
                gpus.append(NvidiaGpu(pynvml.nvmlDeviceGetName(handle), capability, pynvml.nvmlDeviceGetUUID(handle)))
                # Ask for the memory last, because the call fails on a MIG slice and with unified memory.
                gpus[-1] = gpus[-1]._replace(memory=pynvml.nvmlDeviceGetMemoryInfo(handle).total)
        return NvidiaDriver(pynvml.nvmlSystemGetDriverVersion(), gpus)
    except pynvml.NVMLError as error:
        return NvidiaDriver(failure=str(error))
    finally:
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()
