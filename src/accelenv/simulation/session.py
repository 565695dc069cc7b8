"""One simulated run: the variables that switch the simulator on, the program's process, and what it recorded."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from accelenv import resources
from accelenv.errors import BadInput
from accelenv.simulation.interpreter import Interpreter

_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# They describe this machine, and would hide the simulated device or turn a program away from it.
_OF_THE_REAL_MACHINE = ("CUDA_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")


class Simulation(NamedTuple):
    """As the guest's settings.py reads it."""

    device: str = "cuda"
    devices: int | None = None
    fp64: bool = False
    keep_going: bool = False
    max_steps: int | None = None
    events: str | None = None

    def variables(self, environ: Mapping[str, str], guest: Path = resources.GUEST_PACKAGE) -> dict[str, str]:
        chosen = {name: value for name, value in environ.items() if name not in _OF_THE_REAL_MACHINE}
        path = [str(guest / "startup"), *filter(None, [environ.get("PYTHONPATH")])]
        return chosen | {
            "ACCELENV_SIMULATION": json.dumps(self._asdict()),
            "ACCELENV_DEVICE": self.device,
            "PYTHONPATH": os.pathsep.join(path),
        }


def python_arguments(program: Sequence[str], module: str | None, interpreter: Interpreter | None = None) -> list[str]:
    """Without an interpreter, it refuses only what no interpreter could run."""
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
        if interpreter:  # one of the environment's own commands, such as torchrun
            script = os.path.join(os.path.dirname(interpreter.python), script)
            if not os.path.isfile(script):
                raise BadInput(f"There is no script or command {program[0]}.", "A module goes after -m.")
    if script.endswith(".ipynb"):
        raise BadInput("A notebook is not a script.", "Convert it first: `jupyter nbconvert --to script`.")
    return ["--", script, *arguments]


def run(
    simulation: Simulation, interpreter: Interpreter, arguments: list[str], *, keep_stdout_free: bool
) -> tuple[int, list[dict[str, Any]]]:
    """The program's status, as a shell would give it, and the events of all its processes."""
    with tempfile.NamedTemporaryFile(prefix="accelenv-simulate-", suffix=".jsonl") as events:
        variables = simulation._replace(events=events.name).variables(interpreter.variables)
        with subprocess.Popen(
            [interpreter.python, *arguments], env=variables, stdout=2 if keep_stdout_free else None
        ) as child:
            before = {number: signal.signal(number, lambda n, _: child.send_signal(n)) for number in _PASSED_ON}
            before[signal.SIGINT] = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal tells the child too
            try:
                status = child.wait()
            finally:
                for number, handler in before.items():
                    signal.signal(number, handler)
        lines = events.read().split(b"\n")[:-1]  # the last is unfinished if its process was killed
    return status if status >= 0 else 128 - status, [json.loads(line) for line in lines]
