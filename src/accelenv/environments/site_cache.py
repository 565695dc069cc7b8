"""Lets an install take packages from a site store's cache, which rattler and uv can't use directly: they write."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from accelenv.base.home import Home
from accelenv.base.lease import Lease
from accelenv.model.lock import Lock


@contextlib.contextmanager
def borrowed(store: Home | None, lock: Lock, held: Lease) -> Iterator[None]:
    """Whatever can't be borrowed is downloaded as usual."""
    _unlink_conda_packages(held.home)  # those of an install that was killed
    if store is None:
        yield
        return
    try:
        for package in lock.conda:
            with contextlib.suppress(OSError):
                _link_conda_package(store.conda_cache / package.stem, held.home.conda_cache / package.stem)
        for wheel in lock.wheels:
            for index in ("pypi", "index/*"):
                for entry in store.wheel_cache.glob(f"wheels-v*/{index}/{wheel.name}/{wheel.version}-*"):
                    with contextlib.suppress(OSError):
                        _copy_wheel(entry, store, held)
        yield
    finally:
        _unlink_conda_packages(held.home)


def _link_conda_package(theirs: Path, ours: Path) -> None:
    if theirs.is_dir() and not os.path.lexists(ours):
        ours.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(f"{theirs}.lock", f"{ours}.lock")  # which holds the hash that rattler compares
        ours.symlink_to(theirs)


def _unlink_conda_packages(home: Home) -> None:
    for entry in home.conda_cache.glob("*"):
        if entry.is_symlink():
            entry.unlink()
            Path(f"{entry}.lock").unlink(missing_ok=True)


def _copy_wheel(entry: Path, store: Home, held: Lease) -> None:
    """An entry is a link to the unpacked wheel, with a record beside it. uv can't install from a linked folder."""
    ours, unpacked = held.home.wheel_cache / entry.relative_to(store.wheel_cache), entry.resolve()
    if ours.exists() or not entry.is_symlink() or not unpacked.is_relative_to(store.wheel_cache):
        return
    copy = held.home.wheel_cache / unpacked.relative_to(store.wheel_cache)
    for each in (ours, copy):
        each.parent.mkdir(parents=True, exist_ok=True)
    if not copy.exists():
        os.rename(shutil.copytree(unpacked, held.scratch / unpacked.name), copy)
    shutil.copyfile(f"{entry}.http", f"{ours}.http")
    ours.symlink_to(os.path.relpath(copy, ours.parent))
