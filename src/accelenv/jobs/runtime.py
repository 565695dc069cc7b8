"""Where a job's program runs: the native environment, an Apptainer image or a registry's image."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelenv import messages, resources
from accelenv.errors import AccelenvError, BadInput, CheckFailed
from accelenv.home import Home
from accelenv.images import apptainer
from accelenv.images.options import Mount
from accelenv.images.recipe import Recipe
from accelenv.install.store import Environment
from accelenv.jobs import kit, quoting
from accelenv.jobs.job import Job
from accelenv.machine.choice import lock_for_this_machine
from accelenv.machine.system import this_system

# Where libraries keep what `--prepare` fetches. PBS passes no variable on, and Apptainer shows few folders.
_CACHES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "KERAS_HOME", "XDG_CACHE_HOME")


@dataclass(frozen=True)
class Runtime:
    accelenv: Sequence[str]  # the words that start accelenv there
    exports: Mapping[str, str] = field(default_factory=dict)
    needs: Sequence[Path] = ()  # what clean-up must spare
    image: str = ""
    device_flags: Sequence[str] = ()  # Apptainer's, which a login node can't obey
    missing: str = ""  # the command that makes what isn't there yet
    make: Callable[[], object] = lambda: None


def native(job: Job, home: Home) -> Runtime:
    from accelenv.install import installer

    if job.mounts:
        raise BadInput("A native job already sees the node's files.", "Drop --mount, or add `--image`.")
    lock = lock_for_this_machine(job.target)
    environment, copy = Environment.of(lock, home), kit.snapshot(home)
    return Runtime(
        [str(environment.python), "-I", str(copy)],
        _exports(home),
        needs=[environment.prefix, copy],
        missing="" if environment.receipt() else f"accelenv install {job.target.name}",
        make=lambda: installer.install(lock, home, "sizes").note_use(),
    )


def in_apptainer(job: Job, home: Home, settings: Mapping[str, Any]) -> Runtime:
    recipe = Recipe.of(job.target, this_system().platform)
    wanted = apptainer.Wanted.of(recipe, home, settings.get("image_from"), settings.get("registry"))
    exports = _exports(home)
    project = resources.governing_project()
    folders = [*([project.root] if project else []), job.folder, *map(Path, exports.values())]
    mounts = [Mount(folder, str(folder)) for folder in dict.fromkeys(folders)] + [*map(Mount.parse, job.mounts)]
    # Apptainer shows the container all of /dev, which is all that Intel's GPUs need.
    device_flags = ["--nv"] * (job.gpus > 0 and job.target.device == "cuda")
    program = apptainer.find_program() or "apptainer"
    program = os.path.basename(program) if job.setup or program.startswith(("/usr/", "/bin/")) else program

    def make() -> None:
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        if apptainer.obtain(wanted, home).is_relative_to(home.images):
            wanted.path.touch()  # its last use, for `prune --unused-for`

    return Runtime(
        [program, "exec", *device_flags, *(each.for_apptainer() for each in mounts), str(wanted.path), "accelenv"],
        exports,
        needs=[wanted.path],
        device_flags=device_flags,
        missing="" if wanted.path.exists() else wanted.command,
        make=make,
    )


def in_registry(job: Job, settings: Mapping[str, Any], *, dry_run: bool) -> Runtime:
    from accelenv.publishing import pull
    from accelenv.publishing.registry import Registry
    from accelenv.publishing.signing import Trust

    if given := settings.get("image_from"):
        if not re.fullmatch(r"[\w./:-]+@sha256:[0-9a-f]{64}", given := given.removeprefix("docker://"), re.ASCII):
            raise BadInput(
                f"{given!r} is not an image by digest.", "Give what `accelenv push` printed: NAME@sha256:..."
            )
        return Runtime(["accelenv"], image=given)
    recipe = Recipe.of(job.target, "linux-64")
    repository = "REGISTRY/accelenv"
    try:
        registry = Registry.from_settings(settings.get("registry"))
        repository = registry.name
        digest = pull.resolve(recipe, registry, Trust.from_settings())[0]
    except AccelenvError as error:
        if not dry_run or isinstance(error, CheckFailed):
            raise
        messages.warn(f"The image is shown by its tag, and a real job needs its digest. {error.problem}")
        return Runtime(["accelenv"], image=f"{repository}:{recipe.tag}")
    return Runtime(["accelenv"], image=f"{repository}@{digest}")


def _exports(home: Home) -> dict[str, str]:
    caches = {name: os.path.abspath(os.path.expanduser(os.environ[name])) for name in _CACHES if os.environ.get(name)}
    return {"ACCELENV_HOME": str(home.root), **caches}


def prepare(job: Job, runtime: Runtime) -> None:
    """Runs `--prepare` here, where there is a network, in the job's own environment and on the CPU."""
    if not job.prepare:
        return
    messages.say("preparing")
    words = [word for word in runtime.accelenv if word not in runtime.device_flags]
    script = "\n".join([*job.setup, f"exec {quoting.bash_words([*words, *preparing_step(job)])}"])
    shell = ["bash", *["--login"] * bool(job.setup), "-c", script]  # `module` is a function of login shells
    if status := subprocess.run(shell, env={**os.environ, **runtime.exports}, stdout=sys.stderr).returncode:
        raise CheckFailed(f"--prepare ended with status {status}, so nothing was submitted.", "Its output is above.")


def preparing_step(job: Job) -> list[str]:
    return [
        "step",
        "--gpus=0",
        *([f"--backend={job.backend}"] if job.backend else []),
        "--",
        "sh",
        "-c",
        job.prepare or "",
    ]
