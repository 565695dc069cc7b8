"""How much disk a package takes once installed. Locks record it, so an install can check first."""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
from collections.abc import Callable, Iterable
from typing import IO, TYPE_CHECKING, cast
from urllib.request import url2pathname

from packaging.metadata import parse_email

from accelenv.network.session import Session

if TYPE_CHECKING:
    import requests

_BLOCK = 4096
_LARGEST_WHOLE = 20_000_000  # to download, from a server that sends no ranges
_TAIL = 1 << 17  # holds the whole listing of most wheels


def of_files(files: Iterable[tuple[str, int]]) -> tuple[int, int]:
    """Bytes and inodes for these paths and sizes, with their folders and the bytecode to come."""
    sizes = dict(files)
    cached = {posixpath.dirname(path) for path in sizes if path.endswith(".pyc")}
    for path, size in list(sizes.items()):
        folder, name = posixpath.split(path)
        if name.endswith(".py") and f"{folder}/__pycache__" not in cached:
            sizes[f"{folder}/__pycache__/{name}c"] = size * 5 // 4
    folders = {posixpath.dirname(path) for path in sizes}
    blocks = sum(-(-size // _BLOCK) for size in sizes.values()) + len(folders)
    return blocks * _BLOCK, len(sizes) + len(folders)


class _NoRanges(Exception):
    """The server sends only whole files. The argument is this one's size."""


def measure(session: Session, url: str, size: int) -> tuple[tuple[int, int, int], list[str]]:
    """A wheel's own size with its footprint, and its listing if that can be read without downloading the rest."""
    try:
        with _open(session, url) as file, zipfile.ZipFile(file) as archive:
            files = [(entry.filename, entry.file_size) for entry in archive.infolist() if not entry.is_dir()]
            return (file.seek(0, io.SEEK_END), *of_files(files)), [name for name, _ in files]
    except _NoRanges as refusal:
        size = refusal.args[0]
    except (OSError, KeyError, ValueError, zipfile.BadZipFile):
        pass  # the index wants a login
    # Large wheels unpack to between 1.5 and 4 times their size.
    return (size, size * 3, min(size // 5000, 20_000) + 10 if size else 0), []


def requirements(session: Session, url: str) -> list[str] | None:
    """The wheel's Requires-Dist lines, or None if they can't be had without downloading a large file."""
    try:
        with _open(session, url) as file, zipfile.ZipFile(file) as archive:
            (name,) = (each for each in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", each))
            return parse_email(archive.read(name))[0].get("requires_dist", [])
    except (_NoRanges, OSError, KeyError, ValueError, zipfile.BadZipFile):
        return None


def _open(session: Session, url: str) -> IO[bytes]:
    if url.startswith("file:"):
        return open(url2pathname(url.removeprefix("file:")), "rb")
    whole: list[bytes] = []

    def fetch(start: int, end: int) -> tuple[bytes, int]:
        if whole:
            return whole[0][start:end], len(whole[0])
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        return session.request("GET", url, lambda response: read(response, start, end), headers=headers)

    def read(response: requests.Response, start: int, end: int) -> tuple[bytes, int]:
        if response.status_code == 200:
            if (size := int(response.headers["Content-Length"])) > _LARGEST_WHOLE:
                raise _NoRanges(size)
            whole.append(response.content)
            return fetch(start, end)
        total = int(response.headers["Content-Range"].rpartition("/")[2])
        return response.content, total

    return cast("IO[bytes]", _RemoteFile(fetch))


class _RemoteFile(io.RawIOBase):
    def __init__(self, fetch: Callable[[int, int], tuple[bytes, int]]) -> None:
        self._fetch, self._position = fetch, 0
        _, self._size = fetch(0, 1)
        self._tail_start = max(0, self._size - _TAIL)
        self._tail, _ = fetch(self._tail_start, self._size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._size if size < 0 else min(self._size, self._position + size)
        self._position = max(start, end)
        if start >= self._tail_start:
            return self._tail[start - self._tail_start : end - self._tail_start]
        return self._fetch(start, end)[0] if start < end else b""
