"""`--wait` and `logs`: showing a job's logs until the scheduler says that it is over."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO, TypeVar

from accelenv.base import messages
from accelenv.base.errors import BadInput

_Outcome = TypeVar("_Outcome")
_SLOWEST_POLL = 20  # sites ask that their scheduler be left alone


class Logs:
    """Files that are copied to standard output as they grow. With `named`, each change of file is announced."""

    def __init__(self, paths: Callable[[], Iterable[Path]], *, named: bool) -> None:
        self._paths, self._named = paths, named
        self._latest: Path | None = None
        self.shown: dict[Path, int] = {}

    def show_more(self) -> None:
        for path in sorted(self._paths(), key=lambda each: (len(each.name), each)):  # task 2 before task 10
            try:
                file = path.open("rb")  # opened anew, or NFS would show nothing new
            except FileNotFoundError:
                continue
            except OSError as error:
                raise BadInput(f"Can't read {path}: {error.strerror}.", "Check its permissions.") from None
            with file:
                self._copy(path, file)

    def _copy(self, path: Path, file: BinaryIO) -> None:
        start = self.shown.get(path, 0)
        file.seek(start if start <= file.seek(0, os.SEEK_END) else 0)  # a requeue can start the file afresh
        while block := file.read(1 << 20):
            if self._named and path != self._latest:
                messages.say(f"{path.name}:")
            self._latest = path
            sys.stdout.buffer.write(block)
        sys.stdout.buffer.flush()
        self.shown[path] = file.tell()


def until(outcome: Callable[[], _Outcome | None], logs: Logs | None = None) -> _Outcome:
    started = asked = time.monotonic()
    while True:
        time.sleep(0.25)
        found = None
        if time.monotonic() - asked >= min(_SLOWEST_POLL, 0.5 + (asked - started) / 30):
            found, asked = outcome(), time.monotonic()
        if logs:
            logs.show_more()
        if found is not None:
            return found


def tail(path: Path, most_bytes: int) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
        return file.read(most_bytes)
    return b""
