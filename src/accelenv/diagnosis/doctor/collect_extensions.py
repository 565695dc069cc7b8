"""Compiled packages that can't be imported: they don't link to torch, lack a system library, or are for NumPy 1."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from accelenv.diagnosis.doctor.facts import AddOn
from accelenv.diagnosis.doctor.library_kinds import DRIVER, GPU_RUNTIME, GPU_SIDE_OF_TORCH, ON_DEMAND, TORCH
from accelenv.environments.inspection import elf
from accelenv.environments.inspection.elf import SharedObject
from accelenv.environments.inspection.linking import Compiled, Linker
from accelenv.environments.inspection.packages import Package
from accelenv.knowledge.add_ons import WITH_KERNELS
from accelenv.knowledge.names import plain_name

# mmcv-lite is meant to have no compiled code. That is a fault only beside these, which import mmcv.ops.
_USE_MMCV_OPS = ("mmdet", "mmdet3d", "mmsegmentation", "mmrotate", "mmyolo")
# Functions, type information and virtual tables in torch's C++ namespaces, and its C interfaces.
_TORCH_SYMBOL = re.compile(rb"_Z(T[VISHW])?N[KRO]*(3c10|2at|5torch|6caffe2)|(aoti_)?torch_|(_Z\d+)?THP[A-Z]")
# How std::string is spelt in a symbol, by the value of _GLIBCXX_USE_CXX11_ABI.
_OLD_STRING, _NEW_STRING = b"Ss", b"NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
_LIKELIEST_FIRST = ("libtorch_cpu.so", "libc10.so", "libtorch_python.so")

# The frameworks are judged by their versions instead, because their files are huge.
_NOT_SEARCHED = re.compile(r"numpy|(lib)?torch|tensorflow|jaxlib|jax-cuda.*|nvidia-.*|triton.*")
# NumPy's headers put these into every module that uses its C API. Only those of NumPy 2 name numpy._core.
# Rust's bindings serve both versions, and join the rest of the module's name to it at run time.
_USES_NUMPY, _KNOWS_NUMPY_2 = b"module compiled against ABI version", b"numpy._core"
_OF_PYTHON_OR_A_FRAMEWORK = re.compile(r"lib(python|tensorflow)")


class _Unresolved(NamedTuple):
    symbols: list[bytes]
    libraries: list[str]


def add_ons(linker: Linker, sites: Sequence[Path], installed: Sequence[Package]) -> list[AddOn]:
    """Whether each package that was compiled against torch would link to the torch that is installed."""
    folder = next((site / "torch" for site in sites if os.path.isfile(site / "torch/__init__.py")), None)
    if folder is None:
        return []
    paths = {str(path) for path in folder.glob("lib/lib*.so")} | set(filter(None, map(linker.find, _LIKELIEST_FIRST)))
    torch = list(linker.binaries(sorted(paths, key=lambda path: os.path.basename(path) not in _LIKELIEST_FIRST)))
    found: list[AddOn] = []
    for compiled in linker.compiled if torch else ():
        if plain_name(compiled.package.name) not in ("torch", "libtorch"):
            with contextlib.suppress(*elf.DAMAGE):  # `accelenv test` reports a damaged file
                found += _examine(compiled, linker, torch)
    return [*found, *_without_code(linker, installed)]


def _examine(compiled: Compiled, linker: Linker, torch: list[SharedObject]) -> Iterator[AddOn]:
    # A package may ship one file for each CUDA, torch or FFmpeg, and choose. Their paths differ only in numbers.
    variants: dict[str, list[_Unresolved]] = {}
    has_gpu_code = False
    for binary in linker.binaries(compiled.paths):
        if any(map(TORCH.match, binary.needed)):
            loaded, missing = linker.load(binary, compiled.paths)
            needed = [name for each in loaded for name in each.needed]
            has_gpu_code |= any(GPU_RUNTIME.match(name) or GPU_SIDE_OF_TORCH.match(name) for name in needed)
            unresolved = _Unresolved(_missing_symbols(loaded, compiled, linker, torch), _unless_a_plug_in(missing))
            variants.setdefault(re.sub(r"\d+", "", binary.path), []).append(unresolved)
    if not variants:
        return
    broken = [group[0] for group in variants.values() if all(each.symbols or each.libraries for each in group)]
    symbols = sorted({symbol for each in broken for symbol in each.symbols})
    yield AddOn(
        compiled.package.name,
        compiled.package.version,
        len(variants),
        len(broken),
        [symbol.decode(errors="replace") for symbol in sorted(symbols, key=len)[:3]],
        sorted({name for each in broken for name in each.libraries}),
        _abi_of_torch_if_other(symbols, torch),
        has_gpu_code,
    )


def _unless_a_plug_in(missing: list[str]) -> list[str]:
    """A file that also needs something like FFmpeg or MPI is loaded only on demand, so what it lacks is no fault."""
    lacking = [name for name in missing if not DRIVER.match(name)]
    return lacking if all(TORCH.match(name) or GPU_RUNTIME.match(name) for name in lacking) else []


def _missing_symbols(
    loaded: list[SharedObject], compiled: Compiled, linker: Linker, torch: list[SharedObject]
) -> list[bytes]:
    wanted = {symbol for each in loaded for symbol in each.undefined() if _TORCH_SYMBOL.match(symbol)}
    missing = [symbol for symbol in wanted if not any(each.defines(symbol) for each in torch)]
    if missing:  # add-ons, too, define things in torch's namespaces
        linked = filter(None, (linker.find(name, each) for each in loaded for name in each.needed))
        for other in linker.binaries([*compiled.paths, *linked]):
            missing = [symbol for symbol in missing if not other.defines(symbol)]
    return missing


def _abi_of_torch_if_other(missing: list[bytes], torch: list[SharedObject]) -> int | None:
    """The ABIs differ if torch has one of the missing functions, but with the other kind of std::string."""
    for abi, theirs, its in ((0, _NEW_STRING, _OLD_STRING), (1, _OLD_STRING, _NEW_STRING)):
        respelt = [symbol.replace(theirs, its) for symbol in missing if theirs in symbol]
        if any(library.defines(symbol) for symbol in respelt for library in torch):
            return abi
    return None


def _without_code(linker: Linker, installed: Sequence[Package]) -> Iterator[AddOn]:
    compiled = {each.package.name for each in linker.compiled}
    for package in installed:
        if package.name not in WITH_KERNELS or package.name in compiled:
            continue
        if package.name == "xformers" and "mslk" in compiled:  # its kernels have moved there
            continue
        # An editable install records none of its files, so nothing can be said of it.
        if any(file.path.endswith("/__init__.py") for file in package.files):
            users = [each.name for each in installed if each.name in _USE_MMCV_OPS and "mmcv" in package.name]
            yield AddOn(package.name, package.version, needed_by=users)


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
