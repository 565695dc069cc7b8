"""Compiled packages that can't be imported: for want of a system library, or because they were built for NumPy 1."""

from __future__ import annotations

import contextlib
import re

from accelenv.diagnosis.doctor.library_kinds import DRIVER, GPU_RUNTIME, ON_DEMAND, TORCH
from accelenv.environments.inspection import elf
from accelenv.environments.inspection.linking import Compiled, Linker
from accelenv.knowledge.names import plain_name

# The frameworks are judged by their versions instead, because their files are huge.
_NOT_SEARCHED = re.compile(r"numpy|(lib)?torch|tensorflow|jaxlib|jax-cuda.*|nvidia-.*|triton.*")
# NumPy's headers put these into every module that uses its C API. Only those of NumPy 2 name numpy._core.
# Rust's bindings serve both versions, and join the rest of the module's name to it at run time.
_USES_NUMPY, _KNOWS_NUMPY_2 = b"module compiled against ABI version", b"numpy._core"
_OF_PYTHON_OR_A_FRAMEWORK = re.compile(r"lib(python|tensorflow)")


def missing_system_libraries(linker: Linker) -> dict[str, list[str]]:
    """For each package, the libraries that are missing and without which none of its modules loads."""
    if not linker.find("libc.so.6"):  # as on NixOS, where libraries are found in ways that aren't known here
        return {}
    found = {}
    for compiled in linker.compiled:
        with contextlib.suppress(*elf.DAMAGE):  # `accelenv test` reports a damaged file
            if missing := _lacked_by_all(compiled, linker):
                found[compiled.package.name] = sorted(missing)
    return found


def _lacked_by_all(compiled: Compiled, linker: Linker) -> set[str]:
    """What only some modules lack belongs to an optional part, and so do plug-ins that aren't modules, such as Qt's."""
    common: set[str] | None = None
    for module in linker.modules(compiled.paths):
        missing = set(filter(_is_of_the_system, linker.load(module, compiled.paths)[1]))
        common = missing if common is None else common & missing
        if not common:
            break
    return common or set()


def _is_of_the_system(library: str) -> bool:
    return not any(kind.match(library) for kind in (TORCH, GPU_RUNTIME, DRIVER, ON_DEMAND, _OF_PYTHON_OR_A_FRAMEWORK))


def built_for_numpy_1(linker: Linker) -> dict[str, str]:
    """The names and versions of the packages whose modules were compiled with NumPy 1's headers."""
    found = {}
    for package, paths in linker.compiled:
        if _NOT_SEARCHED.fullmatch(plain_name(package.name)):
            continue
        with contextlib.suppress(*elf.DAMAGE):
            # One build makes all of a package's modules, so the first that uses NumPy speaks for the rest.
            user = next((module for module in linker.modules(paths) if module.has_constant(_USES_NUMPY)), None)
            if user and not user.has_constant(_KNOWS_NUMPY_2):
                found[package.name] = package.version
    return found
