"""Running one container to its end, and never leaving it behind."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from types import FrameType

from accelenv.errors import MachineCannot
from accelenv.images.engine import Engine, Image
from accelenv.tools.failures import quote

# How long the program gets to save and end before its container is removed.
_GRACE_SECONDS = {signal.SIGINT: 10, signal.SIGHUP: 10, signal.SIGTERM: 30}
_FORWARDED = (*_GRACE_SECONDS, signal.SIGUSR1, signal.SIGUSR2, signal.SIGQUIT)


def run(engine: Engine, image: Image, flags: Sequence[str], command: Sequence[str], *, interactive: bool) -> int:
    name = f"accelenv-{os.urandom(6).hex()}"
    terminal = interactive and all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))
    common = [
        f"--name={name}",
        "--rm",
        "--pull=never",
        # DataLoader workers pass batches through it, and the default is 64 MB. Only what is used takes memory.
        f"--shm-size={engine.memory // 2}",
        "--security-opt=label=disable",  # under SELinux the alternative is to relabel the user's files
        *["--interactive"] * interactive,
        *["--tty"] * terminal,
    ]
    received: list[signal.Signals] = []

    def note(number: int, frame: FrameType | None) -> None:
        received.append(signal.Signals(number))

    previous = {n: signal.signal(n, note) for n in _FORWARDED if signal.getsignal(n) != signal.SIG_IGN}
    try:
        # In two steps, so that the engine's refusals come to us and aren't taken for the program's output.
        created = engine.attempt("create", *common, *flags, image.id, *command)
        if received:
            return 128 + received[0]
        if created.returncode != 0:
            raise MachineCannot(
                f"{engine.name} can't make the container:\n{quote(created.stderr)}", "Correct that, or use `--native`."
            )
        start = [engine.program, "start", "--attach", *["--interactive"] * interactive, name]
        # Out of reach of the terminal's Ctrl-C, or the program would get it twice.
        with subprocess.Popen(start, start_new_session=not terminal) as client:
            try:
                return _wait(client, engine, name, received)
            finally:
                client.kill()
    finally:
        engine.attempt("rm", "--force", "--volumes", *["--time=0"] * engine.is_podman, name)
        for number, handler in previous.items():
            signal.signal(number, handler)


def _wait(client: subprocess.Popen[bytes], engine: Engine, name: str, received: list[signal.Signals]) -> int:
    stopping: tuple[signal.Signals, float] | None = None
    while (status := client.poll()) is None:
        if received:
            number = received.pop(0)
            if stopping and number == signal.SIGINT:  # a second Ctrl-C
                return 128 + number
            engine.attempt("kill", f"--signal={number.name}", name)
            if number in _GRACE_SECONDS and not stopping:
                stopping = number, time.monotonic() + _GRACE_SECONDS[number]
        if stopping and time.monotonic() > stopping[1]:
            return 128 + stopping[0]
        time.sleep(0.05)
    return status if status >= 0 else 128 - status
