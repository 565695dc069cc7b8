"""Child processes that work on the home while this process holds its lease."""

from __future__ import annotations

import ctypes
import fcntl
import os
import signal
import struct
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from accelenv.base import processes
from accelenv.base.errors import MachineCannot
from accelenv.base.lease import Lease

_PR_SET_PDEATHSIG = 1
_FLOCK_CALL = {"x86_64": 73, "aarch64": 32}
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_LOAD_CALL_NUMBER, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ANSWER_WITH_ERRNO, _ALLOW = 0x0005_0000, 0x7FFF_0000


def run(
    command: processes.Command,
    lease: Lease,
    variables: Mapping[str, str],
    on_line: Callable[[str], None] = lambda line: None,
) -> tuple[int, str]:
    """Run to the end. Returns the status and everything printed."""
    with started(command, lease, variables) as child:
        finished = processes.finish(child, on_line)
    return finished.status, finished.stdout


def started(
    command: processes.Command, lease: Lease, variables: Mapping[str, str]
) -> AbstractContextManager[processes.Child]:
    waive_flock = _flock_waiver(lease.scratch)
    libc = ctypes.CDLL(None)

    def prepare() -> None:
        if sys.platform == "linux":
            # The child must die with us: after kill -9, the next run takes the lease at once and starts writing.
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if waive_flock:
            waive_flock()

    variables = {**variables, "TMPDIR": str(lease.scratch), "NO_COLOR": "1", "RUST_BACKTRACE": "0"}
    return processes.started(
        command, variables, grace=0, cwd=lease.scratch, preexec_fn=prepare, **processes.MERGED_OUTPUT
    )


def _flock_waiver(folder: Path) -> Callable[[], None] | None:
    """Return a function that a child calls to make flock do nothing, or None if flock works in the folder.

    rattler and uv stop when they can't lock their caches, as on Lustre mounted `noflock`, and neither has a switch for
    it. The lease already keeps others out. They make the system call directly, so it takes a seccomp filter.
    """
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            pass
        else:
            return None
    if sys.platform != "linux" or os.uname().machine not in _FLOCK_CALL:
        raise MachineCannot(f"The disk of {folder} can't lock files.", "Set ACCELENV_HOME to a local folder.")
    return answer_flock_with(0)


def answer_flock_with(errno: int) -> Callable[[], None]:
    """Return a function that makes flock do nothing but report `errno`, in the calling process and its children."""
    program = [
        (_LOAD_CALL_NUMBER, 0, 0, 0),
        (_JUMP_IF_EQUAL, 0, 1, _FLOCK_CALL[os.uname().machine]),
        (_RETURN, 0, 0, _ANSWER_WITH_ERRNO | errno),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    libc = ctypes.CDLL(None)

    def install() -> None:
        libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        libc.prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, struct.pack("HP", len(program), ctypes.addressof(code)))

    return install
