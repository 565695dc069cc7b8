"""The folders where a GPU's runtime keeps the kernels that it has compiled."""

from __future__ import annotations

import os
from collections.abc import Mapping

from accelenv.base import messages
from accelenv.base.home import Home
from accelenv.hardware import accelerators
from accelenv.model.targets import Target


def make(target: Target, home: Home, environ: Mapping[str, str]) -> None:
    """Make ours, or the user's own. Without its folder, Intel's runtime silently compiles again at every start."""
    for name, ours in accelerators.of(target).default_variables(home.kernel_cache).items():
        if ours.startswith(str(home.kernel_cache)) and (folder := environ.get(name, ours)):
            try:
                os.makedirs(folder, exist_ok=True)
            except OSError as error:
                messages.warn(
                    f"Compiled kernels won't be kept, because {folder} can't be made ({error.strerror}). "
                    f"Set {name} to a folder that you may write to."
                )
