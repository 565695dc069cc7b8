"""The one place that starts child processes, with one policy for them all.

- `--verbose` shows the command, the output that is captured, and the time.
- While a child runs, SIGTERM and SIGHUP interrupt accelenv as Ctrl-C does.
- No child outlives its `with` block: it gets SIGTERM, a grace period, and then SIGKILL. Only `leave_running` differs.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, TimeoutExpired
from typing import Any, NamedTuple

from accelenv.base import messages, secrets, signals, verbose

__all__ = ["DEVNULL", "PIPE", "STDOUT", "TimeoutExpired"]

Command = Sequence[str | Path]
Child = subprocess.Popen[str]
STDERR = 2  # pass this as a child's `stdout` to keep our own stdout free for the result
MERGED_OUTPUT: dict[str, Any] = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT}

_SECONDS_OF_GRACE = 5
_SECONDS_TO_DIE = 2  # the wait after SIGKILL is short, because a process stuck in a GPU driver never dies


class Finished(NamedTuple):
    status: int
    stdout: str
    stderr: str = ""


@contextlib.contextmanager
def started(
    command: Command,
    variables: Mapping[str, str] | None = None,
    *,
    own_group: bool = False,
    grace: float = _SECONDS_OF_GRACE,
    **popen_options: Any,
) -> Iterator[Child]:
    """Start a child, and end it when the `with` block ends.

    With `own_group`, the terminal's Ctrl-C doesn't reach the child, and its own children are ended with it.
    """
    verbose.starting(command)
    start = time.monotonic()

    def end(child: Child) -> None:
        _end(child, own_group, grace)
        verbose.ended(command, child.returncode, time.monotonic() - start)

    with signals.ending_like_ctrl_c(), contextlib.ExitStack() as at_the_end:
        # Python discards what is raised in the hooks that it runs after a fork, and so would lose an interruption.
        with signals.deferred():
            child = subprocess.Popen(
                command, env=variables, start_new_session=own_group, encoding="utf-8", errors="replace", **popen_options
            )
            at_the_end.callback(end, child)
        yield child


def run(command: Command, variables: Mapping[str, str] | None = None, **options: Any) -> int:
    """Run to the end, with the output going where ours does. Returns the status."""
    with started(command, variables, **options) as child:
        return child.wait()


def leave_running(command: Command, variables: Mapping[str, str], **options: Any) -> None:
    """The shell between us ends at once, so the program that `run` becomes doesn't inherit a child."""
    options |= dict.fromkeys(("stdin", "stdout", "stderr"), DEVNULL)
    verbose.starting(command)
    subprocess.run(
        ["/bin/sh", "-c", '"$@" &', "sh", *command], env=variables, cwd="/", start_new_session=True, **options
    )


def capture(
    command: Command,
    variables: Mapping[str, str] | None = None,
    *,
    text: str = "",
    timeout: float | None = None,
    output_is_secret: bool = False,
) -> Finished:
    """Run to the end, with `text` as the input. Raises TimeoutExpired."""
    with started(command, variables, stdin=PIPE, stdout=PIPE, stderr=PIPE) as child:
        stdout, stderr = child.communicate(text, timeout)
        if not output_is_secret:
            verbose.output(stdout)
            verbose.output(stderr)
    return Finished(child.returncode, stdout, stderr)


def lines_of(child: Child) -> Iterator[str]:
    """What a child prints to its pipe, as it comes."""
    for line in child.stdout or ():
        verbose.output(line)
        yield line


def finish(child: Child, on_line: Callable[[str], object] = lambda line: None) -> Finished:
    """Collect a child's output until it exits. The child must have been started with MERGED_OUTPUT."""
    lines = []
    for line in lines_of(child):
        lines.append(line)
        on_line(line.strip())
    return Finished(child.wait(), "".join(lines))


def show_and_capture(command: Command, variables: Mapping[str, str] | None = None) -> Finished:
    """Run to the end, showing the output as progress and also returning it."""
    lines = []
    with started(command, variables, **MERGED_OUTPUT) as child:
        for line in child.stdout or ():
            lines.append(line)
            if not messages.is_quiet():
                print(secrets.hidden(line), end="", file=sys.stderr, flush=True)
        return Finished(child.wait(), "".join(lines))


def shell_status(status: int) -> int:
    """Python gives death by a signal as a negative status. A shell gives it as 128 plus the signal."""
    return status if status >= 0 else 128 - status


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _end(child: Child, own_group: bool, grace: float) -> None:
    """SIGTERM comes first because torchrun passes it on to ranks that are in groups of their own."""
    steps = [(signal.SIGTERM, grace)] if grace else []
    for number, patience in (*steps, (signal.SIGKILL, _SECONDS_TO_DIE)):
        with contextlib.suppress(ProcessLookupError, PermissionError, TimeoutExpired):
            if own_group:
                os.killpg(child.pid, number)
            else:
                child.send_signal(number)
            child.wait(patience)
    for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
        with contextlib.suppress(OSError):
            pipe.close()
