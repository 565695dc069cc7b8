"""One run of the user's command, with its output both shown and kept."""

from __future__ import annotations

import contextlib
import json
import math
import os
import select
import signal
import stat
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from accelenv.base import execute, messages, processes, resources
from accelenv.fixing.outcome import Outcome, Stage, own_frames
from accelenv.runtimes.native import NativeRuntime
from accelenv.simulation import scratch, session
from accelenv.simulation.report import Report
from accelenv.simulation.session import Simulation

# So that a crash in compiled code loses no output, and says where it happened.
_TELLING = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
_MOST_BYTES_KEPT = 1_000_000
_SECONDS_BETWEEN_LOOKS = 0.02
_SECONDS_FOR_THE_REST = 1
_STDIN = 0


class _Ended(NamedTuple):
    status: int
    log: str
    lines_printed: int = 0


class Command:
    def __init__(self, words: Sequence[str], max_steps: int | None = None, is_simulated: bool = False) -> None:
        self.words, self.max_steps, self.is_simulated = words, max_steps, is_simulated
        self._input_starts_at = _position_in_input()

    def run(self, runtime: NativeRuntime) -> Outcome:
        workspace, lock = runtime.workspace, runtime.lock
        assert lock is not None
        torch = lock.headline_versions.get("torch", "")
        if self.is_simulated and torch:
            session.require_simulable(lock, workspace.environ)
        # Of Keras's backends, only torch is simulated.
        defaults = _TELLING | ({"KERAS_BACKEND": "torch"} if self.is_simulated else {})
        variables = runtime.variables({**defaults, **workspace.environ})
        with tempfile.TemporaryDirectory(prefix="accelenv-fix-") as folder:
            stop, events = Path(folder, "stop"), Path(folder, "events")
            simulation = Simulation(events=str(events))
            events.touch()
            if self.is_simulated:
                variables = scratch.with_nvidia_smi(simulation.variables(variables), Path(folder))
            if self.max_steps:
                variables["ACCELENV_MAX_STEPS"] = json.dumps({"steps": self.max_steps, "path": str(stop)})
                variables["PYTHONPATH"] = f"{resources.GUEST_PACKAGE / 'startup'}:{variables['PYTHONPATH']}"
            status, log, lines_printed = self._capture(variables, stop)
            was_cut_short, met_a_limit = stop.exists(), False
            if self.is_simulated:
                report = Report(simulation, torch, status, session.events_in(events.read_bytes()))
                status, met_a_limit = report.status, bool(report.limit)
                if report.found.faults or report.verdict in ("cannot-simulate", "caught-faults", "partly-checked"):
                    report.tell()
        stage = Stage.RUN if status else Stage.PASSED
        return Outcome(stage, log, lines_printed, own_frames(log, workspace.home.root), was_cut_short, met_a_limit)

    def _capture(self, variables: Mapping[str, str], stop: Path) -> _Ended:
        """Each run gets the same input: a file from the same place, or else none."""
        if self._input_starts_at is not None:
            os.lseek(_STDIN, self._input_starts_at, os.SEEK_SET)
        stdin = processes.DEVNULL if self._input_starts_at is None else _STDIN
        streams = {"stdin": stdin, "stdout": processes.PIPE, "stderr": processes.PIPE}
        with contextlib.ExitStack() as stack:
            try:
                child = stack.enter_context(processes.started(self.words, variables, own_group=True, **streams))
            except FileNotFoundError:  # a package may bring it
                return _Ended(127, f"{self.words[0]}: command not found\n")
            except (OSError, ValueError) as error:
                raise execute.explained(self.words[0], error) from None
            log, lines_printed = _watch(child, stop)
            if child.poll() is None:  # so it has reached --max-steps
                # Not SIGTERM, on which a trainer saves a checkpoint.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
                return _Ended(0, log, lines_printed)
            status = child.wait()
        last_words = f"{signal.strsignal(-status)}\n" if status < 0 else ""  # as a shell has them
        return _Ended(processes.shell_status(status), log + last_words, lines_printed)


def _watch(child: processes.Child, stop: Path) -> tuple[str, int]:
    """The end of its output, and the count of lines on its stdout."""
    kept, lines_printed = bytearray(), 0
    for chunk, is_stdout in _output(child, stop):
        lines_printed += chunk.count(b"\n") if is_stdout else 0
        kept += chunk
        del kept[:-_MOST_BYTES_KEPT]
        if not messages.is_quiet():
            sys.stderr.buffer.write(chunk)
            sys.stderr.buffer.flush()
    return kept.decode(errors="replace"), lines_printed


def _output(child: processes.Child, stop: Path) -> Iterator[tuple[bytes, bool]]:
    """Until a moment after it has ended or reached --max-steps: other ranks, or what it leaves behind, may go on."""
    pipes, until = [pipe for pipe in (child.stdout, child.stderr) if pipe], math.inf
    while time.monotonic() < until and (pipes or child.poll() is None):
        if stop.exists() or child.poll() is not None:
            until = min(until, time.monotonic() + _SECONDS_FOR_THE_REST)
        for pipe in select.select(pipes, [], [], _SECONDS_BETWEEN_LOOKS)[0]:
            if chunk := os.read(pipe.fileno(), 1 << 16):
                yield chunk, pipe is child.stdout
            else:
                pipes.remove(pipe)


def _position_in_input() -> int | None:
    """None unless our input is a file, which can be read again."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.fstat(_STDIN).st_mode):
            return os.lseek(_STDIN, 0, os.SEEK_CUR)
    return None


def has_piped_input() -> bool:
    with contextlib.suppress(OSError):
        return stat.S_ISFIFO(os.fstat(_STDIN).st_mode)
    return False
