"""Variables that keep the system's Python packages and GPU libraries from shadowing the environment's."""

from __future__ import annotations

import os
import pwd
from collections.abc import Mapping
from pathlib import Path

from accelenv.hardware import accelerators
from accelenv.model.targets import Target

OTHER_PYTHONS = ("PYTHONHOME", "PYTHONUSERBASE", "PYTHONPLATLIBDIR", "VIRTUAL_ENV", "__PYVENV_LAUNCHER__")
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


def isolated(prefix: Path, site: Path, target: Target, environ: Mapping[str, str]) -> dict[str, str]:
    variables = {name: value for name, value in environ.items() if name not in OTHER_PYTHONS}
    variables |= {"CONDA_PREFIX": str(prefix), "PYTHONNOUSERSITE": "1"}
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:  # as in a container. torch's optimizers crash if the user has no name
        variables.setdefault("USER", f"uid{os.getuid()}")
    # The user's own source folders stay. Another Python's packages, as `module load` adds them, go.
    own = [entry for entry in _entries(environ, "PYTHONPATH") if not _PACKAGE_FOLDERS & set(Path(entry).parts)]
    set_path(variables, "PYTHONPATH", own)

    programs = [str(prefix / "bin")]
    if toolkit := accelerators.of(target).toolkit(site):
        programs.append(str(toolkit / "bin"))  # XLA takes the first ptxas on PATH
        variables |= accelerators.of(target).toolkit_variables(toolkit, environ)
    set_path(variables, "PATH", programs + (_entries(environ, "PATH") or os.defpath.split(":")))

    # The system's folders stay, behind ours: they hold the driver, MPI and whatever else the user needs.
    # A toolkit's `stubs` holds a libcuda that only pretends to be the driver.
    system = [entry for entry in _entries(environ, "LD_LIBRARY_PATH") if Path(entry).name != "stubs"]
    set_path(variables, "LD_LIBRARY_PATH", _library_folders(site, target, system) + system)
    return variables


def set_path(variables: dict[str, str], name: str, entries: list[str]) -> None:
    variables.pop(name, None)
    if entries:
        variables[name] = os.pathsep.join(dict.fromkeys(entries))


def _entries(environ: Mapping[str, str], name: str) -> list[str]:
    return [entry for entry in environ.get(name, "").split(os.pathsep) if entry]


def _library_folders(site: Path, target: Target, system: list[str]) -> list[str]:
    prefix = site.parent.parent.parent  # for a layer, the site environment
    readable = (folder for folder in system if os.path.isdir(folder) and os.access(folder, os.R_OK))
    system_libraries = [name for folder in readable for name in os.listdir(folder)]
    folders = accelerators.of(target).library_folders(prefix, site, system_libraries)
    # torch/lib also holds general libraries that other programs would pick up, so it is added only when needed.
    if any(name.startswith(("libtorch", "libc10")) for name in system_libraries):
        folders.insert(0, site / "torch/lib")
    return [str(folder) for folder in folders]
