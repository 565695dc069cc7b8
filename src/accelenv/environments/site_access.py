"""What the users of a site store may read: its environments, and the packages' own files in its cache.

All else in the cache stays private. The tools keep addresses there, and any part of an address may be a token.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from rattler import Channel

from accelenv.base.home import Home
from accelenv.base.textfiles import write_files
from accelenv.environments.store import Environment
from accelenv.model.lock import Lock
from accelenv.model.packages import CondaPackage


@contextlib.contextmanager
def closed_meanwhile(store: Home, environment: Environment) -> Iterator[None]:
    """Keep users out of the cache, and out of an unfinished environment. So it stays if the process is killed."""
    for folder in (store.environments, store.cache):
        folder.mkdir(exist_ok=True)
    _close(store.cache)
    # An environment that is in use must stay readable while it is repaired, which happens in a private folder.
    previous = os.umask(0o022 if environment.is_offered() else 0o077)
    try:
        yield
    finally:
        os.umask(previous)
        _open_cache(store)


def open_environment(store: Home, environment: Environment, lock: Lock) -> None:
    for package in lock.conda:
        _forget_address(environment.prefix / "conda-meta" / f"{package.stem}.json", package)
    _open_tree(environment.prefix)
    for folder in (store.root, store.environments):
        _open(folder)


def _forget_address(path: Path, package: CondaPackage) -> None:
    """The record gets the channel's public address in place of the mirror's."""
    record, channel = json.loads(path.read_bytes()), Channel(package.channel).base_url
    plain = record | {"channel": channel, "url": f"{channel}{package.subdir}/{package.file}"}
    if plain != record:
        write_files({path: json.dumps(plain, indent=2)})


def _open_cache(store: Home) -> None:
    shared = store.conda_cache, store.whole_files
    on_the_way = store.source_cache, store.cache
    # These are made now, so that a later command in this home finds them closed.
    for folder in (store.wheel_cache, store.cache / "repodata", store.cache / "rattler", store.source_cache):
        folder.mkdir(exist_ok=True)
    for folder in on_the_way:
        for entry in folder.iterdir():
            if entry not in (*shared, *on_the_way):
                _close(entry)
    for tree in shared:
        _open_tree(tree)
    for folder in on_the_way:
        _open(folder)


def _open_tree(tree: Path) -> None:
    """A umask isn't enough: packages bring modes of their own, and the tools make some folders private."""
    for folder, _, names in os.walk(tree, topdown=False):
        for each in (*(f"{folder}/{name}" for name in names), folder):
            _open(each)


def _open(path: str | Path) -> None:
    mode = os.lstat(path).st_mode
    wanted = (mode | (0o055 if mode & stat.S_IXUSR else 0o044)) & ~0o022
    if wanted != mode and not stat.S_ISLNK(mode):
        os.chmod(path, stat.S_IMODE(wanted))


def _close(path: Path) -> None:
    if path.exists():
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o077)
