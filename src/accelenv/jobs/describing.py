"""Collecting what goes in a job's record.json."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from accelenv.base import secrets
from accelenv.environments import unlocked
from accelenv.jobs.description import Packages, Resources
from accelenv.jobs.job import Job
from accelenv.jobs.launcher import Launcher
from accelenv.runtimes.apptainer import ApptainerRuntime
from accelenv.runtimes.native import NativeRuntime

_SIF_HEADER = 1 << 16


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def resources_of(job: Job) -> Resources:
    return Resources(job.nodes, job.gpus, job.cpus, job.mebibytes, job.processes, job.seconds)


def settings_of(job: Job, settings: Mapping[str, Any]) -> dict[str, Any]:
    """What was left to be chosen is written as it was chosen, so that `rerun` chooses nothing."""
    kept = {key: value for key, value in settings.items() if key != "profile"}
    kept |= {"target": job.target.name, "name": job.name, "gpus": job.gpus, "env": list(job.variables)}
    if job.nodes > 1 or job.gpus > 1:  # today's script may use another framework
        kept |= {"torchrun": job.torchrun, **({"backend": job.backend} if job.backend else {})}
    for key in kept.keys() & {"image_from", "registry"}:
        kept[key] = secrets.without_credentials(kept[key])
    if job.prepare and secrets.is_in_command(job.prepare, job.environ):
        kept["prepare"] = secrets.hidden(job.prepare)
    return kept


def packages_of(job: Job, launcher: Launcher, saved_lock: Path | None) -> Packages:
    runtime, target = launcher.runtime, job.target.name
    if isinstance(runtime, NativeRuntime) and (lock := runtime.lock):
        by_hand = sorted(map(str, unlocked.find(lock, runtime.environment)))
        prefix = str(runtime.environment.prefix)
        return Packages(target, lock.digest, lock.platform.name, prefix, str(saved_lock), by_hand)
    if isinstance(runtime, ApptainerRuntime):
        wanted = runtime.wanted
        digest = None if wanted.source else wanted.recipe.lock.digest
        return Packages(target, digest, image=str(wanted.path), image_digest=sif_digest(wanted.path))
    return Packages(target, image=launcher.image, image_digest=launcher.image.partition("@")[2])


def sif_digest(path: Path) -> str:
    """The header has the image's own UUID and the size of each part, so gigabytes need not be read."""
    with path.open("rb") as file:
        return f"sif-header:{hashlib.sha256(file.read(_SIF_HEADER)).hexdigest()}"
