"""Giving freshly installed files a life of their own, and checking that the cache served them intact.

rattler and uv clone files from the cache where the filesystem can, and hard-link them elsewhere. An edit goes through a
hard link to the cache and to every other environment. So only large binaries stay linked, and those become read-only.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from accelenv.base import processes
from accelenv.base.home import Home
from accelenv.base.memo import Memo
from accelenv.environments.inspection import files
from accelenv.environments.inspection.packages import Package

_SMALLEST_LINKED = 256 * 1024
_SMALLEST_REMEMBERED = 32 * 1024 * 1024  # anything smaller is hashed every time
_BLOCK = 1024 * 1024
_MOST_THREADS = 4


class Unsharer:
    """The caller must hold the lease."""

    def __init__(self, home: Home, *, trusts_memory: bool) -> None:
        self._trusts_memory = trusts_memory
        self._large = Memo(home, "hashed-files")
        self._misrecorded = Memo(home, "misrecorded-files")

    def damaged_packages(self, prefix: Path, packages: list[Package], downloaded_again: set[str]) -> set[str]:
        """Unshare all that is under the prefix, and name the packages whose files aren't as they recorded them."""
        if downloaded_again:  # a new file may get the inode, and from its archive the time, of the damaged one
            self._trusts_memory = False
        digests = self._unshare(prefix)
        faulty: set[str] = set()
        for damage in files.damaged(prefix, packages, read_contents=True, digests=digests):
            fact = f"{damage.path} {digests.get(damage.path)}"
            is_only_the_hash = damage.path in digests and damage.has_right_size
            if is_only_the_hash and downloaded_again.issuperset(damage.packages):
                # It is straight out of an archive with the locked hash, so its vendor recorded it wrongly.
                self._misrecorded.keep(fact, True)
            elif fact not in self._misrecorded.facts:
                faulty.update(damage.packages)
        return faulty

    def _unshare(self, prefix: Path) -> dict[str, str]:
        """Return each file's sha256, by its path in the prefix."""
        digests: dict[str, str] = {}
        learned: dict[str, str] = {}
        start = len(str(prefix)) + 1

        def unshare_folder(listing: tuple[str, list[str], list[str]]) -> None:
            folder, _, names = listing
            for name in names:
                path = f"{folder}/{name}"
                # Python replaces bytecode, and never writes into it.
                if not name.endswith(".pyc") and stat.S_ISREG((status := os.lstat(path)).st_mode):
                    digests[path[start:]] = self._unshare_file(path, status, learned)

        pool = ThreadPoolExecutor(min(processes.usable_cores(), _MOST_THREADS))
        try:
            list(pool.map(unshare_folder, os.walk(prefix)))
        finally:
            pool.shutdown(cancel_futures=True)
        for identity, digest in learned.items():
            self._large.keep(identity, digest)
        return digests

    def _unshare_file(self, path: str, status: os.stat_result, learned: dict[str, str]) -> str:
        if status.st_nlink == 1:
            return files.sha256(path)
        if status.st_size < _SMALLEST_LINKED or not _is_binary(path):
            return _replace_with_copy(path, status)
        with contextlib.suppress(PermissionError):  # in a shared home, the cached file may be a colleague's
            os.chmod(path, stat.S_IMODE(status.st_mode) & ~0o222)
        if status.st_size < _SMALLEST_REMEMBERED:
            return files.sha256(path)
        identity = f"{os.path.basename(path)} {status.st_ino} {status.st_size} {status.st_mtime_ns}"
        if self._trusts_memory and identity in self._large.facts:
            return str(self._large.facts[identity])
        learned[identity] = files.sha256(path)
        return learned[identity]


def _is_binary(path: str) -> bool:
    with open(path, "rb", buffering=0) as file:
        return b"\0" in file.read(8192)


def _replace_with_copy(path: str, status: os.stat_result) -> str:
    """Not atomic, which would cost a rename for each file: nobody uses these files yet."""
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as shared:
        os.unlink(path)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(status.st_mode))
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
