"""Pure rules: what keeps a GPU from being used. `auto`, `test`, jobs and the doctor all ask here."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from accelenv.machine.gpus import AMD, INTEL, NVIDIA, Gpus, NvidiaGpu, PciGpu
from accelenv.platforms import version_numbers
from accelenv.targets import Cuda

# The families that PyTorch validates. Flex (56c0 to 56c2), Iris Xe and UHD are not among them.
_VALIDATED_INTEL_GPUS = (
    range(0x0BD0, 0x0BDC),  # Data Center Max
    (0x0B69, 0x0B6E),
    range(0x5690, 0x56C0),  # Arc A
    range(0xE200, 0xE300),  # Arc B
    (0x7D51, 0x7D55, 0x64A0),  # Core Ultra with Arc: Arrow Lake H, Meteor Lake H, Lunar Lake
    range(0xB080, 0xB090),  # Panther Lake
)
_FIRST_VOLTA = 0x1D81  # NVIDIA's PCI ids rise with its generations
VENDORS = {NVIDIA: "NVIDIA", INTEL: "Intel", AMD: "AMD"}
_BEFORE_VOLTA = (
    "The cpu target works. So does torch's cu126 build, on Maxwell and Pascal: docs/projects.md has a recipe."
)


class Obstacle(NamedTuple):
    problem: str
    remedy: str
    has_hardware: bool = True  # False when the machine simply has no such GPU
    id: str = ""  # in the catalogue of causes
    without_root: str = ""

    @property
    def advice(self) -> str:
        without_root = f" Without root: {self.without_root}" if self.without_root else ""
        return f"{self.remedy}{without_root}" + (f" [{self.id}]" if self.id else "")


def visible_cuda_devices(gpus: Gpus) -> list[str]:
    """The entries of CUDA_VISIBLE_DEVICES that CUDA accepts: it stops at the first invalid one."""
    count = len(gpus.nvidia.gpus) if gpus.nvidia else 0
    if gpus.cuda_visible_devices is None:
        return [str(index) for index in range(count)]
    entries = (entry.strip() for entry in gpus.cuda_visible_devices.split(","))
    return list(takewhile(lambda e: e.startswith(("GPU-", "MIG-")) or (e.isdecimal() and int(e) < count), entries))


def runs_on(compiled: Iterable[str], capability: str) -> bool:
    """Machine code runs on its own major version, from its minor on. PTX, as in "9.0+", runs on all later GPUs."""
    wanted = version_numbers(capability)
    built = [(version_numbers(each.rstrip("+")), each.endswith("+")) for each in compiled]
    return any(version <= wanted and (is_ptx or version[0] == wanted[0]) for version, is_ptx in built)


def cuda_obstacle(name: str, cuda: Cuda, gpus: Gpus) -> Obstacle | None:
    """For a target or a framework's build, called `name`."""
    cards = [gpu for gpu in gpus.pci if gpu.vendor == NVIDIA]
    driver = gpus.nvidia
    if not cards and not gpus.kernel_module and not (driver and (driver.gpus or gpus.wsl)):
        return _absent(NVIDIA, name, gpus)
    if ungranted := _not_granted(gpus):
        return ungranted
    if driver and driver.gpus:
        return _unfit(name, cuda, gpus) or _old_driver(name, cuda, driver.version, gpus.wsl) or _hidden(gpus)
    if (
        cards
        and all(card.device < _FIRST_VOLTA for card in cards)
        and not runs_on(cuda.architectures or ["6.1"], "6.1")
        and not driver
    ):
        problem = f"the NVIDIA GPU ({pci_id(cards[0])}) is from before Volta, and {name} has no code for it"
        return Obstacle(problem, _BEFORE_VOLTA, id="gpu-too-old")
    return _driver_fault(cuda, cards, gpus)


def pci_id(gpu: PciGpu) -> str:
    return f"{gpu.vendor:04x}:{gpu.device:04x}"


def _absent(vendor: int, name: str, gpus: Gpus) -> Obstacle:
    wanted = VENDORS[vendor]
    problem, others = f"this machine has no {wanted} GPU", [gpu for gpu in gpus.pci if gpu.vendor in VENDORS]
    if not gpus.job:
        return Obstacle(problem, "Use a machine or a cluster job that has one.", False)
    if others:
        other = min(others, key=lambda gpu: gpu.vendor != NVIDIA).vendor
        its_target = "cuda" if other == NVIDIA else "xpu" if validated_intel_gpus(gpus) else ""
        instead = f"Submit the {its_target} target, or choose" if its_target else "Choose"
        problem = f"this node's GPU is {VENDORS[other]}'s, and {name} needs {wanted}'s"
        return Obstacle(problem, f"{instead} other nodes with --queue or --constraint.", False, "wrong-gpu-vendor")
    if not gpus.job.granted:
        return _ask_for_a_gpu(problem, gpus)._replace(has_hardware=False)
    return Obstacle(
        f"the scheduler granted a GPU, but this node has no {wanted} driver, and shows no {wanted} GPU",
        "Tell the site, and meanwhile choose other nodes with --queue or --constraint.",
        False,
        "no-driver",
    )


