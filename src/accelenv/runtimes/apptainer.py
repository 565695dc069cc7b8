"""A target's image as a .sif file, run by Apptainer or Singularity, as clusters do."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from accelenv.hardware import accelerators, gpus
from accelenv.project.workspace import Workspace
from accelenv.runtimes import sif
from accelenv.runtimes.images.options import Mount
from accelenv.runtimes.runtime import Launch, Runtime

# Runs on the node, where the scheduler has set its variables: `apptainer exec ...` follows as the arguments.
# It shares the folders that only the node knows, and hands every variable to jobs/step/container.py through a pipe.
_ON_THE_NODE = (
    'cd -P . && flags=("--pwd=$PWD"); [[ -L ~/.cache ]] && cache=$(readlink -f ~/.cache); '
    'for folder in "$cache" {folders}; do '
    "[[ -d $folder && $folder == /* && $folder != /tmp && $folder != *[,:]* ]] && "
    'flags+=("--bind=$folder"); done; '
    'exec 9< <(env -0); {prefix}_{descriptor}=9 exec "$1" "$2" "${{flags[@]}}" "${{@:3}}"'
)


class ApptainerRuntime(Runtime):
    def __init__(
        self,
        workspace: Workspace,
        wanted: sif.WantedSif,
        folders: Sequence[Path],
        mounts: Sequence[Mount],
        *,
        with_device: bool,
        from_module: bool = False,
    ) -> None:
        """`folders` keep their paths inside, and are made if needed. `from_module`: `module load` finds the program."""
        self.workspace, self.wanted, self.lock = workspace, wanted, wanted.recipe.lock
        self._folders = list(dict.fromkeys(folders))
        self._mounts = [*(Mount(folder, str(folder)) for folder in self._folders), *mounts]
        self.device_flags = accelerators.of(wanted.recipe.target).apptainer_flags if with_device else ()
        if with_device and gpus.wsl_libraries():  # --nv knows nothing of Windows' drivers, which both vendors need
            self.device_flags = (*self.device_flags, f"--bind={gpus.WSL_FOLDER}")
        program = sif.find_program() or "apptainer"
        self._program = os.path.basename(program) if from_module or program.startswith(("/usr/", "/bin/")) else program

    @property
    def description(self) -> str:
        return f"the {self.wanted.recipe.target.name} image, with Apptainer"

    def missing(self) -> str:
        return "" if self.wanted.path.exists() else self.wanted.command

    def prepare(self) -> None:
        for folder in self._folders:
            folder.mkdir(parents=True, exist_ok=True)
        if sif.obtain(self.wanted, self.workspace).is_relative_to(self.workspace.home.images):
            self.wanted.path.touch()  # its last use, for `prune --unused-for`

    def wrap(self, command: Sequence[str]) -> Launch:
        flags = [*self.device_flags, *(mount.for_apptainer() for mount in self._mounts)]
        return Launch([self._program, "exec", *flags, str(self.wanted.path), *command], dict(self.workspace.environ))

    def for_a_job(self, command: Sequence[str], folder_variables: Sequence[str], descriptor: str) -> list[str]:
        """Return words that also share the folders that these variables name on the node, and pass all variables."""
        prefix = "SINGULARITYENV" if "singularity" in os.path.basename(self._program) else "APPTAINERENV"
        folders = " ".join(f'"${name}"' for name in folder_variables)
        script = _ON_THE_NODE.format(folders=folders, prefix=prefix, descriptor=descriptor)
        return ["bash", "-c", script, "bash", *self.wrap(command).command]
