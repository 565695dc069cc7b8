"""Showing that a process uses an environment. `run` waits for this module; users.py reads what it leaves.

`run` becomes the user's program, so nothing of ours is left to keep watch. It leaves two signs instead. Each covers
what the other misses, and neither stops the program if it fails:

- A shared flock, on a descriptor that children inherit. Containers see it, and most other machines.
- An empty file in the home that names the process. It serves activated shells, and machines that don't share locks.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
from pathlib import Path
from typing import NamedTuple

from accelenv.base import process_table
from accelenv.base.home import Home
from accelenv.environments.store import Environment

MARK_FORMAT = "1"
# Above those that shell scripts redirect, and below 64. From there Linux must grow its table, which takes 15 ms once
# NVIDIA's driver has started a thread.
_LOWEST_DESCRIPTOR = 47


class UseMark(NamedTuple):
    """It is all in the file's name, which takes no block of a full disk."""

    host: str
    boot: str
    namespace: str
    pid: int
    made: float  # by process_table.clock(). A process that started later has only reused the pid.
    holds_lock: bool  # a shell that `activate` marked doesn't

    @classmethod
    def of(cls, pid: int) -> UseMark:
        host = os.uname().nodename.replace("/", "-").replace(",", "-")
        boot, namespace = process_table.boot_id(), process_table.pid_namespace()
        return cls(host, boot, namespace, pid, process_table.clock(), holds_lock=pid == os.getpid())

    @property
    def file_name(self) -> str:
        return ",".join(map(str, (MARK_FORMAT, *self)))

    def shares_pids_with(self, other: UseMark) -> bool:
        # A Mac's name changes with its network, so there the name says nothing.
        return (self.boot, self.namespace) == (other.boot, other.namespace)


def marks_of(environment: Environment, home: Home) -> dict[Path, UseMark]:
    found = {}
    with contextlib.suppress(OSError):
        for path in (home.users / environment.name).iterdir():
            with contextlib.suppress(ValueError):
                version, host, boot, namespace, pid, made, holds_lock = path.name.split(",")
                if version == MARK_FORMAT:
                    found[path] = UseMark(host, boot, namespace, int(pid), float(made), holds_lock == "True")
    return found


def enter(environment: Environment, home: Home) -> bool:
    """Make this process and all that it starts users. False if the environment is absent, or was taken just now."""
    if not environment.receipt():
        return False
    descriptor = _shared_lock(environment)
    mark(environment, home, os.getpid())
    # We mark and then look for the bar; a remover bars and then looks for marks. So one always sees the other.
    must_wait = is_barred(environment) and _can_lift_bar(environment)
    if not must_wait and environment.receipt() and _is_still_the_receipt(descriptor, environment):
        return True
    unmark(environment, home, os.getpid())
    if descriptor is not None:
        os.close(descriptor)
    if must_wait:
        from accelenv.base import lease

        with lease.hold_without_room(home):
            set_bar(environment, False)  # a remover that was killed has left it
    return False


def mark(environment: Environment, home: Home, pid: int) -> None:
    """Make a process a user until it ends, such as the shell that evaluates `activate`."""
    new = UseMark.of(pid)
    for path, old in marks_of(environment, home).items():
        if old.shares_pids_with(new) and not process_table.exists(old.pid):
            with contextlib.suppress(OSError):
                path.unlink()
    with contextlib.suppress(OSError):  # the home may be read-only or full
        (home.users / environment.name).mkdir(parents=True, exist_ok=True)
        (home.users / environment.name / new.file_name).touch()


def unmark(environment: Environment, home: Home, pid: int) -> None:
    """Undo `mark`, as when a shell deactivates."""
    here = UseMark.of(pid)
    for path, each in marks_of(environment, home).items():
        if each.shares_pids_with(here) and each.pid == pid:
            with contextlib.suppress(OSError):
                path.unlink()


def is_barred(environment: Environment) -> bool:
    try:
        return bool(environment.prefix.stat().st_mode & stat.S_ISVTX)
    except OSError:
        return False


def set_bar(environment: Environment, barred: bool) -> None:
    """The bar is the folder's sticky bit, which can be set on a full disk. Only the lease's holder may change it."""
    with contextlib.suppress(OSError):
        mode = stat.S_IMODE(environment.prefix.stat().st_mode)
        environment.prefix.chmod(mode | stat.S_ISVTX if barred else mode & ~stat.S_ISVTX)


def _can_lift_bar(environment: Environment) -> bool:
    with contextlib.suppress(OSError):
        return os.access(environment.prefix, os.W_OK) and os.geteuid() in (0, environment.prefix.stat().st_uid)
    return True


def _shared_lock(environment: Environment) -> int | None:
    with contextlib.suppress(OSError), environment.receipt_path.open("rb") as receipt:
        fcntl.flock(receipt, fcntl.LOCK_SH)
        return fcntl.fcntl(receipt, fcntl.F_DUPFD, _LOWEST_DESCRIPTOR)  # this copy stays open, also across exec
    return None


def _is_still_the_receipt(descriptor: int | None, environment: Environment) -> bool:
    try:
        return descriptor is None or os.path.samestat(os.fstat(descriptor), environment.receipt_path.stat())
    except OSError:
        return False
