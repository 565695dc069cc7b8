"""Advice for a part of the repository itself that only its build makes."""

from __future__ import annotations

import re

from accelenv.diagnosis.advice.clues import Clues
from accelenv.diagnosis.advice.installing import advice_from, by_hand
from accelenv.diagnosis.answer import Advice
from accelenv.model.remedy import remedy

# How compiled modules are named: _C, nms_cuda, bev_pool_ext, cython_bbox.
COMPILED = re.compile(
    r"(?:^|\.)_[A-Z]\w*$|(?:^|[._])(?:ext|cuda|cpp|cython|cy|cpu|gpu|kernels?)$|\.(?:cython|cpu|gpu)_|\._mask$"
)
_FROM_A_FOLDER = re.compile(r"cannot import name '(\w+)' from (?:partially initialized module )?'([\w.]+)'", re.ASCII)


def not_built(module: str) -> Advice:
    return by_hand(
        f"{module} is compiled code that was never built for this Python. Build it with `pip install"
        " --no-build-isolation -e .` in the folder of its setup.py, with a compiler, and nvcc for GPU code."
        " If it is installed, run from outside its source folder."
    )


def missing_part(clues: Clues) -> Advice | None:
    """`from . import extension` fails as a missing name, and not as a missing module."""
    found = _FROM_A_FOLDER.search(clues.evidence)
    if not found or ("__init__.py" not in clues.evidence + clues.message and "unknown location" not in clues.evidence):
        return None
    module = f"{found[2]}.{found[1]}"
    if clues.known.root and "-packages" not in clues.evidence:
        from accelenv.diagnosis.advice.checkout import Checkout  # it takes long to import

        if builder := Checkout(clues.known.root, clues.project).builder_of(module):
            building = remedy("build", f"the code imports {module}", builder)
            return advice_from(clues, f"{module} is made by the repository's build.", building)
    return not_built(module) if COMPILED.search(module) and "-packages" not in clues.evidence else None
