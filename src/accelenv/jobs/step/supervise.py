"""Running the program to its end, while the time limit and the other nodes are watched."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from accelenv import messages
from accelenv.launch import execute

PAUSED = 75  # EX_TEMPFAIL: saved, and not finished
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class State(NamedTuple):
    """The folder through which the script, the nodes and the program talk. A file gets through every wrapper."""

    folder: Path

    @property
    def stop(self) -> Path:
        return self.folder / "stop"

    @property
    def paused(self) -> Path:
        return self.folder / "paused"

    def announce(self, subject: str, number: int) -> None:
        (self.folder / f"{subject}={number}").touch()  # in the name, so that nobody reads half of it

    def announced(self, subject: str) -> int | None:
        with contextlib.suppress(OSError):
            # Listed, not opened: NFS remembers for longer that a name was absent.
            found = [name.partition("=")[2] for name in os.listdir(self.folder) if name.startswith(f"{subject}=")]
            return max(map(int, found), default=None)
        return None

    def report_failure(self, status: int) -> None:
        with contextlib.suppress(OSError):
            self.announce("failed", status)


def run(command: list[str], variables: dict[str, str], state: State, *, resumable: bool, stop_at: float | None) -> int:
    received: list[int] = []
    for each in _SIGNALS:
        signal.signal(each, lambda number, frame: received.append(number))
    try:
        child = subprocess.Popen(command, env=variables)
    except OSError as error:
        raise execute.explained(command[0], error) from None
    told = False
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = child.wait(0.5)
            break
        due = stop_at is not None and time.monotonic() >= stop_at
        while received:
            number = received.pop(0)
            if resumable and number in (signal.SIGTERM, signal.SIGUSR1):
                due = True  # not passed on: torchrun would kill its workers soon after
            else:
                child.send_signal(number)
        if resumable and not told and (due or state.stop.exists()):
            state.stop.touch()
            messages.say("time is nearly up: the program has been told to save")
            told = True
        if (failure := state.announced("failed")) and not state.paused.exists():
            _end(child)  # it would wait for the failed node until the time limit
            return failure
    if resumable and status == PAUSED:
        state.paused.touch()
    return status if status >= 0 else 128 - status


def _end(child: subprocess.Popen[bytes]) -> None:
    child.terminate()
    try:
        child.wait(45)  # torchrun gives its workers 30 s
    except subprocess.TimeoutExpired:
        child.kill()
