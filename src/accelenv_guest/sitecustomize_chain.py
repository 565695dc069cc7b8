"""Lets several sitecustomize modules run in one Python, which by itself runs only the first that it finds.

accelenv has two, in startup/ and hide_mps/, and the environment may have its own. A program can start any Python with
our folders on its path, so this module must work in old versions of Python 3 too.
"""

import importlib.machinery
import os
import sys

_already_run: "set[str]" = set()


def run_next(after: str) -> None:
    """Run the next sitecustomize on the path. `after` names the folder of accelenv_guest whose own has just run."""
    # Folders are compared by their ending, because nested commands can put two copies of accelenv on the path.
    _already_run.add(os.path.join("accelenv_guest", after))
    remaining = [folder for folder in sys.path if not os.path.abspath(folder).endswith(tuple(_already_run))]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", remaining)
    if spec and spec.loader:
        from importlib.util import module_from_spec  # slow, and seldom needed

        sys.modules[spec.name] = module = module_from_spec(spec)
        spec.loader.exec_module(module)
