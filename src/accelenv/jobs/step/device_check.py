"""A job's first seconds: the GPUs that it asked for must work, or it ends here."""

from __future__ import annotations

import socket
import subprocess
from collections.abc import Mapping

from accelenv import messages, resources
from accelenv.errors import MachineCannot
from accelenv.install.store import Environment
from accelenv.machine import fit
from accelenv.machine.gpus import AMD, INTEL, NVIDIA, Gpus
from accelenv.targets import Target

_SECONDS_TO_COMPUTE = 600  # importing torch from a busy shared disk can take minutes
_SLURMS_GRANTS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
_VENDORS = {NVIDIA: ("NVIDIA", "cuda"), INTEL: ("Intel", "xpu"), AMD: ("AMD", "")}


def obstacle(target: Target, gpus: Gpus, count: int, environ: Mapping[str, str]) -> fit.Obstacle | None:
    """The machine's own obstacle, put as what a job's owner can change."""
    found = fit.device_obstacle(target, gpus)
    if found is None:
        visible = len(fit.visible_cuda_devices(gpus)) if target.cuda else count
        problem = f"it asked for {count} GPUs on this node, and was granted {visible}"
        return fit.Obstacle(problem, "Check --gpu-resource.") if visible < count else None
    wanted = "NVIDIA" if target.cuda else "Intel"
    others = {_VENDORS[gpu.vendor] for gpu in gpus.pci if gpu.vendor in _VENDORS}
    if not found.has_hardware and others:
        vendor, its_target = min(others, key=lambda each: each[0] != "NVIDIA")
        instead = f"Submit the {its_target} target, or choose" if its_target else "Choose"
        remedy = f"{instead} other nodes with --queue or --constraint."
        return fit.Obstacle(f"this node's GPU is {vendor}'s, and {target.name} needs {wanted}'s", remedy)
    granted = any(environ.get(name) for name in _SLURMS_GRANTS) or environ.get("CUDA_VISIBLE_DEVICES", "")[:1] not in (
        "",
        "-",
        "N",
    )
    hidden = gpus.nvidia and not gpus.nvidia.failure and not fit.visible_cuda_devices(gpus)
    if not granted and (hidden or not found.has_hardware):
        remedy = "Ask for one with --gpus, under the site's --gpu-resource, in a --queue that has them."
        return fit.Obstacle(f"no GPU was granted: {found.problem}", remedy)
    if not found.has_hardware:
        return fit.Obstacle(
            f"the scheduler granted a GPU, but this node has no {wanted} driver, and shows no {wanted} GPU",
            "Tell the site, and meanwhile choose other nodes with --queue or --constraint.",
        )
    return found


def require_usable(target: Target, gpus: Gpus, count: int, environ: Mapping[str, str]) -> None:
    if found := obstacle(target, gpus, count, environ):
        raise _stopped(found.problem, found.remedy)


def require_computing(target: Target, count: int, environment: Environment, variables: Mapping[str, str]) -> None:
    """In torch, and in the Keras backend if that was chosen. A driver that answers can still fail to compute."""
    frameworks = [name for name in target.on_device if name in ("torch", variables.get("KERAS_BACKEND"))]
    command = [
        str(environment.python),
        str(resources.GUEST_PACKAGE / "compute_on_device.py"),
        target.device,
        str(count),
        *frameworks,
    ]
    remedy = "If other nodes work, tell the site. Otherwise check the modules that the job loads."
    try:
        finished = subprocess.run(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_TO_COMPUTE,
        )
    except subprocess.TimeoutExpired:
        raise _stopped(f"the GPU gave no result in {_SECONDS_TO_COMPUTE} s", remedy) from None
    if finished.returncode != 0:
        words = "\n  ".join(finished.stderr.strip().splitlines()[-8:]) or f"status {finished.returncode}"
        raise _stopped(f"a small computation on its GPU failed:\n  {words}", remedy)
    messages.say(f"checked: {finished.stdout.strip()}")


def _stopped(problem: str, remedy: str) -> MachineCannot:
    return MachineCannot(
        f"The job stops on {socket.gethostname()}, rather than train on the CPU: {problem.rstrip('.')}.", remedy
    )
