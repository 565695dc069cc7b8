"""Gathering the files that a lock names."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import quote

from accelenv.base import lease, messages, progress
from accelenv.base.errors import MachineCannot, SourceUnavailable
from accelenv.base.lease import Lease
from accelenv.environments import installer, packed, source_builds
from accelenv.environments.store import Environment
from accelenv.hardware.system import this_system
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel
from accelenv.network.downloads import Downloads
from accelenv.network.sources import Sources
from accelenv.project.workspace import Workspace
from accelenv.tools.conda import Conda


def downloaded(lock: Lock, held: Lease, sources: Sources) -> dict[str, Path | bytes]:
    """The conda packages as channels, and the wheels that are on an index as an index."""
    members: dict[str, Path | bytes] = {}
    with progress.step(f"downloading {len(lock.conda)} conda packages"):
        archives = Conda(held, sources).download(lock.conda)
        members |= zip(map(packed.place_of, lock.conda), archives, strict=True)
    from_index, from_vendor = Downloads(held, sources.for_installing()), Downloads(held, sources.of_vendor(lock.target))
    wheels = [wheel for wheel in lock.wheels if wheel.is_plain]
    with progress.step(f"downloading {len(wheels)} wheels") as update:
        for number, wheel in enumerate(wheels, start=1):
            update(f"{number} of {len(wheels)}, now {wheel.name}")
            path = _download(wheel, from_vendor if wheel.vendor else from_index)
            link = f'<a href="{quote(path.name)}#sha256={wheel.sha256}">{path.name}</a>\n'
            members[packed.place_of_wheel(wheel, path.name)] = path
            members[packed.place_of_wheel(wheel, "index.html")] = link.encode()
    return members


def _download(wheel: Wheel, downloads: Downloads) -> Path:
    if cached := downloads.cached(wheel.sha256):
        return cached
    for name, url, sha256 in downloads.index_files(wheel.name):
        if sha256 == wheel.sha256 or (name == wheel.file and not sha256):
            return downloads.file(url, wheel.sha256)
    raise SourceUnavailable(
        f"The Python index doesn't serve {wheel.file or wheel.pin} with the locked sha256.",
        "Check the index and its login, or ask the mirror's owner to add the wheel.",
    )


def other_wheels(lock: Lock, workspace: Workspace, sources: Sources) -> dict[str, Path]:
    """Those from an address or a path, and those built here: the other machine may have no compiler or git."""
    wanted = [wheel for wheel in lock.wheels if not wheel.is_plain and wheel.build != "none"]
    built = [wheel for wheel in wanted if wheel.build or wheel.git]
    builder = _lock_to_build_with(lock, built, workspace) if built else lock
    # A build may import the locked packages, so it needs them installed.
    environment = installer.install(builder, workspace) if built else Environment.of(lock, workspace)
    with lease.hold(workspace.home) as held:
        files = {wheel: source_builds.wheel_file(builder, wheel, environment, held, sources) for wheel in wanted}
    if compiled := [wheel.name for wheel in built if not files[wheel].name.endswith("-none-any.whl")]:
        if builder is not lock:
            raise _not_built(lock, compiled)
        messages.warn(
            f"{messages.some_of(compiled)} was compiled here. The other machine may need a "
            f"{lock.platform.floor_of} as new as this one's, and the same system libraries."
        )
    return {packed.place_of_wheel(wheel, path.name): path.resolve() for wheel, path in files.items()}


def _lock_to_build_with(lock: Lock, built: list[Wheel], workspace: Workspace) -> Lock:
    """Pure Python can be built for another platform, in this platform's environment."""
    target, here = lock.target, this_system().platform
    if lock.platform.name == here:
        return lock
    beyond = [wheel.name for wheel in built if wheel.build not in ("", "python") or here not in target.platforms]
    if beyond:
        raise _not_built(lock, beyond)
    return workspace.locks.lock(target.name, here)


def _not_built(lock: Lock, names: list[str]) -> MachineCannot:
    platform = lock.platform.name
    return MachineCannot(
        f"{messages.some_of(names)} must be built from source, which this machine can't do for {platform}.",
        f"Make the pack on a {platform} machine that has a network.",
    )
