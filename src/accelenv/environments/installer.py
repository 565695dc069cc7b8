"""`accelenv install`: make the environment of a lock, completely or not at all."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from accelenv.base import lease, messages, processes, progress, resources
from accelenv.base.errors import CheckFailed, MachineCannot
from accelenv.base.home import Home
from accelenv.base.lease import Lease
from accelenv.base.textfiles import write_files
from accelenv.environments import (
    as_installed,
    bytecode,
    fetching,
    hand_changes,
    packed,
    preflight,
    repair,
    source_builds,
    use_marks,
    users,
)
from accelenv.environments.inspection import files, packages
from accelenv.environments.store import Environment, Receipt
from accelenv.hardware.system import this_system
from accelenv.knowledge.names import is_core
from accelenv.model.lock import Lock
from accelenv.network.sources import Sources
from accelenv.project.workspace import Workspace
from accelenv.tools.conda import Conda
from accelenv.tools.uv import Uv

# How closely an environment that is already there gets examined before it is accepted.
Scrutiny = Literal["receipt", "sizes", "contents"]

_CXX_RUNTIME = "lib/libstdc++.so.6"
_CXX_HOOK = "_accelenv_cxx_runtime.pth"

_PRINT_VARIABLES = "import json, os; print(json.dumps(dict(os.environ)))"
_SOURCE_THEN_RUN = 'python=$1 code=$2; shift 2; for script; do . "$script" >&2; done; exec "$python" -IS -c "$code"'


def install(
    lock: Lock, workspace: Workspace, scrutiny: Scrutiny = "receipt", at: Environment | None = None
) -> Environment:
    workspace.locks.require_fresh(lock)
    preflight.require_floor(lock, this_system())
    environment = at or Environment.claimed(lock, workspace)
    if _is_sound(lock, environment, scrutiny):
        return environment
    sources, home = packed.sources_for(lock, workspace), workspace.home
    with lease.hold(home) as held:
        environment = at or Environment.claimed(lock, workspace)  # whoever held the lease may have removed it
        if scrutiny == "receipt" and environment.receipt():  # or made it
            return environment
        if environment.saved_receipt():
            _repair(lock, environment, held, sources, thorough=scrutiny == "contents")
            return environment
        _refuse_if_still_used(environment, home)
        hand_changes.discard(environment, home)
        preflight.require_room(lock, held, sources.environ)
        if unverified := [wheel.name for wheel in lock.wheels if wheel.unverified]:
            messages.warn(
                f"The hashes of {', '.join(unverified)} are reported ones, not yet checked against a download. "
                f"If one is refused, run `accelenv lock {lock.target.name}`."
            )
        with completing(lock, environment, held, sources.environ):
            # Built in place: an environment's path is written into its files.
            fetching.until_intact(
                lock,
                environment.prefix,
                lambda: _put_in_place(lock, environment, held, sources),
                held,
                sources,
                site_store=workspace.site_store,
                trusts_memory=scrutiny != "contents",
                shows_check=True,
            )
    return environment


def _is_sound(lock: Lock, environment: Environment, scrutiny: Scrutiny) -> bool:
    if environment.receipt() is None:
        return False
    if scrutiny == "receipt":
        return True
    prefix = environment.prefix
    return not (_lacks_cxx_hook(prefix) or repair.find_faults(lock, prefix, thorough=scrutiny == "contents"))


def _repair(lock: Lock, environment: Environment, held: Lease, sources: Sources, *, thorough: bool) -> None:
    if found := repair.find_faults(lock, environment.prefix, thorough=thorough):
        try:
            repair.Repair(lock, environment, found, held, sources).run()
        except (MachineCannot, OSError):
            messages.say(f"the repair didn't finish, and {environment.name} is still there")
            raise
    _preload_cxx_runtime(environment.prefix)
    if not environment.python.exists():
        raise CheckFailed(f"{environment.python} can't be restored.", f"Run `accelenv envs remove {environment.name}`.")


def _refuse_if_still_used(environment: Environment, home: Home) -> None:
    """An environment that has lost its receipt can only be rebuilt, which its running programs wouldn't survive."""
    was_entered = environment.python.exists() and use_marks.marks_of(environment, home)
    if was_entered and (using := users.users_of(environment, home)):
        raise CheckFailed(
            f"{environment.name} has lost its receipt, "
            f"and wasn't rebuilt because it is in use by {messages.some_of(using)}.",
            "Let that end, then run the command again.",
        )


