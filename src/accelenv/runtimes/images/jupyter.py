"""Jupyter's kernel for a dev container whose lock lacks it. It lies behind the locked packages, and moves none."""

from __future__ import annotations

from pathlib import Path

from accelenv.base import messages, progress
from accelenv.base.textfiles import write_files
from accelenv.environments.inspection.packages import site_packages
from accelenv.environments.store import Environment
from accelenv.model.lock import Lock
from accelenv.tools import failures
from accelenv.tools.uv import Uv

PACKAGE = "ipykernel"
_FOLDER = Path("/opt/kernel")  # only a project's dev container has it


def provide(lock: Lock, environment: Environment, uv: Uv) -> None:
    """It changes nothing, and needs no network, if the kernel that is there suits the lock."""
    if not _FOLDER.exists():
        return
    hook = site_packages(environment.prefix) / "accelenv-kernel.pth"
    hook.unlink(missing_ok=True)
    if PACKAGE in lock.distributions:
        return
    on_index = {wheel.name: wheel.pin for wheel in lock.wheels if wheel.is_plain}
    pins, others = uv.lease.scratch / "pins.txt", uv.lease.scratch / "others.txt"
    pins.write_text("\n".join(on_index.values()))
    others.write_text("\n".join(lock.distributions.keys() - on_index))
    arguments: list[str | Path] = ["pip", "install", PACKAGE, "--constraints", pins, "--excludes", others]
    arguments += ["--only-binary", ":all:", "--python", environment.python, "--target", _FOLDER]
    with progress.step("installing Jupyter's kernel"):
        status, output = uv.run(arguments, lock.platform, uv.sources.wheels.with_pinned())
    if status == 0:
        write_files({hook: f"{_FOLDER}\n"})
    elif failures.has_no_solution(output):
        messages.warn(f"No Jupyter kernel suits the locked versions. `accelenv add --dev {PACKAGE}` can move them.")
    else:
        raise uv.failure(output)
