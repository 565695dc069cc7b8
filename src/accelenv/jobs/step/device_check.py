"""A job's first seconds: the GPUs that it asked for must work, or it ends here."""

from __future__ import annotations

import socket
import subprocess
from collections.abc import Mapping

from accelenv import messages, resources
from accelenv.errors import MachineCannot
from accelenv.install.store import Environment
from accelenv.machine import fit
from accelenv.machine.gpus import Gpus, Job, grant_in, job_of
from accelenv.machine.obstacles import Obstacle, visible_cuda_devices
from accelenv.targets import Target

_SECONDS_TO_COMPUTE = 600  # importing torch from a busy shared disk can take minutes


def obstacle(target: Target, gpus: Gpus, count: int, environ: Mapping[str, str]) -> Obstacle | None:
    """The doctor's finding, or too few GPUs."""
    if found := fit.device_obstacle(target, gpus._replace(job=job_of(environ) or Job("Kubernetes", grant_in(environ)))):
        return found
    visible = len(visible_cuda_devices(gpus)) if target.cuda else count
    problem = f"it asked for {count} GPUs on this node, and was granted {visible}"
    return Obstacle(problem, "Check --gpu-resource.") if visible < count else None


def require_usable(target: Target, gpus: Gpus, count: int, environ: Mapping[str, str]) -> None:
    if found := obstacle(target, gpus, count, environ):
        raise _stopped(found.problem, found.advice)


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
