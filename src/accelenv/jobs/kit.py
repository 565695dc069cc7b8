"""A copy of accelenv's own code for jobs to run, so that an upgrade can't change a job that is in the queue.

The environment's Python runs it: the login node's may not exist on a compute node.
"""

from __future__ import annotations

import hashlib
import importlib.util
import shutil
from pathlib import Path

from accelenv import resources
from accelenv.home import Home

_MAIN = b"""import os

os.environ.pop("ACCELENV_ENVS", None)  # this copy has the targets that it was made with
from accelenv.__main__ import main

main()
"""


def snapshot(home: Home) -> Path:
    files = {"__main__.py": _MAIN, f"accelenv/data/{resources.FROZEN}": b""}
    files |= {name: path.read_bytes() for name, path in _sources().items()}
    digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()
    folder = home.kits / digest[:12]
    if not all((folder / name).exists() for name in files):  # a scratch disk may have purged some
        with home.scratch("kit") as scratch:
            for name, content in files.items():
                (scratch / "file").write_bytes(content)
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(scratch / "file", folder / name)
    return folder


def _sources() -> dict[str, Path]:
    found = {"accelenv/data/envs/targets.toml": resources.envs_folder() / "targets.toml"}
    for name in ("accelenv", "accelenv_guest", "pynvml", "tomli"):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin:
            origin = Path(spec.origin)
            top = origin.parent.parent if spec.submodule_search_locations else origin.parent
            paths = origin.parent.rglob("*.py") if spec.submodule_search_locations else [origin]
            found |= {
                str(path.relative_to(top)): path for path in paths if not path.is_relative_to(top / name / "data")
            }
    return found
