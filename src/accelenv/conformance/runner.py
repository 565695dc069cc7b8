"""Starting pytest on the suite inside an environment, and collecting what it recorded."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from accelenv import progress, resources
from accelenv.conformance import subject
from accelenv.conformance.result import Check, Result
from accelenv.errors import BadInput
from accelenv.home import Home
from accelenv.install.store import Environment
from accelenv.launch import plan
from accelenv.launch.device import Device
from accelenv.locks.lock import Lock
from accelenv.machine.gpus import Gpus
from accelenv.simulation.session import Simulation
from accelenv.targets import Target

# The suite tests the environment, not the choices of this shell.
_USERS_CHOICES = (
    "KERAS_",
    "JAX_PLATFORM",
    "PYTEST_",
    "PYTHONPATH",
    "PYTHONOPTIMIZE",
    "PYTHONWARNINGS",
    "ACCELENV_DEVICE",
    "ACCELENV_SIMULATION",
)
_PYTEST_USAGE_ERROR = 4


def run_suite(
    lock: Lock,
    environment: Environment,
    home: Home,
    gpus: Gpus,
    *,
    static: bool,
    simulated: Target | None = None,
    pytest_arguments: Sequence[str] = (),
) -> Result:
    started = time.monotonic()
    with home.scratch("test") as scratch:
        # Copies, so that neither the host's site-packages nor a project's pytest settings come along.
        no_bytecode = shutil.ignore_patterns("__pycache__")
        shutil.copytree(resources.CONFORMANCE_SUITE, scratch / "suite", ignore=no_bytecode)
        shutil.copytree(resources.GUEST_PACKAGE, scratch / "guest/accelenv_guest", ignore=no_bytecode)
        environ = {name: value for name, value in os.environ.items() if not name.startswith(_USERS_CHOICES)}
        environ |= {
            "ACCELENV_SUBJECT": str(scratch / "subject.json"),
            "KERAS_HOME": str(scratch / "keras"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONPATH": str(scratch / "guest"),
            "TMPDIR": str(scratch),
        }
        # The models are tiny, and several processes share the cores.
        environ |= {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive", "KMP_BLOCKTIME": "0"}
        request = plan.Request(lock.variant.target, gpus=Gpus() if simulated else gpus, with_project_code=False)
        variables = plan.variables(request, environment, home, environ)
        on_cpu = plan.variables(request._replace(device=Device("cpu")), environment, home, environ)
        with progress.step("inspecting the environment's files"):
            described = subject.describe(lock, environment.prefix, variables, on_cpu)
        if simulated:
            described |= {"simulated": simulated.device, "borrowed": simulated != lock.variant.target}
            simulation = Simulation(simulated.device)
            variables = simulation.variables(variables, scratch / "guest/accelenv_guest")
        results = scratch / "results.jsonl"
        results.touch()
        (scratch / "subject.json").write_text(json.dumps({**described, "static": static, "results": str(results)}))
        status = _run_pytest(environment, scratch / "suite", variables, pytest_arguments)
        events = [json.loads(line) for line in results.read_text().splitlines()]
    if status == _PYTEST_USAGE_ERROR and pytest_arguments:
        raise BadInput("pytest refused the arguments after `--`, for the reason above.", "Correct them.")
    checks = [Check(**event) for event in events if "id" in event]
    checks.sort(key=lambda check: (check.uses_device, check.id.partition("::")[0]))  # causes before effects
    selected = sum(event.get("selected", 0) for event in events)
    if status not in (0, 1, 5) or (status == 1 and not any(check.outcome == "failed" for check in checks)):
        checks.append(Check("pytest", "failed", f"pytest itself ended with status {status}"))
    whole = not any("deselected" in event for event in events) and len(checks) >= selected
    complete = whole and not _narrows_collection(pytest_arguments)
    return Result(lock, checks, complete, round(time.monotonic() - started, 1), simulated)


def _narrows_collection(arguments: Sequence[str]) -> bool:
    """pytest tells of what `-k` and `-m` deselect, but not of files that it never collects."""
    return any(
        ".py" in argument or argument.startswith(("--ignore", "-o", "--override-ini", "-c")) for argument in arguments
    )


def _run_pytest(environment: Environment, suite: Path, variables: dict[str, str], arguments: Sequence[str]) -> int:
    command = [str(environment.python), "-m", "pytest", *arguments]
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Its output is progress. The result, on stdout, is the summary.
    with subprocess.Popen(command, cwd=suite, env=variables, stdout=sys.stderr) as child:
        try:
            return child.wait()
        except KeyboardInterrupt:
            child.terminate()  # its workers end when their pipe closes
            raise
        finally:
            signal.signal(signal.SIGTERM, previous)
