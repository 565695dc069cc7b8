"""Ends rattler, uv or git when it only waits for a server. Their own time-outs miss trickles, or cut slow downloads."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping

from accelenv.base import leased_processes, processes
from accelenv.base.lease import Lease
from accelenv.network import stalls
from accelenv.tools import activity

Finish = Callable[[Callable[[str], None]], tuple[int, str]]

_LOOKS_PER_LIMIT = 10
# More than these between two looks is work of its own, such as solving or unpacking, and not the handling of a trickle.
_BUSY_SHARE_OF_A_CORE = 0.1
_BUSY_BYTES_WRITTEN = 1 << 16


def run(
    command: processes.Command,
    lease: Lease,
    variables: Mapping[str, str],
    seconds: float,
    on_line: Callable[[str], None] = lambda line: None,
    children_download: bool = False,
) -> tuple[int, str]:
    """The status and everything printed. Raises `stalls.Interrupted`."""
    with started(command, lease, variables, seconds, children_download) as finish:
        return finish(on_line)


@contextlib.contextmanager
def started(
    command: processes.Command,
    lease: Lease,
    variables: Mapping[str, str],
    seconds: float,
    children_download: bool = False,
) -> Iterator[Finish]:
    """Yields a function that waits for the end. Unless `children_download`, any child, as of a build, is work."""
    has_ended, has_stalled = threading.Event(), threading.Event()
    with leased_processes.started(command, lease, variables) as child:

        def watch() -> None:
            if _stalls(child.pid, seconds, children_download, has_ended):
                has_stalled.set()
                for pid in activity.family(child.pid):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)

        def finish(on_line: Callable[[str], None]) -> tuple[int, str]:
            status, output, _ = processes.finish(child, on_line)
            has_ended.set()
            if status != 0 and has_stalled.is_set():
                raise stalls.stalled(seconds)
            return status, output

        if activity.is_visible():
            threading.Thread(target=watch, daemon=True).start()
        try:
            yield finish
        finally:
            has_ended.set()


def _stalls(pid: int, seconds: float, children_download: bool, has_ended: threading.Event) -> bool:
    """Watch until the process ends or stalls. It counts looks and not the clock, which runs on during a suspension."""
    interval = min(seconds / _LOOKS_PER_LIMIT, 2)
    before, waited, received = activity.Activity({}, 0, 0, False), 0.0, 0
    while not has_ended.wait(interval):
        family = activity.family(pid)
        now = activity.of(family)
        received += sum(count - before.received.get(inode, 0) for inode, count in now.received.items())
        is_working = (
            now.waits_for_disk
            or now.processor_seconds - before.processor_seconds > interval * _BUSY_SHARE_OF_A_CORE
            or now.written - before.written > _BUSY_BYTES_WRITTEN
            or (len(family) > 1 and not children_download)
        )
        # A connection that came and went between two looks wasn't counted, so a change among them is progress.
        has_moved_on = not now.received or now.received.keys() != before.received.keys()
        if is_working or has_moved_on or received >= stalls.LEAST_BYTES:
            waited, received = 0, 0
        elif (waited := waited + interval) >= seconds:
            return True
        before = now
    return False
