"""Lets one process at a time change a home, across all the machines that share it."""

from __future__ import annotations

import errno
import fcntl
import itertools
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from accelenv.base import messages, mounts, process_table
from accelenv.base.errors import MachineCannot
from accelenv.base.home import Home

# A holder on another machine loses the lease after this much silence. It must exceed NFS's 60 s attribute cache.
_SECONDS_OF_SILENCE = 90
_HEARTBEAT_SECONDS = 5
_SECONDS_TO_WRITE = 2
_SCRATCH_PURPOSE = "lease"

_Sightings = dict[tuple[int, int], float]  # for a marker's inode and time, when we first saw it so


@dataclass
class Lease:
    home: Home
    scratch: Path
    lost: list[object]  # the heartbeat thread appends to this if another process takes the lease

    def confirm(self) -> None:
        """Fail if the lease was lost, as it can be while a process is suspended. Call this before saving a result."""
        if self.lost:
            raise MachineCannot(
                f"This process was paused for so long that another took over {self.home.root}.",
                "Run the command again.",
            )


@contextmanager
def hold(home: Home) -> Iterator[Lease]:
    with _exclusively(home, needs_room=True) as lost, home.scratch(_SCRATCH_PURPOSE) as scratch:
        yield Lease(home, scratch, lost)


@contextmanager
def hold_without_room(home: Home) -> Iterator[None]:
    """For removing things. It also works when the disk or quota is full, but then keeps out only this machine."""
    with _exclusively(home, needs_room=False):
        yield


@contextmanager
def _exclusively(home: Home, *, needs_room: bool) -> Iterator[list[object]]:
    # The lease is a marker file with a heartbeat, because cluster filesystems refuse flock or apply it per node.
    home.root.mkdir(parents=True, exist_ok=True)
    lost: list[object] = []
    marker = filelock.SoftFileLease(
        home.root / "lease",
        lease_duration=_SECONDS_OF_SILENCE,
        heartbeat_interval=_HEARTBEAT_SECONDS,
        on_compromise=lost.append,
    )
    first_seen: _Sightings = {}
    for attempt in itertools.count():
        with ExitStack() as held:
            if _take(marker, first_seen, held, needs_room):
                _remove_leftovers(home)
                yield lost
                return
        if attempt == 3:
            messages.say(f"waiting for another accelenv that is working in {home.root}")
        time.sleep(0.1 if attempt < 50 else 0.5)


def _take(marker: filelock.SoftFileLease, first_seen: _Sightings, held: ExitStack, needs_room: bool) -> bool:
    """Try once. What must be let go afterwards is added to `held`."""
    # Each try is made under an flock on the home, which takes no room. One who can't write the marker keeps that.
    with ExitStack() as flock:
        folder = os.open(Path(marker.lock_file).parent, os.O_RDONLY)
        flock.callback(os.close, folder)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            pass  # the filesystem has no flock
        _remove_if_abandoned(marker, first_seen)
        try:
            marker.acquire(blocking=False)
        except filelock.Timeout:
            return False
        except OSError as error:
            if needs_room or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            held.enter_context(flock.pop_all())
            return not os.path.lexists(marker.lock_file)
        held.callback(marker.release)
        return True


def _remove_if_abandoned(marker: filelock.SoftFileLease, first_seen: _Sightings) -> None:
    """filelock needs room to take a marker over, and never takes one whose maker was killed before writing it."""
    path, now = Path(marker.lock_file), time.monotonic()  # our own clock: another machine's may differ
    with suppress(FileNotFoundError):
        status, owner = path.stat(), marker.owner
        silence = now - first_seen.setdefault((status.st_ino, status.st_mtime_ns), now)
        has_died = owner and owner.hostname == os.uname().nodename and not process_table.exists(owner.pid)
        is_unwritten = status.st_size == 0 and mounts.is_local(path)  # here, it is written under the flock
        patience = _SECONDS_TO_WRITE if is_unwritten else _SECONDS_OF_SILENCE + _HEARTBEAT_SECONDS
        if (has_died or silence > patience) and os.path.samestat(status, path.stat()):
            path.unlink()


def _remove_leftovers(home: Home) -> None:
    """Remove the unfinished downloads of an earlier holder that was killed."""
    for leftover in (
        *home.temporary.glob(f"{_SCRATCH_PURPOSE}-*"),
        *home.wheel_cache.glob(".tmp*"),
        *home.conda_cache.glob(".*/"),
    ):
        shutil.rmtree(leftover, ignore_errors=True)
