"""Child processes that work on the home while this process holds its lease."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from accelenv.lease import Lease
from accelenv.tools import no_flock

_PR_SET_PDEATHSIG = 1


def run(
    command: Sequence[str | Path],
    lease: Lease,
    variables: Mapping[str, str],
    on_line: Callable[[str], None] = lambda line: None,
) -> tuple[int, str]:
    """Run to the end. Returns the status and everything printed."""
    lines = []
    with started(command, lease, variables) as child:
        assert child.stdout is not None
        for line in child.stdout:
            lines.append(line)
            on_line(line.strip())
        return child.wait(), "".join(lines)


@contextmanager
def started(
    command: Sequence[str | Path], lease: Lease, variables: Mapping[str, str]
) -> Iterator[subprocess.Popen[str]]:
    waive_flock = no_flock.waiver(lease.scratch)
    libc = ctypes.CDLL(None)

    def prepare() -> None:
        if sys.platform == "linux":
            # After kill -9 the next run takes over at once, and must not meet our children still writing.
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if waive_flock:
            waive_flock()

    with subprocess.Popen(
        command,
        env={**variables, "TMPDIR": str(lease.scratch), "NO_COLOR": "1", "RUST_BACKTRACE": "0"},
        cwd=lease.scratch,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        preexec_fn=prepare,
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
