"""Makes the project's code importable, in a program and each Python it starts.

It also starts a job's snapshot, the simulator, the step timer of `bench`, the step limit of `fix` or a job's help for
JAX, if they are wanted.
"""

import importlib.machinery
import os
import sys

# After the standard library and site-packages, so that the project's folders hide neither.
sys.path += [each for each in os.environ.get("ACCELENV_PROJECT_PATH", "").split(":") if each and each not in sys.path]
if any(each.endswith("/accelenv-extensions") and os.path.isdir(each) for each in sys.path):
    importlib.import_module("_accelenv_extensions")

# Load our package by its path. Its parent folder can be another Python's site-packages, so that stays off sys.path.
if "accelenv_guest" not in sys.modules:
    # Without importlib.util, which would add half to the start of every Python. Its __init__.py has nothing to run.
    _package = sys.modules["accelenv_guest"] = type(sys)("accelenv_guest")
    _package.__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
    _package.__file__ = os.path.join(_package.__path__[0], "__init__.py")
    _package.__spec__ = importlib.machinery.PathFinder.find_spec(
        "accelenv_guest", [os.path.dirname(_package.__path__[0])]
    )

# A program may start the system's older Python.
if "ACCELENV_SNAPSHOT" in os.environ and sys.version_info >= (3, 6):
    importlib.import_module("accelenv_guest.snapshot").serve()
if "ACCELENV_SIMULATION" in os.environ and sys.version_info >= (3, 10):
    importlib.import_module("accelenv_guest.simulator.boot").simulate()
    # These also watch a launcher that never imports torch.
    importlib.import_module("accelenv_guest.simulator.uncaught").install()
    importlib.import_module("accelenv_guest.simulator.escapes").install()
    importlib.import_module("accelenv_guest.simulator.driver").install()
if "ACCELENV_STEP_LOG" in os.environ and sys.version_info >= (3, 7):
    importlib.import_module("accelenv_guest.bench.user_steps").watch()
if "ACCELENV_MAX_STEPS" in os.environ and sys.version_info >= (3, 7):
    importlib.import_module("accelenv_guest.steps").stop_at_limit()
if "ACCELENV_JAX_MEETING" in os.environ and sys.version_info >= (3, 7):
    importlib.import_module("accelenv_guest.jax_meeting").prepare()

importlib.import_module("accelenv_guest.sitecustomize_chain").run_next(after="startup")
