"""A copy of accelenv's own code for jobs to run, so that an upgrade can't change a job that is in the queue.

The login node's Python may not exist on a compute node. So the environment's Python runs this copy, or the one of
own_python.py if that is too old.
"""

from __future__ import annotations

import hashlib
import importlib.util
import shutil
from pathlib import Path
from typing import NamedTuple

from accelenv.base import resources
from accelenv.base.home import Home
from accelenv.project.locks import Locks

_MAIN = b"""import os

os.environ.pop("ACCELENV_ENVS", None)  # this copy has the targets that it was made with
from accelenv.__main__ import main

main()
"""


class Kit(NamedTuple):
    folder: Path  # named by its contents
    files: dict[str, bytes]

    @classmethod
    def of(cls, locks: Locks, home: Home) -> Kit:
        files = {"__main__.py": _MAIN, f"accelenv/data/{resources.JOB_MARKER}": b""}
        files |= {f"accelenv/data/envs/{name}": text.encode() for name, text in locks.without_packages().items()}
        files |= {name: path.read_bytes() for name, path in _sources().items()}
        digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()
        return cls(home.kits / digest[:12], files)

    def is_whole(self) -> bool:
        return all((self.folder / name).exists() for name in self.files)  # a scratch disk may have purged some

    def write(self, home: Home) -> None:
        if self.is_whole():
            return
        with home.scratch("kit") as scratch:
            for name, content in self.files.items():
                (scratch / "file").write_bytes(content)
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(scratch / "file", self.folder / name)


def _sources() -> dict[str, Path]:
    found: dict[str, Path] = {}
    for name in ("accelenv", "accelenv_guest", "pynvml", "tomli"):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin:
            origin = Path(spec.origin)
            top = origin.parent.parent if spec.submodule_search_locations else origin.parent
            paths = _code_and_tables(origin.parent) if spec.submodule_search_locations else [origin]
            found |= {
                str(path.relative_to(top)): path for path in paths if not path.is_relative_to(top / name / "data")
            }
    return found


def _code_and_tables(package: Path) -> list[Path]:
    return [*package.rglob("*.py"), *package.rglob("*.toml")]
