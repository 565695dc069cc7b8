"""One simulated run: the variables that switch the simulator on, the program's process, and what it recorded."""

from __future__ import annotations

import json
import os
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from accelenv.base import processes, resources, signals
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.hardware import accelerators
from accelenv.model.lock import Lock
from accelenv.runtimes import probes
from accelenv.simulation import scratch

_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_SECONDS_TO_ANSWER = 60


class Simulation(NamedTuple):
    """The simulator's settings, in the form that the guest's settings.py reads."""

    device: str = "cuda"
    devices: int | None = None
    fp64: bool = False
    keep_going: bool = False
    max_steps: int | None = None
    events: str | None = None
    strict: bool = False
    card: dict[str, Any] | None = None  # the facts of the card that --gpu names
    memory: int | None = None  # the bytes of each device; None means that it never runs out
    shapes_only: bool = False  # whether large tensors have no values
    plot: str | None = None  # the file in which the host draws the memory of a step

    def variables(self, environ: Mapping[str, str], guest: Path = resources.GUEST_PACKAGE) -> dict[str, str]:
        # Drop variables such as CUDA_VISIBLE_DEVICES. They describe real devices, and could hide the simulated one.
        of_real_devices = {each.visibility_variable for each in accelerators.gpu_kinds()}
        chosen = {name: value for name, value in environ.items() if name not in of_real_devices}
        path = [str(guest / "startup"), *filter(None, [environ.get("PYTHONPATH")])]
        return chosen | {
            "ACCELENV_SIMULATION": json.dumps(self._asdict()),
            "ACCELENV_DEVICE": self.device,
            "PYTHONPATH": os.pathsep.join(path),
        }


def python_arguments(
    program: Sequence[str], module: str | None, python: str | None = None, own: Sequence[str] = ()
) -> list[str]:
    """Return the arguments for Python. Commands such as torchrun are looked up only if `python` is given.

    `own` are the folders of the project's console scripts.
    """
    if module is not None:
        return ["-m", module, *program]
    if not program:
        raise BadInput("There is no program to simulate.", "Give a script or a module: `accelenv simulate train.py`.")
    script, *arguments = program
    if not os.path.exists(script):
        if script in ("python", "python3"):
            raise BadInput("`simulate` starts Python itself.", f"Leave out `{script}`.")
        if "/" in script or "." in script:
            raise BadInput(f"There is no script {script}.", "Check its path. A module goes after -m.")
        if python:
            folders = [*own, os.path.dirname(python)]
            script = next(filter(os.path.isfile, (os.path.join(each, script) for each in folders)), "")
            if not script:
                raise BadInput(f"There is no script or command {program[0]}.", "A module goes after -m.")
    if script.endswith(".ipynb"):
        raise BadInput("A notebook is not a script.", "Convert it first: `jupyter nbconvert --to script`.")
    return ["--", script, *arguments]


def run(
    simulation: Simulation, command: Sequence[str], environ: Mapping[str, str], *, keep_stdout_free: bool
) -> tuple[int, list[dict[str, Any]]]:
    """The program's status, as a shell would give it, and the events of all its processes."""
    with tempfile.TemporaryDirectory(prefix="accelenv-simulate-", ignore_cleanup_errors=True) as folder:
        events = Path(folder, "events")
        events.touch()
        variables = simulation._replace(events=str(events)).variables(environ)
        variables = scratch.with_nvidia_smi(variables, Path(folder))
        with (
            processes.started(command, variables, stdout=processes.STDERR if keep_stdout_free else None) as child,
            signals.handled(_PASSED_ON, child.send_signal),
            signals.handled([signal.SIGINT], lambda number: None if _has_the_terminal() else child.send_signal(number)),
        ):
            status = child.wait()
        return processes.shell_status(status), scratch.standing_events(events) + events_in(events.read_bytes())


def _has_the_terminal() -> bool:
    """If so, the terminal sends Ctrl-C to the program directly."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def events_in(content: bytes) -> list[dict[str, Any]]:
    lines = content.split(b"\n")[:-1]  # the last is unfinished if its process was killed
    return [json.loads(line) for line in lines]


def require_simulable(lock: Lock, environ: Mapping[str, str]) -> None:
    """Refuse a lock that the simulator can't work with. Nothing has to be installed to find that out."""
    versions = lock.headline_versions
    obstacle: str | None = "it has no torch, and only torch is simulated"
    if "torch" in versions:
        # The simulator knows its own range, and it is guest code, which the host can only run.
        arguments = versions["torch"], versions["python"]
        result = probes.run(
            sys.executable, "simulator/versions.py", *arguments, variables=environ, timeout=_SECONDS_TO_ANSWER
        )
        obstacle = result.answer["obstacle"] if result.answer else f"its versions couldn't be checked:\n{result.log}"
    if obstacle:
        remedy = "Use the real GPU, or give `accelenv simulate` another Python with --python."
        if lock.fitted and "torch" in versions:
            remedy += " `accelenv lock --torch VERSION` or `--python VERSION` changes the project's own."
        raise MachineCannot(f"Can't simulate in the {lock.target.name} target: {obstacle}.", remedy)
