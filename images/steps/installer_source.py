"""Copies only the kit's code that installing runs: `installer_source.py SOURCE DESTINATION`.

The environment's layers depend on this copy, so a change to any other code, or to a comment, leaves them cached.
"""

import ast
import sys
from pathlib import Path

source, destination = map(Path, sys.argv[1:])
# No import statement leads to these: they are started as programs, or found by the accelerators' registry.
waiting = ["accelenv.runtimes.images.populate", "accelenv.tools.rattler_worker", "accelenv_guest.compile_sources"]
waiting += [
    f"accelenv.hardware.accelerators.{path.stem}" for path in source.glob("accelenv/hardware/accelerators/[a-z]*.py")
]
while waiting:
    name = waiting.pop()
    base = Path(*name.split("."))
    path = next((each for each in (base.with_suffix(".py"), base / "__init__.py") if (source / each).is_file()), None)
    if path is None or (destination / path).exists():
        continue
    tree = ast.parse((source / path).read_text(encoding="utf-8"))
    (destination / path).parent.mkdir(parents=True, exist_ok=True)
    # The top package holds only the version, which must not rebuild gigabytes at each release.
    (destination / path).write_text("" if name == "accelenv" else ast.unparse(tree), encoding="utf-8")
    table = path.with_suffix(".toml")  # a module's data has its name
    if (source / table).is_file():
        (destination / table).write_bytes((source / table).read_bytes())
    waiting.append(name.rpartition(".")[0] or name)
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("accelenv"):
            waiting += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