def _put_in_place(lock: Lock, environment: Environment, held: Lease, sources: Sources) -> None:
    """The wheels download while conda's packages are installed, and those are compiled while the wheels arrive."""
    conda, uv = Conda(held, sources), Uv(held, sources)
    with uv.downloading(lock, preflight.wheels_to_download_early(lock, held)) as wait_for_wheels:
        with progress.step(f"installing {len(lock.conda)} conda packages") as update:
            conda.install(lock, environment.prefix, update)
        with (
            progress.step(f"installing {len(lock.wheels)} wheels") as update,
            bytecode.head_start(environment, held, sources.environ),
        ):
            outage = wait_for_wheels(update)
            uv.install(lock, lock.wheels, environment.prefix, update, outage)
    _preload_cxx_runtime(environment.prefix)
    source_builds.install_all(lock, lock.wheels, environment, held, sources)


def _refuse_overwritten(environment: Environment) -> None:
    for collision in files.collisions(packages.installed(environment.prefix)):
        if collision.is_code and any(map(is_core, collision.packages)):
            raise CheckFailed(
                f"{' and '.join(collision.packages)} overwrite each other's files, such as {collision.path}.",
                "Remove the one that isn't the target's, or the package that brings it.",
            )


@contextlib.contextmanager
def completing(lock: Lock, environment: Environment, held: Lease, environ: Mapping[str, str]) -> Iterator[None]:
    """Finish the environment once the body has put its packages in place. If either fails, delete it."""
    try:
        yield
        if environment.prefix != resources.IMAGE_PREFIX:
            as_installed.note(lock, environment.prefix)
        finish(lock, environment, held, environ)
    except BaseException:
        if not held.lost:
            with contextlib.suppress(OSError):
                environment.delete()
        raise


def finish(lock: Lock, environment: Environment, held: Lease, environ: Mapping[str, str]) -> None:
    """The steps after the packages are in place. The receipt comes last, and marks the environment complete."""
    _refuse_overwritten(environment)
    with progress.step("compiling bytecode"):
        bytecode.compile_all(environment, held, environ)
    receipt = Receipt(
        target=lock.target.name,
        platform=lock.platform.name,
        lock=lock.digest,
        prefix=str(environment.prefix),
        versions=lock.headline_versions,
        variables=_activation_variables(environment.base() or environment),
    )
    held.confirm()
    write_files({environment.receipt_path: receipt.dumps()})


def _lacks_cxx_hook(prefix: Path) -> bool:
    return (prefix / _CXX_RUNTIME).exists() and not (packages.site_packages(prefix) / _CXX_HOOK).exists()


def _preload_cxx_runtime(prefix: Path) -> None:
    """Make the environment's Python load the environment's own C++ runtime before anything else can.

    A process gets one libstdc++, the first that is asked for. TensorFlow's wheel asks for the system's, and
    conda's torch then fails on any system older than its compiler: "version `CXXABI_1.3.15' not found".
    A .pth file fixes that however Python is started. Unlike an environment variable, it affects no other program.
    """
    if _lacks_cxx_hook(prefix):
        line = f"import sys, _ctypes; _ctypes.dlopen(sys.base_prefix + '/{_CXX_RUNTIME}')\n"
        write_files({packages.site_packages(prefix) / _CXX_HOOK: line})


def _activation_variables(environment: Environment) -> dict[str, str]:
    """Those that `conda activate` would set. They are found at install time, so that `run` needs no shell."""
    scripts = sorted(map(str, environment.prefix.glob("etc/conda/activate.d/*.sh")))
    if not scripts:
        return {}
    before, after = _variables_after([], environment), _variables_after(scripts, environment)
    return {
        name: value
        for name, value in sorted(after.items())
        if value and before.get(name) != value and name not in ("PATH", "_")
    }


def _variables_after(scripts: list[str], environment: Environment) -> dict[str, str]:
    finished = processes.capture(
        ["/bin/sh", "-c", _SOURCE_THEN_RUN, "sh", environment.python, _PRINT_VARIABLES, *scripts],
        {"CONDA_PREFIX": str(environment.prefix), "PATH": f"{environment.prefix}/bin:/usr/bin:/bin"},
    )
    return dict(json.loads(finished.stdout)) if finished.status == 0 else {}