def _not_granted(gpus: Gpus) -> Obstacle | None:
    driver = gpus.nvidia
    if not (gpus.job and driver) or gpus.job.granted:
        return None
    # With its device files withheld, the driver can also look as if it weren't loaded.
    withheld = gpus.kernel_module and driver.failure in ("Driver Not Loaded", "Insufficient Permissions")
    hidden = not driver.failure and not visible_cuda_devices(gpus)
    return _ask_for_a_gpu("this job sees none of the node's GPUs", gpus) if hidden or withheld else None


def _ask_for_a_gpu(problem: str, gpus: Gpus) -> Obstacle:
    request = "`-l select=1:ngpus=1`" if gpus.job and gpus.job.scheduler == "PBS" else "`--gres=gpu:1`"
    remedy = f"Ask for one with {request} or `accelenv submit --gpus 1`, in a queue that has them."
    return Obstacle(f"no GPU was granted: {problem}", remedy, id="job-without-gpu")


def _install(cuda: Cuda, wsl: bool) -> str:
    if wsl:
        return f"Install NVIDIA's driver, {cuda.oldest_driver} or later, in Windows and never in WSL."
    return (
        f"Install NVIDIA's driver, {cuda.oldest_driver} or later, and reboot: `sudo ubuntu-drivers install` on Ubuntu."
    )


def _driver_fault(cuda: Cuda, cards: Sequence[PciGpu], gpus: Gpus) -> Obstacle:
    driver = gpus.nvidia
    failure = driver.failure if driver else ""
    problem = f"NVIDIA's driver doesn't answer ({failure})" if failure else "NVIDIA's driver shows this process no GPU"
    if driver is None:
        problem = "this machine has an NVIDIA GPU, but not the driver's libraries"
    if gpus.wsl:
        return Obstacle(problem, _install(cuda, wsl=True), id="wsl-gpu-unavailable")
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
    return Obstacle(problem, _install(cuda, wsl=False), id="no-driver")


def _old_driver(name: str, cuda: Cuda, version: str, wsl: bool) -> Obstacle | None:
    if version_numbers(version) >= version_numbers(cuda.oldest_driver):
        return None
    older = (
        "use a CUDA 12 build, as in `accelenv run cuda -- python train.py`."
        if version_numbers(version) >= (525,)
        else ""
    )
    problem = f"NVIDIA's driver is {version}, too old for the CUDA {cuda.major} of {name}"
    return Obstacle(problem, _install(cuda, wsl), id="driver-too-old", without_root=older)


def _hidden(gpus: Gpus) -> Obstacle | None:
    if visible_cuda_devices(gpus):
        return None
    problem = f"CUDA_VISIBLE_DEVICES={gpus.cuda_visible_devices!r} hides every GPU"
    return Obstacle(problem, "Run `unset CUDA_VISIBLE_DEVICES`.", id="cuda-visible-devices")


def _unfit(name: str, cuda: Cuda, gpus: Gpus) -> Obstacle | None:
    assert gpus.nvidia
    visible = visible_cuda_devices(gpus)
    named = [gpu for index, gpu in enumerate(gpus.nvidia.gpus) if _is_named(gpu, index, visible)] or gpus.nvidia.gpus
    if not cuda.architectures or any(runs_on(cuda.architectures, gpu.capability) for gpu in named):
        return None
    gpu, capability = named[0], version_numbers(named[0].capability)
    built = ", ".join(cuda.architectures)
    problem = f"the {gpu.name} has compute capability {gpu.capability}, and {name} has code for {built}"
    if capability < (7,):
        return Obstacle(problem, _BEFORE_VOLTA, id="gpu-too-old")
    is_new = all(version_numbers(each.rstrip("+")) < capability for each in cuda.architectures)
    remedy = "Use a build that has it. `accelenv targets --json` gives each target's architectures."
    return Obstacle(problem, remedy, id="gpu-too-new" if is_new else "gpu-too-old")


def _is_named(gpu: NvidiaGpu, index: int, visible: list[str]) -> bool:
    return any(entry == str(index) or gpu.uuid.startswith(entry) for entry in visible)


def validated_intel_gpus(gpus: Gpus) -> list[PciGpu]:
    return [gpu for gpu in gpus.pci if gpu.vendor == INTEL and any(gpu.device in ids for ids in _VALIDATED_INTEL_GPUS)]


def xpu_obstacle(gpus: Gpus) -> Obstacle | None:
    # Integrated graphics that can be opened don't make up for an Arc that can't.
    intel = validated_intel_gpus(gpus) or [gpu for gpu in gpus.pci if gpu.vendor == INTEL]
    if gpus.wsl or any(gpu.can_open for gpu in intel):  # WSL hides the vendor, so there the suite decides
        return None
    if not intel:
        return _absent(INTEL, "xpu", gpus)
    node = next((gpu.render_node for gpu in intel if gpu.render_node), None)
    if node is None:
        remedy = "Run `sudo modprobe xe` or `sudo modprobe i915`. A recent GPU may need a newer kernel."
        return Obstacle("the Intel GPU has no kernel driver", remedy, id="xpu-no-device")
    problem = f"this user can't open the Intel GPU's {node}"
    if gpus.in_container:
        remedy = f"Start the container with `--device /dev/dri --group-add $(stat -c %g {node})`."
        return Obstacle(problem, remedy, id="container-no-gpu")
    return Obstacle(problem, "Run `sudo usermod -aG render $USER`, and log in again.", id="xpu-render-access")
