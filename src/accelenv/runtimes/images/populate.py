"""Runs inside an image's build: `python -m accelenv.runtimes.images.populate TARGET [GPU_LAYER]`.

The first run makes the environment. A later one, with a larger lock, adds the wheels that it lacks.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from rattler import Channel

from accelenv.base import lease, messages, progress, resources
from accelenv.base.errors import AccelenvError
from accelenv.environments import installer, records, source_builds
from accelenv.environments.inspection import left_out, packages
from accelenv.environments.store import Environment
from accelenv.hardware import accelerators
from accelenv.hardware.system import this_system
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel
from accelenv.project.workspace import Workspace
from accelenv.runtimes.images import jupyter
from accelenv.tools.uv import Uv

_ENVIRONMENT = Environment(resources.IMAGE_PREFIX)


def populate(target: str, gpu_layer: Path | None, workspace: Workspace) -> None:
    lock = workspace.locks.for_machine(target, this_system().platform)
    if not _ENVIRONMENT.receipt():
        _make(lock, gpu_layer, workspace)
        return
    present = {package.name for package in packages.installed(_ENVIRONMENT.prefix) if package.kind == "wheel"}
    with lease.hold(workspace.home) as held:
        add([wheel for wheel in lock.wheels if wheel.name not in present], lock, Uv(held, workspace.sources))


def add(wheels: Sequence[Wheel], lock: Lock, uv: Uv) -> None:
    """Complete the lock's environment with these wheels. No other package's file is written, to keep a layer thin."""
    prefix, names = _ENVIRONMENT.prefix, {wheel.name for wheel in wheels}
    with progress.step(f"installing {len(wheels)} wheels") as update:
        uv.install(lock, wheels, prefix, update)
    source_builds.install_all(lock, wheels, _ENVIRONMENT, uv.lease, uv.sources)
    added = [package for package in packages.installed(prefix) if package.kind == "wheel" and package.name in names]
    records.correct(prefix, added, records.measured(prefix, added))  # they are straight out of their archives
    unwanted = left_out.pattern()
    for path in (file.path for package in added for file in package.files if unwanted.match(file.path)):
        (prefix / path).unlink(missing_ok=True)
    jupyter.provide(lock, _ENVIRONMENT, uv)
    # As in the first run. Otherwise all the bytecode would be written again, in its other form.
    installer.finish(lock, _ENVIRONMENT, uv.lease, {**uv.sources.environ, "SOURCE_DATE_EPOCH": "1"})


def _make(lock: Lock, gpu_layer: Path | None, workspace: Workspace) -> None:
    accelerator = accelerators.of(lock.target)
    assert accelerator.image is not None
    prefix = installer.install(lock, workspace, at=_ENVIRONMENT).prefix
    if toolkit := accelerator.toolkit(packages.site_packages(prefix)):
        (prefix / accelerator.kind).symlink_to(toolkit.relative_to(prefix))  # a name that the Dockerfile can know
    _leave_out(prefix)
    _forget_the_mirror(lock, prefix)
    if gpu_layer:  # the Dockerfile copies this folder, even if no package belongs in it
        (gpu_layer / prefix.relative_to("/")).mkdir(parents=True, exist_ok=True)
    for package in packages.installed(prefix):
        if gpu_layer and package.kind == "wheel" and re.match(accelerator.image.layer_packages, package.name):
            for path in (prefix / file.path for file in package.files):
                if os.path.lexists(path):
                    os.renames(path, gpu_layer / path.relative_to("/"))
    for root in filter(None, (prefix, gpu_layer)):  # equal files then make equal layers, which nobody pulls twice
        for folder, subfolders, names in os.walk(root):
            for name in (".", *subfolders, *names):
                os.utime(f"{folder}/{name}", (0, 0), follow_symlinks=False)


def _leave_out(prefix: Path) -> None:
    unwanted = left_out.pattern()
    for folder, subfolders, names in os.walk(prefix, topdown=False):
        for name in (*names, *subfolders):
            path = Path(folder, name)
            if unwanted.match(str(path.relative_to(prefix))):
                path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()


def _forget_the_mirror(lock: Lock, prefix: Path) -> None:
    """Rewrite conda's records, so that an image neither depends on the mirror that built it nor names it."""
    for package in lock.conda:
        path = prefix / "conda-meta" / f"{package.stem}.json"
        record = json.loads(path.read_bytes())
        channel = Channel(package.channel).base_url
        record |= {"channel": channel, "url": f"{channel}{package.subdir}/{package.file}"}
        for key in ("extracted_package_dir", "link"):
            record.pop(key, None)
        record["files"].sort()
        record["paths_data"]["paths"].sort(key=lambda entry: entry["_path"])
        path.write_text(json.dumps(record, sort_keys=True))


if __name__ == "__main__":
    try:
        populate(sys.argv[1], Path(sys.argv[2]) if sys.argv[2:] else None, Workspace.of_this_process())
    except AccelenvError as error:
        messages.error(str(error))
        sys.exit(error.exit_status)
