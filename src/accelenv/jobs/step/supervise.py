"""Running the program to its end, while the time limit and the other nodes are watched."""

from __future__ import annotations

import contextlib
import signal
import time
from pathlib import Path
from typing import NamedTuple

from accelenv.base import execute, messages, processes, signals
from accelenv.base.files import children
from accelenv.jobs.step import node_report

PAUSED = 75  # EX_TEMPFAIL: saved, and not finished
_SECONDS_TO_END = 45  # torchrun gives its workers 30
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

    def report_failure(self, status: int) -> None:
        with contextlib.suppress(OSError):
            (self.folder / f"failed={status}").touch()  # in the name, so that nobody reads half of it

    def failure(self) -> int | None:
        """The highest status that any node has reported."""
        # Listed, not opened: NFS remembers for longer that a name was absent.
        names = (path.name for path in children(self.folder))
        return max((int(name.partition("=")[2]) for name in names if name.startswith("failed=")), default=None)


def run(command: list[str], variables: dict[str, str], state: State, *, resumable: bool, stop_at: float | None) -> int:
    received: list[int] = []

    def receive(number: int) -> None:
        received.append(number)
        if number == signal.SIGTERM:  # noted at once: SIGKILL may follow before the script can note the end
            node_report.add(variables, terminated=int(time.time()))

    node_report.add(variables)
    programs = {name: value for name, value in variables.items() if name != node_report.VARIABLE}
    with signals.handled(_SIGNALS, receive), contextlib.ExitStack() as stack:
        try:
            child = stack.enter_context(processes.started(command, programs, grace=_SECONDS_TO_END))
        except OSError as error:
            raise execute.explained(command[0], error) from None
        status = _watch(child, received, state, resumable, stop_at)
        node_report.add(variables, status=status)
        return status


def _watch(child: processes.Child, received: list[int], state: State, resumable: bool, stop_at: float | None) -> int:
    told = False
    while True:
        with contextlib.suppress(processes.TimeoutExpired):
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
            messages.report("time is nearly up: the program has been told to save")
            told = True
        if (failure := state.failure()) and not state.paused.exists():
            return failure  # which ends the program: it would wait for the failed node until the time limit
    if resumable and status == PAUSED:
        state.paused.touch()
    return processes.shell_status(status)
