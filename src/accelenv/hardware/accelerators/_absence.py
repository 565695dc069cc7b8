"""What to say when the GPU that a target needs isn't there, whoever its vendor is."""

from __future__ import annotations

from accelenv.hardware import accelerators
from accelenv.hardware.accelerator import Obstacle
from accelenv.hardware.gpus import NVIDIA, VENDORS, Gpus


def absent(vendor: int, name: str, gpus: Gpus) -> Obstacle:
    wanted = VENDORS[vendor]
    problem, others = f"this machine has no {wanted} GPU", [gpu for gpu in gpus.pci if gpu.vendor in VENDORS]
    if gpus.wsl:  # which shows no vendor's card, whatever Windows has
        remedy = f"If the machine has an {wanted} GPU, install its driver in Windows and never in WSL."
        return Obstacle(f"Windows passes no {wanted} GPU into WSL2", remedy, False)
    if not gpus.job:
        return Obstacle(problem, "Use a machine or a cluster job that has one.", False)
    if others:
        other = min(others, key=lambda gpu: gpu.vendor != NVIDIA).vendor
        its_target = next((each.kind for each in accelerators.gpu_kinds() if each.cards(gpus)), "")
        instead = f"Submit the {its_target} target, or choose" if its_target else "Choose"
        problem = f"this node's GPU is {VENDORS[other]}'s, and {name} needs {wanted}'s"
        return Obstacle(problem, f"{instead} other nodes with --queue or --constraint.", False, "wrong-gpu-vendor")
    if not gpus.job.granted:
        return ask_for_a_gpu(problem, gpus)._replace(has_hardware=False)
    return Obstacle(
        f"the scheduler granted a GPU, but this node has no {wanted} driver, and shows no {wanted} GPU",
        "Tell the site, and meanwhile choose other nodes with --queue or --constraint.",
        False,
        "no-driver",
    )


def ask_for_a_gpu(problem: str, gpus: Gpus) -> Obstacle:
    request = "`-l select=1:ngpus=1`" if gpus.job and gpus.job.scheduler == "PBS" else "`--gres=gpu:1`"
    remedy = f"Ask for one with {request} or `accelenv submit --gpus 1`, in a queue that has them."
    return Obstacle(f"no GPU was granted: {problem}", remedy, id="job-without-gpu")
