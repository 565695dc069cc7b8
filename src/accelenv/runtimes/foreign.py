"""Someone else's Python: a virtual environment, a conda environment or the system's. accelenv never changes it."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping, Sequence

from accelenv.base.errors import BadInput
from accelenv.project.workspace import Workspace
from accelenv.runtimes.runtime import Launch, PythonRuntime

# In an environment, or in the folder of a project of pixi or uv.
_IN_A_FOLDER = ("bin/python", "bin/python3", ".pixi/envs/default/bin/python", ".venv/bin/python")


class ForeignPython(PythonRuntime):
    def __init__(self, name: str, workspace: Workspace) -> None:
        """`name` is a program, or an environment's folder."""
        path = os.path.expanduser(name)
        places = [os.path.join(path, each) for each in _IN_A_FOLDER] if os.path.isdir(path) else [path]
        found = next(filter(None, map(shutil.which, places)), None)
        if not found:
            raise BadInput(
                f"There is no Python at {name}.", "Give the path of the program, or its environment's folder."
            )
        self._python = os.path.abspath(found)  # not resolved, because a virtual environment's Python is a link
        self._workspace, self.lock = workspace, None

    @classmethod
    def active(cls, workspace: Workspace) -> ForeignPython:
        """The one that `python` starts in the user's shell."""
        return cls(shutil.which("python") or shutil.which("python3") or sys.executable, workspace)

    @property
    def description(self) -> str:
        return self._python

    @property
    def python(self) -> str:
        return self._python

    def missing(self) -> str:
        return ""

    def prepare(self) -> None:
        """It is used as it is."""

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        return dict(environ)

    def wrap(self, command: Sequence[str]) -> Launch:
        return Launch(list(command), self.variables(self._workspace.environ))
