"""Intel GPUs, through torch.xpu."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from accelenv.hardware.accelerator import Accelerator, ImageParts, Obstacle
from accelenv.hardware.accelerators._absence import absent
from accelenv.hardware.gpus import INTEL, WSL_DEVICE, WSL_FOLDER, WSL_LIBRARIES, Gpus, PciGpu
from accelenv.model.targets import Target

if TYPE_CHECKING:
    from accelenv.hardware.container_host import ContainerHost, EngineFacts

# The families that PyTorch validates. Flex (56c0 to 56c2), Iris Xe and UHD are not among them.
_VALIDATED_INTEL_GPUS = (
    range(0x0BD0, 0x0BDC),  # Data Center Max
    (0x0B69, 0x0B6E),
    range(0x5690, 0x56C0),  # Arc A
    range(0xE200, 0xE300),  # Arc B
    (0x7D51, 0x7D55, 0x64A0),  # Core Ultra with Arc: Arrow Lake H, Meteor Lake H, Lunar Lake
    range(0xB080, 0xB090),  # Panther Lake
)
_RUNTIME_LIBRARIES = ("libsycl", "libur_", "libmkl_", "libccl", "libumf", "libpti")
_BY_PATH = "--volume=/dev/dri/by-path:/dev/dri/by-path:ro"


class Intel(Accelerator):
    kind = "xpu"
    rank = 20
    visibility_variable = "ZE_AFFINITY_MASK"
    hiding_variables = {"ONEAPI_DEVICE_SELECTOR": "*:cpu"}
    image = ImageParts(
        base="docker.io/library/ubuntu:24.04",  # Debian has no current GPU driver
        system_steps=["intel-driver.sh"],
        layer_packages=r"intel-(?!extension)|onemkl-|oneccl|(mkl|impi-rt|dpcpp-cpp-rt|tbb|tcmlib|umf)$",
    )
    devcontainer_flags = ("--device=/dev/dri", _BY_PATH, "--group-add=${localEnv:ACCELENV_RENDER_GID:992}")
    apptainer_flags = ()  # Apptainer shows a container all of /dev, which is all that these GPUs need
    kubernetes_resource = "gpu.intel.com/i915"

    def cards(self, gpus: Gpus) -> list[PciGpu]:
        return validated_intel_gpus(gpus)

    def is_worth_trying(self, gpus: Gpus) -> bool:
        return bool(self.cards(gpus))  # most laptops have Intel graphics that torch doesn't support

    def obstacle(self, target: Target, gpus: Gpus) -> Obstacle | None:
        return xpu_obstacle(gpus)

    def count(self, gpus: Gpus) -> int:
        return len(self.cards(gpus))

    def default_variables(self, kernel_cache: Path) -> dict[str, str]:
        # Not SYCL_CACHE_PERSISTENT, which has crashed torch.
        return {"NEO_CACHE_DIR": str(kernel_cache), "TRITON_CACHE_DIR": str(kernel_cache / "triton")}

    def library_folders(self, prefix: Path, site: Path, system_libraries: Sequence[str]) -> list[Path]:
        # lib/ also holds general libraries that other programs would pick up, so it is added only when needed.
        return [prefix / "lib"] if any(name.startswith(_RUNTIME_LIBRARIES) for name in system_libraries) else []

    def opened_libraries(self, framework: str) -> list[str]:
        return []

    def container_flags(
        self, chosen: Mapping[str, str], gpus: Gpus, engine: EngineFacts, host: ContainerHost
    ) -> list[str]:
        if gpus.wsl:
            flags = [f"--device={WSL_DEVICE}", f"--volume={WSL_FOLDER}:{WSL_FOLDER}:ro"]
        else:
            flags = ["--device=/dev/dri", _BY_PATH] if host.has_dri_by_path else ["--device=/dev/dri"]
            # A rootless container has no number for the host's render group, and can only keep the caller's groups.
            groups = ["keep-groups"] if engine.is_podman and engine.is_rootless else host.render_groups
            flags += [f"--group-add={group}" for group in groups]
        if mask := chosen.get(self.visibility_variable):
            flags.append(f"--env={self.visibility_variable}={mask}")
        return flags


ACCELERATOR = Intel()


def validated_intel_gpus(gpus: Gpus) -> list[PciGpu]:
    return [gpu for gpu in gpus.pci if gpu.vendor == INTEL and any(gpu.device in ids for ids in _VALIDATED_INTEL_GPUS)]


def xpu_obstacle(gpus: Gpus) -> Obstacle | None:
    # Integrated graphics that can be opened don't make up for an Arc that can't.
    intel = validated_intel_gpus(gpus) or [gpu for gpu in gpus.pci if gpu.vendor == INTEL]
    if gpus.lacks_wsl_libraries:  # Intel's runtime opens libdxcore.so there, by its whole path
        problem = f"this is WSL2, and Windows' GPU libraries are not in {WSL_LIBRARIES}"
        if gpus.in_container:
            remedy = f"Start the container with `--volume {WSL_FOLDER}:{WSL_FOLDER}:ro`, or `--bind {WSL_FOLDER}`."
            return Obstacle(problem, remedy, id="container-no-gpu")
        return Obstacle(problem, "Run `wsl --update` and `wsl --shutdown` in Windows.", id="wsl-gpu-unavailable")
    if gpus.wsl or any(gpu.can_open for gpu in intel):  # WSL hides the vendor, so there the suite decides
        return None
    if not intel:
        return absent(INTEL, "xpu", gpus)
    node = next((gpu.render_node for gpu in intel if gpu.render_node), None)
    if node is None:
        remedy = "Run `sudo modprobe xe` or `sudo modprobe i915`. A recent GPU may need a newer kernel."
        return Obstacle("the Intel GPU has no kernel driver", remedy, id="xpu-no-device")
    problem = f"this user can't open the Intel GPU's {node}"
    if gpus.in_container:
        remedy = f"Start the container with `--device /dev/dri --group-add $(stat -c %g {node})`."
        return Obstacle(problem, remedy, id="container-no-gpu")
    return Obstacle(problem, "Run `sudo usermod -aG render $USER`, and log in again.", id="xpu-render-access")
