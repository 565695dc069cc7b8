"""What a package's build does with and without CUDA, told from its sources.

Its setup.py is run with stand-ins, as for its requirements. They act as torch does on such a machine.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from accelenv.base.textfiles import read_text
from accelenv.repository import setup_call

_CMAKE_WITH_CUDA = re.compile(r"(?mi)^(project|enable_language) *\([^)]*\sCUDA\b|^enable_language *\(CUDA\b")


def needs_cuda(folder: Path) -> bool:
    """Of a package that has CUDA files. False for one that falls back to the CPU by itself."""
    if answer := _rehearsed(folder, has_cuda=False):
        if any(re.search("cuda|nvcc", problem, re.IGNORECASE) for problem in answer.get("problems", ())):
            return True
        script = read_text(folder / "setup.py")
        if answer.get("extensions") is None and "CUDAExtension" in script:  # the run didn't get that far
            return "CppExtension" not in script
        return False
    cmake = folder / "CMakeLists.txt"
    return cmake.is_file() and bool(_CMAKE_WITH_CUDA.search(read_text(cmake)))


def builds_nothing(folder: Path, *, has_cuda: bool) -> bool:
    """Some packages compile their kernels only with CUDA, or only when a variable of their own asks for it."""
    answer = _rehearsed(folder, has_cuda=has_cuda)
    return answer.get("extensions") == 0 and not answer["problems"]


def _rehearsed(folder: Path, *, has_cuda: bool) -> dict[str, Any]:
    """Empty without a setup.py. The user's variables play no part, so every machine gets the same answer."""
    script = folder / "setup.py"
    text = read_text(script) if script.is_file() else ""
    if not setup_call.is_packaging(text):
        return {}
    variables = {"STAND_IN_HAS_CUDA": str(int(has_cuda)), "FORCE_CUDA" if has_cuda else "FORCE_ONLY_CPU": "1"}
    return setup_call.recorded(script, text, variables)
