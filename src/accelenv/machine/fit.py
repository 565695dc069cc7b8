"""Pure rules: whether a target's device is usable here, and which target `auto` means."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from accelenv.errors import MachineCannot
from accelenv.machine.gpus import INTEL, NVIDIA, Gpus, NvidiaGpu
from accelenv.machine.system import System
from accelenv.platforms import version_numbers
from accelenv.targets import Cuda, Target

# The families that PyTorch validates. Flex (56c0 to 56c2), Iris Xe and UHD are not among them.
_VALIDATED_INTEL_GPUS = (
    range(0x0BD0, 0x0BDC),  # Data Center Max
    (0x0B69, 0x0B6E),
    range(0x5690, 0x56C0),  # Arc A
    range(0xE200, 0xE300),  # Arc B
    (0x7D51, 0x7D55, 0x64A0),  # Core Ultra with Arc: Arrow Lake H, Meteor Lake H, Lunar Lake
    range(0xB080, 0xB090),  # Panther Lake
)


class Obstacle(NamedTuple):
    problem: str
    remedy: str
    has_hardware: bool = True  # False when the machine simply has no such GPU


def device_obstacle(target: Target, gpus: Gpus) -> Obstacle | None:
    """Why the target's device can't be used. Every Mac that the mps target installs on has its GPU."""
    if target.cuda:
        return _cuda_obstacle(target.name, target.cuda, gpus)
    return _xpu_obstacle(gpus) if target.device == "xpu" else None


def best_target(targets: Iterable[Target], system: System, gpus: Gpus) -> tuple[Target, Obstacle | None]:
    """The first target whose GPU works, else the CPU and what stands in the way of a GPU that is there."""
    fitting = [target for target in targets if system.platform in target.platforms]
    if not fitting:
        raise MachineCannot(
            f"No target serves {system.platform}.",
            "accelenv needs Linux on x86-64 or Arm, or a Mac with Apple silicon.",
        )
    obstacles = []
    for target in sorted(fitting, key=lambda target: target.device != "cuda"):
        if target.device == "cpu" or (target.device == "xpu" and not _has_validated_intel_gpu(gpus)):
            continue
        obstacle = device_obstacle(target, gpus)
        if obstacle is None:
            return target, None
        obstacles += [obstacle] * obstacle.has_hardware
    fallback = next((target for target in fitting if target.device == "cpu"), fitting[0])
    return fallback, next(iter(obstacles), None)


def visible_cuda_devices(gpus: Gpus) -> list[str]:
    """The entries of CUDA_VISIBLE_DEVICES that CUDA accepts: it stops at the first invalid one."""
    count = len(gpus.nvidia.gpus) if gpus.nvidia else 0
    if gpus.cuda_visible_devices is None:
        return [str(index) for index in range(count)]
    entries = (entry.strip() for entry in gpus.cuda_visible_devices.split(","))
    return list(takewhile(lambda e: e.startswith(("GPU-", "MIG-")) or (e.isdecimal() and int(e) < count), entries))


def runs_on(compiled: Iterable[str], capability: str) -> bool:
    """Machine code runs on GPUs of its own major version and the same or a later minor."""
    major, minor = map(int, capability.split("."))
    return any(int(each.split(".")[0]) == major and int(each.split(".")[1]) <= minor for each in compiled)


def _cuda_obstacle(name: str, cuda: Cuda, gpus: Gpus) -> Obstacle | None:
    driver = gpus.nvidia
    install = f"Install NVIDIA's driver, {cuda.oldest_driver} or later" + (", in Windows." if gpus.wsl else ".")
    if not any(gpu.vendor == NVIDIA for gpu in gpus.pci) and not (driver and (driver.gpus or gpus.wsl)):
        return Obstacle("this machine has no NVIDIA GPU", "Use a machine or a cluster job that has one.", False)
    if driver is None:
        return Obstacle(
            "this machine has an NVIDIA GPU, but not the driver's libraries",
            f"{install} A container must be started with `--gpus all`.",
        )
    if driver.failure:
        return Obstacle(
            f"NVIDIA's driver doesn't answer ({driver.failure})", f"Reboot after a driver update. {install}"
        )
    if not driver.gpus:
        return Obstacle("NVIDIA's driver shows this process no GPU", "In a cluster job or a container, ask for one.")
    if version_numbers(driver.version) < version_numbers(cuda.oldest_driver):
        return Obstacle(f"NVIDIA's driver is {driver.version}, too old for CUDA {cuda.major}", install)
    visible = visible_cuda_devices(gpus)
    if not visible:
        return Obstacle(
            f"CUDA_VISIBLE_DEVICES={gpus.cuda_visible_devices!r} hides every GPU",
            "Unset it. If a scheduler set it, ask for a GPU in the job.",
        )
    candidates = [gpu for index, gpu in enumerate(driver.gpus) if _is_named(gpu, index, visible)] or driver.gpus
    if not any(runs_on(cuda.architectures, gpu.capability) for gpu in candidates):
        return Obstacle(
            f"the {candidates[0].name} has compute capability {candidates[0].capability}, and {name} has code for "
            f"{', '.join(cuda.architectures)}",
            "`accelenv targets --json` gives each target's architectures. The cpu target works everywhere.",
        )
    return None


def _is_named(gpu: NvidiaGpu, index: int, visible: list[str]) -> bool:
    return any(entry == str(index) or gpu.uuid.startswith(entry) for entry in visible)


def _has_validated_intel_gpu(gpus: Gpus) -> bool:
    return any(gpu.vendor == INTEL and gpu.device in ids for gpu in gpus.pci for ids in _VALIDATED_INTEL_GPUS)


def _xpu_obstacle(gpus: Gpus) -> Obstacle | None:
    intel = [gpu for gpu in gpus.pci if gpu.vendor == INTEL]
    if gpus.wsl or any(gpu.can_open for gpu in intel):  # WSL hides the vendor, so there the suite decides
        return None
    if not intel:
        return Obstacle("this machine has no Intel GPU", "Use a machine or a cluster job that has one.", False)
    if node := next((gpu.render_node for gpu in intel if gpu.render_node), None):
        return Obstacle(
            f"this user can't open the Intel GPU's {node}",
            "Join the `render` group and log in again. A container needs `--device /dev/dri` and that group.",
        )
    return Obstacle("the Intel GPU has no kernel driver", "Load i915 or xe. A recent GPU may need a newer kernel.")
