"""`--wait`: showing a job's logs until the scheduler says that it is over."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

_Outcome = TypeVar("_Outcome")
_SLOWEST_POLL = 20  # sites ask that their scheduler be left alone


def until(outcome: Callable[[], _Outcome | None], logs: Callable[[], Iterable[Path]] = tuple) -> _Outcome:
    shown: dict[Path, int] = {}
    started = asked = time.monotonic()
    while True:
        time.sleep(0.25)
        found = None
        if time.monotonic() - asked >= min(_SLOWEST_POLL, 0.5 + (asked - started) / 30):
            found, asked = outcome(), time.monotonic()
        for path in sorted(logs()):
            _show_more(path, shown)
        if found is not None:
            return found


def _show_more(path: Path, shown: dict[Path, int]) -> None:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:  # opened anew, or NFS would show nothing new
        file.seek(shown.get(path, 0))
        while block := file.read(1 << 20):
            sys.stdout.buffer.write(block)
        sys.stdout.buffer.flush()
        shown[path] = file.tell()
