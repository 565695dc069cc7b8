"""The files of a project's `.venv`. dot_venv.py decides when they are written."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from accelenv.base import resources
from accelenv.base.textfiles import write_files
from accelenv.environments.inspection.packages import site_packages
from accelenv.environments.store import Environment
from accelenv.hardware import accelerators
from accelenv.model.targets import Target
from accelenv.project.workspace import Workspace
from accelenv.runtimes import isolation, keras_backend, plan

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
_SCRIPT = """\
#!/bin/sh
# Written by `accelenv install`, which also replaces it.
python={python}
# A copy of the project must not work in the original's environment.
if [ ! -x "$python" ] || [ ! "$0" -ef {script} ]; then
    echo {advice} >&2
    exit 127
fi
unset {unset}
{exports}
exec "$python" "$@"
"""
_PIP = '#!/bin/sh\nexec "$(dirname "$0")/python" -m pip "$@"\n'


def write(
    folder: Path, settings: Mapping[str, str], target: Target, environment: Environment, workspace: Workspace
) -> None:
    receipt = environment.receipt()
    assert receipt is not None
    about = {"home": str(environment.python.parent), "version": receipt.versions["python"], **settings}
    contents = {
        ".gitignore": "*\n",
        "bin/python": _script(folder, target, environment, workspace),
        "bin/pip": _PIP,
        "pyvenv.cfg": "".join(f"{key} = {value}\n" for key, value in about.items()),
    }
    if folder.exists():
        _fill(folder, contents)
        return
    draft = folder.with_name(f".venv.{os.urandom(4).hex()}")  # half a .venv would pass for the user's own
    try:
        _fill(draft, contents)
        draft.rename(folder)
    except OSError:
        if not folder.exists():  # or else another accelenv has just made it
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _fill(folder: Path, contents: Mapping[str, str]) -> None:
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    wanted = {folder / name: os.fsencode(text) for name, text in contents.items()}
    write_files(
        {path: content for path, content in wanted.items() if not path.exists() or path.read_bytes() != content}
    )
    for program in (folder / "bin/python", folder / "bin/pip"):
        if not os.access(program, os.X_OK):
            program.chmod(0o755)
    if not os.path.lexists(folder / "bin/python3"):
        (folder / "bin/python3").symlink_to("python")


def _variables(target: Target, environment: Environment, workspace: Workspace) -> tuple[dict[str, str], dict[str, str]]:
    """Those of `run` that don't depend on the machine's devices: the ones that always hold, and the defaults."""
    receipt, home = environment.receipt(), workspace.home
    assert receipt is not None
    programs = str(environment.python.parent)
    isolating = isolation.isolated(environment.prefix, site_packages(environment.prefix), target, {"PATH": programs})
    isolation.set_path(
        isolating, "PYTHONPATH", [*plan.project_folders(workspace, target), str(resources.GUEST_PACKAGE / "on_path")]
    )
    fixed = {name: value for name, value in isolating.items() if name in (*_SEARCH_PATHS, "CONDA_PREFIX")}
    of_keras = keras_backend.for_old_keras(receipt.versions)
    of_user = {name: value for name, value in workspace.environ.items() if name == "HOME"}
    of_keras |= keras_backend.choose(None, target, home, of_user | of_keras).variables
    defaults = accelerators.of(target).default_variables(home.kernel_cache) | receipt.variables | isolating | of_keras
    return fixed, {name: value for name, value in defaults.items() if name not in fixed}


def _script(folder: Path, target: Target, environment: Environment, workspace: Workspace) -> str:
    fixed, defaults = _variables(target, environment, workspace)
    exports = [
        f'export {name}={shlex.quote(value)}"${{{name}:+:${name}}}"'
        if name in _SEARCH_PATHS
        else f"export {name}={shlex.quote(value)}"
        for name, value in fixed.items()
    ]
    exports += [
        f'[ -n "${name}" ] || export {name}={shlex.quote(value)}'
        for name, value in defaults.items()
        if name.isidentifier()
    ]
    return _SCRIPT.format(
        python=shlex.quote(str(environment.python)),
        script=shlex.quote(str(folder.resolve() / "bin/python")),
        advice=shlex.quote(f"error: This .venv is out of date. Run `accelenv install {target.name}` in its project."),
        unset=" ".join(isolation.OTHER_PYTHONS),
        exports="\n".join(exports),
    )
