"""Checks before the first download: that the system is new enough, and that the disk has room."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from accelenv.base import messages
from accelenv.base.disk_usage import Room
from accelenv.base.errors import MachineCannot
from accelenv.base.home import Home
from accelenv.environments import cache_entries, quotas
from accelenv.hardware.system import System
from accelenv.knowledge.platforms import version_numbers
from accelenv.model.lock import Lock
from accelenv.model.packages import CondaPackage, Wheel

# What an environment takes beyond the cache: bytecode, folders, and copies of all but its large binaries.
_OWN_SHARE_OF_BYTES = 0.03
_OWN_BYTES_PER_FILE = 14_000
_OWN_SHARE_OF_FILES = 0.92
_SIZE_OF_REPORTED_WHEEL = 1_000_000_000  # a guess for unverified wheels, whose size was never measured


_WAYS_OUT = """The ways out:
  - Set ACCELENV_HOME to a folder on another disk, such as a project or scratch one.
  - Take a target with one framework, such as cpu-torch. `accelenv targets` lists them.
  - Ask an administrator to install the target once, in a site store, and set ACCELENV_SITE.
  - On a cluster, `accelenv submit --image` runs from an Apptainer image, which is one file.
  - Free some room with `accelenv envs prune --cache`."""


def require_floor(lock: Lock, system: System) -> None:
    """Fail if this machine's glibc or macOS is older than the lock's platform allows."""
    platform = lock.platform
    if version_numbers(system.version) >= version_numbers(platform.floor):
        return
    found = f"has {system.version}" if system.version else "has another C library"
    remedy = "Update macOS." if platform.is_mac else "Use an image: `--image`, which `submit` runs with Apptainer."
    raise MachineCannot(
        f"{lock} needs {platform.floor_of} {platform.floor} or later, and this machine {found}.", remedy
    )


def require_room(lock: Lock, home: Home, scratch: Path) -> None:
    needed = room_needed(lock, home, _has_hard_links(scratch))
    disk = os.statvfs(home.root)
    name = lock.target.name
    if (free := disk.f_bavail * disk.f_frsize) < needed.bytes:
        raise MachineCannot(
            f"{name} needs {messages.size(needed.bytes)}, and {home.root} has {messages.size(free)} free.", _WAYS_OUT
        )
    if disk.f_files and disk.f_favail < needed.files:  # btrfs has no fixed number, and reports 0
        raise MachineCannot(
            f"{name} needs {needed.files:,} inodes, and {home.root} has {disk.f_favail:,} free.", _WAYS_OUT
        )


def warn_of_quota(lock: Lock, home: Home, scratch: Path, environ: Mapping[str, str]) -> None:
    """Only a warning: the need is an estimate, and a soft limit may be passed for a while."""
    if (left := quotas.left(home, environ)) is None:
        return
    needed, lacking = room_needed(lock, home, _has_hard_links(scratch)), []
    if needed.files > left.files:
        lacking.append((f"{needed.files:,} files", f"{left.files:,.0f} files"))
    if needed.bytes > left.bytes:
        lacking.append((messages.size(needed.bytes), messages.size(left.bytes)))
    if lacking:
        need, room = (" and ".join(each) for each in zip(*lacking, strict=True))
        messages.warn(
            f"{lock.target.name} probably won't fit in your quota: it needs about {need}, "
            f"and {left.source} leaves {room} for {home.root}.\n{_WAYS_OUT}"
        )


def room_needed(lock: Lock, home: Home, hard_links: bool) -> Room:
    cached = _cached_wheels(home)
    packages: list[tuple[CondaPackage | Wheel, bool]] = [
        *((package, (home.conda_cache / package.stem).is_dir()) for package in lock.conda),
        *((wheel, wheel.pin in cached) for wheel in lock.wheels),
    ]
    total_bytes = total_files = 0.0
    for package, is_cached in packages:
        size, files = package.disk_bytes, package.disk_files
        if isinstance(package, Wheel) and package.unverified:
            size = _SIZE_OF_REPORTED_WHEEL
        own_size = min(size, size * _OWN_SHARE_OF_BYTES + files * _OWN_BYTES_PER_FILE)
        own_files = files * _OWN_SHARE_OF_FILES
        if hard_links:
            total_bytes += own_size + (0 if is_cached else size)
            total_files += own_files + (0 if is_cached else files)
        else:
            total_bytes += size * (1 if is_cached else 2)
            total_files += files * (1 if is_cached else 2)
    return Room(int(total_bytes), int(total_files))


def wheels_to_download_early(lock: Lock, home: Home, scratch: Path) -> list[Wheel]:
    """Those that aren't cached. None on a disk without hard links, where that would take room for one more copy."""
    cached = _cached_wheels(home)
    return [wheel for wheel in lock.wheels if wheel.pin not in cached] if _has_hard_links(scratch) else []


def _cached_wheels(home: Home) -> set[str]:
    return set(cache_entries.wheel_links(home).values())


def _has_hard_links(folder: Path) -> bool:
    (folder / "original").touch()
    try:
        (folder / "link").unlink(missing_ok=True)
        os.link(folder / "original", folder / "link")
    except OSError:
        return False
    return True
