"""The events that a process records for the host's report. It imports no torch, because a launcher may have none."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
from typing import Any

from accelenv_guest.simulator import settings

FILE = settings.current().events
_TEST_VARIABLE = "PYTEST_CURRENT_TEST"

events: list[dict[str, Any]] = []


def record(**event: Any) -> None:
    events.append(event)
    if FILE:
        # One write in append mode, so that processes don't mix their lines. A child can outlive the file.
        with contextlib.suppress(OSError):
            descriptor = os.open(FILE, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, json.dumps({**event, "pid": os.getpid()}).encode() + b"\n")
            finally:
                os.close(descriptor)


def restate(subject: str, **event: Any) -> None:
    """Record an event in place of this process's last one about `subject`. Each has a file beside the journal."""
    if FILE:
        with contextlib.suppress(OSError):
            descriptor = os.open(f"{FILE}.standing-{subject}-{os.getpid()}", os.O_WRONLY | os.O_CREAT, 0o600)
            try:  # only the first line counts, so the file need not be emptied, which a kill could interrupt
                os.write(descriptor, json.dumps({**event, "pid": os.getpid()}).encode() + b"\n")
            finally:
                os.close(descriptor)


def standing() -> list[dict[str, Any]]:
    """The events that `restate` has left, in all processes."""
    folder, name = os.path.split(FILE or "")
    found = []
    for each in os.listdir(folder) if os.path.isdir(folder) else ():
        if each.startswith(f"{name}.standing-"):
            with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, each), "rb") as file:
                found.append(json.loads(file.readline()))
    return found


@functools.cache
def start() -> dict[str, Any]:
    """The run's first event. The process that accelenv started records it, by being the first to ask."""
    with contextlib.suppress(OSError, ValueError), open(FILE or "", "rb") as file:
        return dict(json.loads(file.readline()))
    first = {"event": "started", "pid": os.getpid(), "outer_test": FILE and os.environ.get(_TEST_VARIABLE)}
    record(**first)
    return first


def is_main_process() -> bool:
    return bool(os.getpid() == start()["pid"])


def current_test() -> str | None:
    """The test that pytest is running, in this process or in the one that started it, unless it started accelenv."""
    test = os.environ.get(_TEST_VARIABLE)
    return test.rpartition(" (")[0] if test and test != start().get("outer_test") else None


def whereabouts() -> str:
    """Name the test, process and thread that are running. It is empty for the main thread of a plain program."""
    parts = [current_test(), *_process_names()]
    threading = sys.modules.get("threading")
    if threading and threading.current_thread() is not threading.main_thread():
        parts.append(f"thread {threading.current_thread().name}")
    return ", ".join(filter(None, parts))


def _process_names() -> list[str]:
    if is_main_process():
        return []
    distributed, data, processes = map(sys.modules.get, ("torch.distributed", "torch.utils.data", "multiprocessing"))
    in_group = distributed and distributed.is_available() and distributed.is_initialized()
    rank = distributed.get_rank() if distributed and in_group else os.environ.get("RANK")
    names = [] if rank is None else [f"rank {rank}"]
    if data and (worker := data.get_worker_info()):
        names.append(f"DataLoader worker {worker.id}")
    elif processes and processes.parent_process() and not in_group:
        names.append(f"process {processes.current_process().name}")
    return names or [f"process {os.getpid()}"]
