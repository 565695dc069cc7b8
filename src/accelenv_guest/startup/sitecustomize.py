"""Put on PYTHONPATH by `simulate` and `bench`, to reach the program and every Python that it starts."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


# By its path, because the folder around it can be another Python's site-packages.
if "accelenv_guest" not in sys.modules:
    _guest = os.path.dirname(_HERE)
    _run(importlib.util.spec_from_file_location("accelenv_guest", os.path.join(_guest, "__init__.py")))

# A program may start the system's older Python.
if "ACCELENV_SIMULATION" in os.environ and sys.version_info >= (3, 10):
    importlib.import_module("accelenv_guest.simulator.boot").simulate()
if "ACCELENV_STEP_LOG" in os.environ and sys.version_info >= (3, 10):
    importlib.import_module("accelenv_guest.bench.user_steps").watch()

# Python runs only the first sitecustomize that it finds, and the environment may need its own.
_others = [
    folder for folder in sys.path if not os.path.abspath(folder).endswith(os.path.join("accelenv_guest", "startup"))
]
_run(importlib.machinery.PathFinder.find_spec("sitecustomize", _others))
