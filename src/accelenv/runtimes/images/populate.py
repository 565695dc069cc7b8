"""Runs inside an image's build: `python -m accelenv.runtimes.images.populate TARGET [GPU_LAYER]`."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path

from rattler import Channel

from accelenv.base import messages, resources
from accelenv.base.errors import AccelenvError
from accelenv.environments import installer
from accelenv.environments.inspection import left_out, packages
from accelenv.environments.store import Environment
from accelenv.hardware import accelerators
from accelenv.hardware.system import this_system
from accelenv.model.lock import Lock
from accelenv.project.workspace import Workspace


def populate(target: str, gpu_layer: Path | None, workspace: Workspace) -> None:
    lock = workspace.locks.for_machine(target, this_system().platform)
    accelerator = accelerators.of(lock.target)
    assert accelerator.image is not None
    prefix = installer.install(lock, workspace, at=Environment(resources.IMAGE_PREFIX)).prefix
    if toolkit := accelerator.toolkit(packages.site_packages(prefix)):
        (prefix / accelerator.kind).symlink_to(toolkit.relative_to(prefix))  # a name that the Dockerfile can know
    _leave_out(prefix)
    forget_the_mirror(lock, prefix)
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


def forget_the_mirror(lock: Lock, prefix: Path) -> None:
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
