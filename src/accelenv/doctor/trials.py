"""`--deep`: a real computation in each framework, in a process of its own."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from accelenv import messages, resources
from accelenv.doctor import keras_choice
from accelenv.doctor.facts import Environment, Trial
from accelenv.targets import BACKENDS

_LOG_KEPT = 6000


def run(environment: Environment, environ: Mapping[str, str], timeout: float) -> dict[str, Trial]:
    """One after another, because a GPU in exclusive mode admits one process."""
    names = [name for name in BACKENDS if name in environment.builds] + ["keras"] * keras_choice.has_keras_3(
        environment
    )
    with tempfile.TemporaryDirectory(prefix="accelenv-doctor-") as scratch:
        # Keras would write its settings, and the compilers their caches.
        variables = {**environ, **dict.fromkeys(("KERAS_HOME", "CUDA_CACHE_PATH", "NEO_CACHE_DIR"), scratch)}
        variables |= {"KERAS_BACKEND": keras_choice.backend(environment, environ)[0]}
        variables |= {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        return {name: _try(environment.python.path, name, variables, Path(scratch), timeout) for name in names}


def _try(python: str, name: str, variables: dict[str, str], scratch: Path, timeout: float) -> Trial:
    messages.say(f"computing in {name}")
    command = [python, "-B", str(resources.GUEST_PACKAGE / "try_framework.py"), name]
    with (scratch / "log").open("w+b") as log:
        child = subprocess.Popen(
            command, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            # Not waited for long: a process that is stuck in the driver can't be ended.
            with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(child.pid, signal.SIGKILL)
                child.wait(2)
        log.seek(max(0, log.seek(0, os.SEEK_END) - 20 * _LOG_KEPT))
        text = re.sub(r"\nExtension modules: .*", "", log.read().decode(errors="replace"))
    text = text if len(text) <= _LOG_KEPT else f"{text[: _LOG_KEPT // 2]}\n...\n{text[-_LOG_KEPT // 2 :]}"
    if status is None:
        return Trial("hung", log=f"{text}\nIt gave no answer in {timeout:g} s.")
    if status < 0:
        return Trial("crashed", log=f"{text}\nIt was ended by signal {-status} ({signal.strsignal(-status)}).")
    if status == 0 and (found := re.search(r"^computed on (\w+)$", text, re.MULTILINE)):
        return Trial("computed", found[1], text)
    return Trial("raised", log=text.strip() or f"It ended with status {status}, and said nothing.")
