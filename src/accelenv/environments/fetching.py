"""Filling a folder with intact packages, from caches that may be damaged. Neither rattler nor uv checks its own.

Both clone files from the cache where the filesystem can, and hard-link them elsewhere. An edit goes through a hard link
to the cache and to every other environment. So only large binaries and a base's files stay linked, and those become
read-only.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from accelenv.base import messages, processes, progress, resources
from accelenv.base.errors import CheckFailed, ToolFailed
from accelenv.base.files import sha256_of
from accelenv.base.home import Home
from accelenv.base.lease import Lease
from accelenv.base.memo import Memo
from accelenv.environments import cache_entries, records, source_builds
from accelenv.environments.inspection import files, packages, versions
from accelenv.environments.inspection.packages import OwnedFile, Package
from accelenv.environments.store import Environment
from accelenv.model.lock import Lock
from accelenv.network.sources import Sources
from accelenv.tools.conda import Conda
from accelenv.tools.uv import Uv

_SMALLEST_LINKED = 256 * 1024
_SMALLEST_REMEMBERED = 32 * 1024 * 1024  # anything smaller is hashed every time
_BLOCK = 1024 * 1024
_MOST_THREADS = 4


def until_intact(
    lock: Lock,
    prefix: Path,
    fill: Callable[[], None],
    held: Lease,
    sources: Sources,
    *,
    site_store: Home | None = None,
    trusts_memory: bool = False,
    shows_check: bool = False,
    reused: Sequence[Package] = (),
) -> None:
    """Empty the prefix and `fill` it with the lock's packages. Download again any that come out damaged.

    `fill` may also bring `reused` packages, which were checked before, and are left as they are.
    """
    home = held.home
    suspects = [cache for cache in (home.conda_cache, home.wheel_cache) if cache.exists()]
    evicted: set[str] = set()
    fresh: set[str] = set()
    is_image = prefix == resources.IMAGE_PREFIX  # its layers are copies, and nobody edits through them
    while True:
        if prefix.exists():
            shutil.rmtree(prefix)
        prefix.mkdir(parents=True)
        try:
            with _borrowed(None if evicted else site_store, lock, held):
                fresh |= evicted | _not_cached(lock, home)
                fill()
        except ToolFailed as failure:
            if failure.cache == home.conda_cache and _mend_conda_cache(lock, fresh, evicted, Conda(held, sources)):
                continue
            if failure.cache not in suspects:
                raise
            suspects.remove(failure.cache)
            messages.say(f"emptying {failure.cache}, which seems damaged")
            shutil.rmtree(failure.cache)
            continue
        found = packages.installed(prefix, with_base=False, without={each.record for each in reused})
        with progress.step("copying and checking files") if shows_check else contextlib.nullcontext():
            if is_image:
                actual = records.measured(prefix, found)
            else:
                # A new file may get the inode, and from its archive the time, of the damaged one.
                unsharer = _Unsharer(prefix, home, trusts_memory=trusts_memory and not evicted)
                actual = unsharer.unshare(found, fresh, _paths(reused) - _paths(found))
            faulty = {each.name for each in versions.differences(lock, found) if each.locked}
            faulty |= _damaged_packages(prefix, found, actual, fresh, home)
        if not faulty:
            records.correct(prefix, found, actual)
            return
        names = messages.some_of(sorted(faulty))
        if evicted.issuperset(faulty):
            raise CheckFailed(
                f"Files of {names} are missing or changed straight after a fresh download.",
                f"Check the disk of {home.root}, or set ACCELENV_HOME to another.",
            )
        messages.say(f"the cached files of {names} differ from their records: downloading them again")
        evicted.update(faulty)
        Conda(held, sources).evict(package for package in lock.conda if package.name in faulty)
        wheels = [wheel for wheel in lock.wheels if wheel.name in faulty]
        source_builds.evict(wheels, held)
        Uv(held, sources).evict(wheels, lock.platform)


def _paths(owners: Sequence[Package]) -> set[str]:
    records = {f"{each.record}/{name}" for each in owners for name in ("METADATA", "RECORD")}
    return records | {file.path for each in owners for file in each.files}


def _not_cached(lock: Lock, home: Home) -> set[str]:
    """The packages that are about to be unpacked from an archive with the locked hash."""
    # By name alone, because a build may add to its version, and a doubt costs only a download.
    cached = {pin.partition("==")[0] for pin in cache_entries.wheel_links(home).values()}
    cached |= {each.name for each in lock.conda if (home.conda_cache / each.stem).is_dir()}
    return ({each.name for each in lock.wheels} | {each.name for each in lock.conda}) - cached


def _damaged_packages(
    prefix: Path, found: list[Package], actual: Mapping[str, OwnedFile], fresh: set[str], home: Home
) -> set[str]:
    """A file that is straight out of its archive is right, whatever its vendor recorded. That is remembered."""
    misrecorded = Memo(home, "misrecorded-files")
    digests = {path: file.sha256 for path, file in actual.items()}
    faulty: set[str] = set()
    for damage in files.damaged(prefix, found, read_contents=True, digests=digests):
        fact = f"{damage.path} {digests.get(damage.path)}"
        if fact in misrecorded.facts:
            continue
        if damage.path in digests and fresh.issuperset(damage.packages):
            misrecorded.keep(fact, True)
        else:
            faulty.update(damage.packages)
    return faulty


def _mend_conda_cache(lock: Lock, fresh: set[str], evicted: set[str], conda: Conda) -> bool:
    """rattler fails on a file that a package lists and lacks. Return whether there was any."""
    cache = conda.lease.home.conda_cache
    lacking = [package for package in lock.conda if records.lists_absent_files(cache / package.stem)]
    for package in lacking:
        if package.name in fresh:
            records.unlist_absent_files(cache / package.stem)
        else:
            conda.evict([package])
            evicted.add(package.name)
    return bool(lacking)


class _Unsharer:
    """Gives freshly installed files a life of their own, or else makes them read-only. It hashes them on the way."""

    def __init__(self, prefix: Path, home: Home, *, trusts_memory: bool) -> None:
        self._prefix, self._trusts_memory = prefix, trusts_memory
        self._is_base = Environment(prefix).is_shared_base
        self._large = Memo(home, "hashed-files")

    def unshare(self, found: list[Package], fresh: set[str], spared: set[str]) -> dict[str, OwnedFile]:
        """Return each file as it is, by its path in the prefix."""
        actual: dict[str, OwnedFile] = {}
        learned: dict[str, str] = {}
        prefix, start = self._prefix, len(str(self._prefix)) + 1
        # Straight out of an archive with the locked hash, a base's file needn't be read at all.
        vouched = {file.path: file for each in found if self._is_base and each.name in fresh for file in each.files}

        def unshare_folder(listing: tuple[str, list[str], list[str]]) -> None:
            folder, _, names = listing
            for name in names:
                path = f"{folder}/{name}"
                # Python replaces bytecode, and never writes into it.
                if (
                    name.endswith(".pyc")
                    or path[start:] in spared
                    or not stat.S_ISREG((status := os.lstat(path)).st_mode)
                ):
                    continue
                if (file := vouched.get(path[start:])) and file.sha256 and file.size == status.st_size:
                    make_read_only(path, status)
                    actual[file.path] = file
                else:
                    digest = self._unshare_file(path, status, learned)
                    actual[path[start:]] = OwnedFile(path[start:], digest, status.st_size)

        pool = ThreadPoolExecutor(min(processes.usable_cores(), _MOST_THREADS))
        try:
            list(pool.map(unshare_folder, os.walk(prefix)))
        finally:
            pool.shutdown(cancel_futures=True)
        for identity, digest in learned.items():
            self._large.keep(identity, digest)
        return actual

    def _unshare_file(self, path: str, status: os.stat_result, learned: dict[str, str]) -> str:
        if not self._is_base:
            if status.st_nlink == 1:
                return sha256_of(path)
            if status.st_size < _SMALLEST_LINKED or not _is_binary(path):
                return _replace_with_copy(path, status)
        make_read_only(path, status)
        if status.st_size < _SMALLEST_REMEMBERED:
            return sha256_of(path)
        identity = f"{os.path.basename(path)} {status.st_ino} {status.st_size} {status.st_mtime_ns}"
        if self._trusts_memory and identity in self._large.facts:
            return str(self._large.facts[identity])
        learned[identity] = sha256_of(path)
        return learned[identity]


def make_read_only(path: str, status: os.stat_result) -> None:
    if status.st_mode & 0o222:
        with contextlib.suppress(PermissionError):  # in a shared home, the cached file may be a colleague's
            os.chmod(path, stat.S_IMODE(status.st_mode) & ~0o222)


def _is_binary(path: str) -> bool:
    with open(path, "rb", buffering=0) as file:
        return b"\0" in file.read(8192)


def _replace_with_copy(path: str, status: os.stat_result) -> str:
    """Not atomic, which would cost a rename for each file: nobody uses these files yet."""
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as shared:
        os.unlink(path)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(status.st_mode) | 0o200)
        try:
            left = status.st_size
            while left > 0 and (block := shared.read(min(left, _BLOCK))):
                digest.update(block)
                left -= len(block)
                while block:
                    block = block[os.write(descriptor, block) :]
        finally:
            os.close(descriptor)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # the packages' own bytecode names this time
    return digest.hexdigest()


@contextlib.contextmanager
def _borrowed(store: Home | None, lock: Lock, held: Lease) -> Iterator[None]:
    """Lend the home the conda packages of a site store's cache, which rattler can't use directly: it writes.

    Whatever can't be borrowed is downloaded as usual.
    """
    _unlink_conda_packages(held.home)  # those of an install that was killed
    if store is None:
        yield
        return
    try:
        for package in lock.conda:
            with contextlib.suppress(OSError):
                _link_conda_package(store.conda_cache / package.stem, held.home.conda_cache / package.stem)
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
