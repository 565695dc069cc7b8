"""Why a CUDA build can't use this machine's NVIDIA GPU, and what to do about it."""

from __future__ import annotations

from collections.abc import Sequence

from accelenv.hardware.accelerators._absence import absent, ask_for_a_gpu
from accelenv.hardware.cuda_visibility import visible_cuda_devices, visible_gpus
from accelenv.hardware.gpus import NVIDIA, Gpus, PciGpu
from accelenv.hardware.obstacles import Obstacle
from accelenv.knowledge.cuda import Cuda, oldest_driver
from accelenv.knowledge.platforms import version_numbers
from accelenv.knowledge.torch_builds import runs_on

# NVIDIA's PCI ids rise with its generations.
_FIRST_MAXWELL = 0x1340
_FIRST_VOLTA = 0x1D81
_BEFORE_MAXWELL = "The cpu target works. No target has code for a GPU from before Maxwell."
_BEFORE_VOLTA = "Use the cuda-pascal target, which has it: `accelenv run cuda-pascal -- python train.py`."


def nvidia_cards(gpus: Gpus) -> list[PciGpu]:
    return [gpu for gpu in gpus.pci if gpu.vendor == NVIDIA]


def cuda_obstacle(name: str, cuda: Cuda, gpus: Gpus) -> Obstacle | None:
    """What keeps a target, or a framework's build, off the GPU. `name` is what the message calls it."""
    cards = nvidia_cards(gpus)
    driver = gpus.nvidia
    if not cards and not gpus.kernel_module and not (driver and (driver.gpus or gpus.wsl)):
        return absent(NVIDIA, name, gpus)
    if ungranted := _not_granted(gpus):
        return ungranted
    if driver and driver.gpus:
        return _unfit(name, cuda, gpus) or _old_driver(name, cuda, driver.version, gpus) or _hidden(gpus)
    return (None if driver else _unfit_by_pci_id(name, cuda, cards)) or _driver_fault(cuda, gpus)


def _unfit_by_pci_id(name: str, cuda: Cuda, cards: Sequence[PciGpu]) -> Obstacle | None:
    """Without a driver to ask, so that nobody installs one for a GPU that the build couldn't use anyway."""
    newest = max(cards, key=lambda card: card.device, default=None)
    if newest is None or newest.device >= _FIRST_VOLTA or not cuda.architectures:
        return None
    successor, capability, remedy = (
        ("Maxwell", "3.7", _BEFORE_MAXWELL) if newest.device < _FIRST_MAXWELL else ("Volta", "6.1", _BEFORE_VOLTA)
    )
    if runs_on(cuda.architectures, capability):
        return None
    problem = f"the NVIDIA GPU ({newest.pci_id}) is from before {successor}, and {name} has no code for it"
    return Obstacle(problem, remedy, id="gpu-too-old")


def _not_granted(gpus: Gpus) -> Obstacle | None:
    driver = gpus.nvidia
    if not (gpus.job and driver) or gpus.job.granted:
        return None
    # With its device files withheld, the driver can also look as if it weren't loaded.
    withheld = gpus.kernel_module and driver.failure in ("Driver Not Loaded", "Insufficient Permissions")
    hidden = not driver.failure and not visible_cuda_devices(gpus)
    return ask_for_a_gpu("this job sees none of the node's GPUs", gpus) if hidden or withheld else None


def _install(cuda: Cuda, gpus: Gpus) -> str:
    if gpus.wsl:
        return f"Install NVIDIA's driver, {cuda.oldest_driver} or later, in Windows and never in WSL."
    if any(_FIRST_MAXWELL <= card.device < _FIRST_VOLTA for card in nvidia_cards(gpus)):
        return (
            "Install NVIDIA's driver 580, the last for Maxwell and Pascal, and not its `-open` kind. Then reboot. "
            "On Ubuntu: `sudo apt install nvidia-driver-580`."
        )
    return (
        f"Install NVIDIA's driver, {cuda.oldest_driver} or later, and reboot: `sudo ubuntu-drivers install` on Ubuntu."
    )


def _driver_fault(cuda: Cuda, gpus: Gpus) -> Obstacle:
    driver, cards = gpus.nvidia, nvidia_cards(gpus)
    failure = driver.failure if driver else ""
    problem = f"NVIDIA's driver doesn't answer ({failure})" if failure else "NVIDIA's driver shows this process no GPU"
    if driver is None:
        problem = "this machine has an NVIDIA GPU, but not the driver's libraries"
    if gpus.wsl:
        return Obstacle(problem, _install(cuda, gpus), id="wsl-gpu-unavailable")
    if "mismatch" in failure:
        loaded = f", and the loaded kernel module is {gpus.kernel_module}" if gpus.kernel_module else ""
        return Obstacle(
            problem + loaded, "Run `sudo reboot`, which loads the updated driver.", id="driver-library-mismatch"
        )
    if "GPU is lost" in failure:
        return Obstacle(problem, "Reboot, and read `sudo dmesg | grep Xid`.", id="gpu-lost")
    if gpus.in_container and failure == "Unknown Error":
        return Obstacle(problem, "Start the container again.", id="container-lost-gpu")
    host_lacks_it = any(card.driver == "nouveau" for card in cards)
    if gpus.in_container and not host_lacks_it and not (driver and failure and not gpus.kernel_module):
        remedy = "Start it with `--gpus all` (Docker), `--device nvidia.com/gpu=all` (Podman) or `--nv` (Apptainer)."
        return Obstacle(problem, remedy, id="container-no-gpu")
    if holders := {card.driver for card in cards} - {"", "nvidia"}:
        problem += f", and the GPU is held by {min(holders)}"
    return Obstacle(problem, _install(cuda, gpus), id="no-driver")


def _old_driver(name: str, cuda: Cuda, version: str, gpus: Gpus) -> Obstacle | None:
    if version_numbers(version) >= version_numbers(cuda.oldest_driver):
        return None
    older = (
        "use a CUDA 12 build, as in `accelenv run cuda -- python train.py` on x86-64."
        if version_numbers(version) >= version_numbers(oldest_driver(12))
        else ""
    )
    problem = f"NVIDIA's driver is {version}, too old for the CUDA {cuda.major} of {name}"
    return Obstacle(problem, _install(cuda, gpus), id="driver-too-old", without_root=older)


def _hidden(gpus: Gpus) -> Obstacle | None:
    if visible_cuda_devices(gpus):
        return None
    problem = f"CUDA_VISIBLE_DEVICES={gpus.cuda_visible_devices!r} hides every GPU"
    return Obstacle(problem, "Run `unset CUDA_VISIBLE_DEVICES`.", id="cuda-visible-devices")


def _unfit(name: str, cuda: Cuda, gpus: Gpus) -> Obstacle | None:
    named = visible_gpus(gpus)
    if not cuda.architectures or any(runs_on(cuda.architectures, gpu.capability) for gpu in named):
        return None
    gpu, capability = named[0], version_numbers(named[0].capability)
    built = ", ".join(cuda.architectures)
    problem = f"the {gpu.name} has compute capability {gpu.capability}, and {name} has code for {built}"
    if capability < (7,):
        return Obstacle(problem, _BEFORE_MAXWELL if capability < (5,) else _BEFORE_VOLTA, id="gpu-too-old")
    is_new = all(version_numbers(each.rstrip("+")) < capability for each in cuda.architectures)
    remedy = "Use a build that has it. `accelenv targets` says which target suits this machine."
    return Obstacle(problem, remedy, id="gpu-too-new" if is_new else "gpu-too-old")
