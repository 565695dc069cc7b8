"""Whether a lock's torch and Python can be simulated."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from accelenv.base.errors import MachineCannot
from accelenv.model.lock import Lock
from accelenv.runtimes import probes

_SECONDS_TO_ANSWER = 60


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
