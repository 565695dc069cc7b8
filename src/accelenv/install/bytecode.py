"""Compiling an environment's Python files. Without bytecode, importing Keras takes over twice as long."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from accelenv.errors import AccelenvError
from accelenv.install.store import Environment
from accelenv.lease import Lease
from accelenv.tools import failures, process

_MOST_PROCESSES = 8  # login nodes have many cores, and rules about taking them all
_NEVER_IMPORTED = {"tests", "__pycache__"}

# compileall would give a syntax error (templates, Python 2 samples) and a full disk the same status.
_COMPILE = """
import gc, py_compile, sys
gc.disable()
for path in open(sys.argv[1], "rb").read().split(b"\\0"):
    try:
        py_compile.compile(path.decode(errors="surrogateescape"), doraise=True)
    except py_compile.PyCompileError:
        pass
    except OSError as error:
        sys.exit(str(error))
"""


def compile_all(environment: Environment, lease: Lease) -> None:
    sources = sorted(_uncompiled(environment.prefix))
    count = min(process.usable_cores(), _MOST_PROCESSES, len(sources))
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    with ExitStack() as stack:
        children = []
        for number in range(count):
            listing = lease.scratch / f"sources-{number}"
            listing.write_bytes(b"\0".join(map(os.fsencode, sources[number::count])))
            command = [str(environment.python), "-I", "-S", "-W", "ignore", "-c", _COMPILE, str(listing)]
            children.append(stack.enter_context(process.started(command, lease, variables)))
        for child in children:
            output, _ = child.communicate()
            if child.returncode != 0:
                raise failures.of_machine(output, lease.home, "", "") or AccelenvError(
                    f"The environment's Python doesn't run (status {child.returncode}):\n{failures.quote(output)}",
                    "Empty the cache with `accelenv envs prune --cache`, and run the command again.",
                )


def _uncompiled(prefix: Path) -> Iterator[str]:
    """conda ships bytecode with compiled packages, and none with the rest."""
    for library in (path for path in prefix.glob("lib/python3*") if not path.is_symlink()):
        for folder, subfolders, names in os.walk(library):
            cache = os.listdir(f"{folder}/__pycache__") if "__pycache__" in subfolders else []
            compiled = {name.partition(".")[0] for name in cache}
            subfolders[:] = set(subfolders) - _NEVER_IMPORTED
            yield from (f"{folder}/{name}" for name in names if name.endswith(".py") and name[:-3] not in compiled)
