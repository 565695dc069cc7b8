"""Reading a wheel's listing, and single files of it, without downloading the rest."""

from __future__ import annotations

import io
import itertools
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import IO, TYPE_CHECKING, cast
from urllib.request import url2pathname

from accelenv.network.session import Session

if TYPE_CHECKING:
    import requests

_LARGEST_WHOLE = 20_000_000  # to download, from a server that sends no ranges
_TAIL = 1 << 17  # holds the whole listing of most wheels
_GAP = 1 << 17  # reading over this much between two files is faster than another request

_Fetch = Callable[[int, int], tuple[bytes, int]]  # from a start and an end, to those bytes and the file's size


class NoRanges(Exception):
    """The server sends only whole files. The argument is this one's size."""


DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)
# requests' errors, as when the index wants a login, are OSErrors.
UNREADABLE = (NoRanges, OSError, *DAMAGED)


class RemoteWheel:
    """Threads may share it. It raises one of UNREADABLE, or SourceUnavailable."""

    def __init__(self, session: Session, url: str) -> None:
        self._file = _RemoteFile(_from_disk(url) if url.startswith("file:") else _from_server(session, url))
        self._archive = zipfile.ZipFile(cast("IO[bytes]", self._file))
        self._lock = threading.Lock()
        self.size = self._file.size
        self.sizes = {each.filename: each.file_size for each in self._archive.infolist() if not each.is_dir()}

    def read(self, path: str) -> bytes:
        self._file.load(*self._spans[path])  # outside the lock, so that requests overlap
        with self._lock:
            return self._archive.read(path)

    def prefetch(self, paths: Iterable[str], most_bytes: int) -> bool:
        """Fetch many files in few requests. False, with nothing fetched, if that takes more than `most_bytes`."""
        joined: list[tuple[int, int]] = []
        for start, end in sorted(self._spans[path] for path in paths):
            if joined and start - joined[-1][1] < _GAP:
                start = joined.pop()[0]
            joined.append((start, end))
        if sum(end - start for start, end in joined) > most_bytes:
            return False
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda span: self._file.load(*span), joined))
        return True

    @cached_property
    def _spans(self) -> dict[str, tuple[int, int]]:
        """A file's bytes end where the next one's begin."""
        starts = sorted((each.header_offset, each.filename) for each in self._archive.infolist())
        pairs = itertools.pairwise([*starts, (self._archive.start_dir, "")])
        return {path: (start, end) for (start, path), (end, _) in pairs}


def _from_disk(url: str) -> _Fetch:
    def fetch(start: int, end: int) -> tuple[bytes, int]:
        with open(url2pathname(url.removeprefix("file:")), "rb") as file:
            file.seek(start)
            return file.read(end - start), file.seek(0, io.SEEK_END)

    return fetch


def _from_server(session: Session, url: str) -> _Fetch:
    whole: list[bytes] = []

    def fetch(start: int, end: int) -> tuple[bytes, int]:
        if whole:
            return whole[0][start:end], len(whole[0])
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        return session.request("GET", url, lambda response: read(response, start, end), headers=headers)

    def read(response: requests.Response, start: int, end: int) -> tuple[bytes, int]:
        response.raise_for_status()
        if response.status_code == 200:
            if not 0 < (size := int(response.headers.get("Content-Length", 0))) <= _LARGEST_WHOLE:
                raise NoRanges(size)
            whole.append(response.content)
            return fetch(start, end)
        total = int(response.headers.get("Content-Range", "").rpartition("/")[2])
        return response.content, total

    return fetch


class _RemoteFile(io.RawIOBase):
    def __init__(self, fetch: _Fetch) -> None:
        self._fetch, self._position = fetch, 0
        self._loaded: list[tuple[int, bytes]] = []
        _, self.size = fetch(0, 1)
        self.load(max(0, self.size - _TAIL), self.size)

    def load(self, start: int, end: int) -> memoryview:
        for first, content in reversed(self._loaded):
            if first <= start and end <= first + len(content):
                return memoryview(content)[start - first : end - first]
        content, _ = self._fetch(start, end)
        self._loaded.append((start, content))
        return memoryview(content)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self.size if size < 0 else min(self.size, self._position + size)
        self._position = max(start, end)
        return bytes(self.load(start, end)) if start < end else b""
