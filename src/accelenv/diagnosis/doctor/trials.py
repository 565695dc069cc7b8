"""`--deep`: a real computation in each framework, in a process of its own."""

from __future__ import annotations

import re
import signal
import tempfile
from collections.abc import Mapping

from accelenv.base import messages
from accelenv.diagnosis.doctor.facts import EnvironmentFacts, Trial
from accelenv.model.targets import BACKENDS
from accelenv.runtimes import probes

_LOG_KEPT = 6000


def run(environment: EnvironmentFacts, environ: Mapping[str, str], timeout: float) -> dict[str, Trial]:
    """Try the frameworks one at a time, because a GPU in exclusive mode admits only one process."""
    names = [name for name in BACKENDS if name in environment.builds]
    if environment.has_keras_3:
        names.append("keras")
    with tempfile.TemporaryDirectory(prefix="accelenv-doctor-") as scratch:
        # Send Keras's settings and the compilers' caches to a scratch folder, so that the doctor leaves nothing behind.
        variables = {**environ, **dict.fromkeys(("KERAS_HOME", "CUDA_CACHE_PATH", "NEO_CACHE_DIR"), scratch)}
        variables |= {"KERAS_BACKEND": environment.keras_backend(environ)[0]}
        variables |= {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        return {name: _try(environment.python.path, name, variables, timeout) for name in names}


def _try(python: str, name: str, variables: dict[str, str], timeout: float) -> Trial:
    messages.say(f"computing in {name}")
    status, answer, log = probes.run(python, "try_framework.py", name, variables=variables, timeout=timeout)
    text = re.sub(r"\nExtension modules: .*", "", log[-20 * _LOG_KEPT :])
    if len(text) > _LOG_KEPT:
        text = f"{text[: _LOG_KEPT // 2]}\n...\n{text[-_LOG_KEPT // 2 :]}"
    if status is None:
        return Trial("hung", log=f"{text}\nIt gave no answer in {timeout:g} s.")
    if status < 0:
        return Trial("crashed", log=f"{text}\nIt was ended by signal {-status} ({signal.strsignal(-status)}).")
    if answer and "device" in answer:
        return Trial("computed", answer["device"], text)
    return Trial("raised", log=text.strip() or f"It ended with status {status}, and said nothing.")
