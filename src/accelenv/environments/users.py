"""What uses an environment, so that nothing removes or rebuilds it meanwhile. use_marks.py leaves the signs."""

from __future__ import annotations

import contextlib
import fcntl
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from accelenv.base import mounts, process_table
from accelenv.base.home import Home
from accelenv.base.process_table import Process
from accelenv.environments import bytecode, queued_jobs, use_marks
from accelenv.environments.store import Environment
from accelenv.environments.use_marks import UseMark

# How long a program on another machine is believed to run, where nothing can tell.
DAYS_OF_DOUBT = 7
_SECONDS_BETWEEN_LOOKS = 1


def users_of(environment: Environment, home: Home) -> list[str]:
    """Describe each user, as in "process 12 (sh)" or "job 7". To act on the answer, use `barred` instead."""
    return users_of_each([environment], home)[environment]


def users_of_each(
    environments: Sequence[Environment], home: Home, jobs: queued_jobs.Source = queued_jobs.needs
) -> dict[Environment, list[str]]:
    if not environments:
        return {}
    running = process_table.running()
    found = {each: _programs(each, home, running) for each in environments}
    needs = jobs(home)  # after the processes: `submit` is a user until its job is on record
    # A job comes first, because a long list is cut short and the job's own processes are in it.
    return {each: ([needs[each.prefix]] if each.prefix in needs else []) + found[each] for each in environments}


@contextlib.contextmanager
def barred(environment: Environment, home: Home) -> Iterator[list[str]]:
    """Yield the users. If there are none, new ones wait until the block ends. The caller must hold the lease."""
    with all_barred([environment], home) as found:
        yield found[environment]


@contextlib.contextmanager
def all_barred(
    environments: Sequence[Environment], home: Home, jobs: queued_jobs.Source = queued_jobs.needs
) -> Iterator[dict[Environment, list[str]]]:
    """As `barred`. Every bar is up before the one look at the jobs, so none can be submitted unseen after it."""
    try:
        for each in environments:
            use_marks.set_bar(each, True)
        for each in environments:
            bytecode.wait_until_stopped(each)
        found = users_of_each(environments, home, jobs)
        for each in environments:
            if found[each]:  # it will stay, so nobody need wait for the others' removal
                use_marks.set_bar(each, False)
        yield found
    finally:
        for each in environments:
            use_marks.set_bar(each, False)


def with_latecomers(found: dict[Environment, list[str]], home: Home) -> Iterator[tuple[Environment, list[str]]]:
    """For a slow loop over what `all_barred` found. A Python that is started directly waits for no bar."""
    running, seen_at = [], time.monotonic()
    for environment, using in found.items():
        if time.monotonic() - seen_at > _SECONDS_BETWEEN_LOOKS:
            running, seen_at = process_table.running(), time.monotonic()
        inside = f"{environment.prefix}/"
        yield environment, using or [_named(each) for each in running if inside in each.paths]


def _named(process: Process) -> str:
    return f"process {process.pid} ({process.name})"


def _programs(environment: Environment, home: Home, running: list[Process]) -> list[str]:
    marks, here = use_marks.marks_of(environment, home), UseMark.of(0)
    local = [mark for mark in marks.values() if mark.shares_pids_with(here)]
    inside = f"{environment.prefix}/"
    found = [
        _named(process)
        for process in running
        if inside in process.paths or any(mark.pid == process.pid and process.started <= mark.made for mark in local)
    ]
    elsewhere = {path: mark for path, mark in marks.items() if not mark.shares_pids_with(here)}
    is_locked = _is_locked(environment)
    if is_locked and not found:
        hosts = " or ".join(sorted({mark.host for mark in elsewhere.values()}))
        return ["a program that `accelenv run` started" + (f", probably on {hosts}" if hosts else "")]
    for path, mark in elsewhere.items():
        rebooted = mark.host == here.host and mark.boot != here.boot
        lock_would_show = is_locked is not None and (mark.boot == here.boot or mounts.shares_locks(home.root))
        if not rebooted and not (mark.holds_lock and lock_would_show) and _is_recent(path):
            found.append(f"process {mark.pid} on {mark.host} (if it has ended, delete {path})")
    return found


def _is_recent(path: Path) -> bool:
    try:
        return time.time() - path.stat().st_mtime < DAYS_OF_DOUBT * 86_400
    except OSError:
        return False


def _is_locked(environment: Environment) -> bool | None:
    """None where the filesystem has no locks."""
    for pause in (0, 0.01, 0.03):  # another accelenv may be asking the same at this moment
        time.sleep(pause)
        try:
            with environment.receipt_path.open("r+b") as receipt:  # NFS locks only what is open for writing
                fcntl.flock(receipt, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return False
        except BlockingIOError:
            continue
        except FileNotFoundError:
            return False
        except OSError:
            return None
    return True
