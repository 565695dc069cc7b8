"""The one way to ask another Python a question: run a script of accelenv_guest, which prints a line of JSON."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from accelenv.base import processes, resources, verbose
from accelenv.base.errors import BadInput

# Neither the script's own folder nor the working folder may shadow that Python's packages.
_RUN_SCRIPT = (
    "import sys; sys.path[:] = filter(None, sys.path); del sys.argv[0]; "
    'import runpy; runpy.run_path(sys.argv[0], run_name="__main__")'
)
_AS_A_PROBE = ("-B", "-c", _RUN_SCRIPT)  # Python's arguments before the script
_SECONDS_FOR_A_QUESTION = 60


class ProbeResult(NamedTuple):
    status: int | None  # None if it hung, and negative if a signal ended it
    answer: dict[str, Any] | None
    log: str  # everything else that it printed


def run(python: str, script: str, *arguments: str, variables: Mapping[str, str], timeout: float) -> ProbeResult:
    """A hang or a crash is a result like any other. The probe writes no bytecode, and leaves no process behind."""
    return _run_command([python, *_AS_A_PROBE, str(resources.GUEST_PACKAGE / script), *arguments], variables, timeout)


def _run_command(command: Sequence[str], variables: Mapping[str, str] | None, timeout: float) -> ProbeResult:
    with processes.started(command, variables, own_group=True, grace=0, **processes.MERGED_OUTPUT) as child:
        try:
            output = child.communicate(timeout=timeout)[0]
        except processes.TimeoutExpired as hang:
            output = (hang.stdout or b"").decode(errors="replace")
        status = child.poll()
        verbose.output(output)
    lines = output.splitlines()
    for number in reversed(range(len(lines))) if status == 0 else ():
        with contextlib.suppress(ValueError):
            if isinstance(answer := json.loads(lines[number]), dict):
                return ProbeResult(status, answer, "\n".join(lines[:number] + lines[number + 1 :]))
    return ProbeResult(status, None, output)


def ask(python: str, script: str, variables: Mapping[str, str]) -> dict[str, Any]:
    """For a script that imports no framework, and that any working Python 3 therefore answers."""
    with contextlib.suppress(OSError):
        if answer := run(python, script, variables=variables, timeout=_SECONDS_FOR_A_QUESTION).answer:
            return answer
    raise BadInput(f"{python} doesn't answer as a Python 3.", "Give another with --python.")


class Stage(NamedTuple):
    """A Python that accelenv didn't install, set up for probes with a copy of the guest code and a scratch folder."""

    python: str
    folder: str  # as that Python sees it. The guest code is in guest/accelenv_guest
    environ: Mapping[str, str]  # what a program there starts with
    # For a Python in a container, the command that starts it. It takes changes to the variables as JSON, and then
    # Python's arguments.
    launcher: Sequence[str] = ()

    def ask(self, script: str, *arguments: str, timeout: float) -> ProbeResult:
        """Run a script from the folder, which prints a line of JSON."""
        words = [*_AS_A_PROBE, f"{self.folder}/{script}", *arguments]
        if self.launcher:
            return _run_command([*self.launcher, json.dumps({}), *words], None, timeout)
        return _run_command([self.python, *words], self.environ, timeout)
