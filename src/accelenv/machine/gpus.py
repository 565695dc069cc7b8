"""Facts about this machine's GPUs. Collecting them starts no program and imports no framework."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

NVIDIA, INTEL, AMD = 0x10DE, 0x8086, 0x1002
_DISPLAY_CLASS = "0x03"  # GPUs appear as VGA (0300), 3D (0302) and other display (0380) controllers


class PciGpu(NamedTuple):
    vendor: int
    device: int
    render_node: str = ""
    can_open: bool = False


class NvidiaGpu(NamedTuple):
    name: str
    capability: str
    uuid: str = ""


class NvidiaDriver(NamedTuple):
    version: str = ""
    gpus: Sequence[NvidiaGpu] = ()
    failure: str = ""  # NVML's words, when it is installed and doesn't work


class Gpus(NamedTuple):
    pci: Sequence[PciGpu] = ()
    nvidia: NvidiaDriver | None = None
    wsl: bool = False  # there the GPU shows only as /dev/dxg
    cuda_visible_devices: str | None = None


def collect(root: Path = Path("/"), environ: Mapping[str, str] = os.environ) -> Gpus:
    return Gpus(_pci_gpus(root), _nvidia_driver(), (root / "dev/dxg").exists(), environ.get("CUDA_VISIBLE_DEVICES"))


def _pci_gpus(root: Path) -> list[PciGpu]:
    found = []
    for folder in sorted(root.glob("sys/bus/pci/devices/*")):
        with contextlib.suppress(OSError, ValueError):
            if (folder / "class").read_text().startswith(_DISPLAY_CLASS):
                vendor, device = (int((folder / name).read_text(), 16) for name in ("vendor", "device"))
                node = next((f"dev/dri/{path.name}" for path in folder.glob("drm/renderD*")), "")
                can_open = bool(node) and os.access(root / node, os.R_OK | os.W_OK)
                found.append(PciGpu(vendor, device, node and f"/{node}", can_open))
    return found


def _nvidia_driver() -> NvidiaDriver | None:
    import ctypes

    try:
        ctypes.CDLL("libnvidia-ml.so.1")  # far quicker than importing pynvml to learn that it is absent
    except OSError:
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
        return NvidiaDriver(pynvml.nvmlSystemGetDriverVersion(), gpus)
    except pynvml.NVMLError as error:
        return NvidiaDriver(failure=str(error))
    finally:
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()
