"""Which GPU libraries each framework loads, and where the dynamic linker would find them."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelenv.environments.inspection import elf

# The driver's libraries (libcuda, libnvidia-ml, libze_loader) aren't listed, because they come from the system.
GPU_LIBRARY = re.compile(
    r"lib(cu(dart|blas|dnn|fft|file|pti|rand|solver|sparse)|nccl|nv(rtc|JitLink|shmem|ToolsExt)"
    r"|sycl|ur_|mkl_sycl|ccl|pti_view)[\w-]*\.so"
)

_BINARIES = {
    "torch": ("torch/lib/*.so", "torchvision/*.so"),
    "tensorflow": ("tensorflow/libtensorflow_*.so*",),
    "jax": ("jax_plugins/*/*.so", "jax_cuda*_plugin/*.so"),
}

_HASH = re.compile(r"-[0-9a-f]{8}(?=\.so)")  # of a bundled library, such as libcudart-80664282.so.10.2 in torch 1.6


@dataclass(frozen=True)
class Library:
    name: str
    needed_by: str
    path: str | None  # None when nothing in the environment or on the search path has it
    inside: bool  # whether `path` is inside the environment


def resolve(
    framework: str,
    site: Path,
    prefix: Path,
    search_path: Sequence[str],
    opened: Sequence[str],
    last_resort: Sequence[str] = (),
) -> list[Library]:
    """Locate the GPU libraries that the framework links to, and those in `opened`, which it loads at run time."""
    found: dict[str, Library] = {}

    def folders_of(binary: str) -> list[str]:
        shared = elf.read(binary)
        own = shared.search_path() if shared else []
        # The linker looks in an RPATH before the search path, and in a RUNPATH after it.
        first, then = (search_path, own) if shared and shared.has_runpath else (own, search_path)
        return [*first, *then, *last_resort]

    def note(name: str, needed_by: str, path: str | None) -> None:
        if name not in found:
            inside = path is not None and Path(path).resolve().is_relative_to(prefix.resolve())
            found[name] = Library(name, needed_by, path, inside)
            if path:
                follow(path)

    def follow(binary: str) -> None:
        shared = elf.read(binary)  # the check of file contents reports a broken one
        for name in filter(GPU_LIBRARY.match, shared.needed if shared else ()):
            if name not in found:
                note(name, os.path.basename(binary), next(matches(name, folders_of(binary)), None))

    binaries = [str(binary) for pattern in _BINARIES[framework] for binary in sorted(site.glob(pattern))]
    for binary in binaries:
        follow(binary)
    # A target must have the `opened` libraries on its search path. Other environments, which come with a
    # `last_resort`, may have them in any folder that one of the binaries searches.
    folders = search_path
    if last_resort:
        folders = list(dict.fromkeys(each for binary in binaries for each in folders_of(binary)))
    for pattern in opened:
        if not fnmatch.filter(found, pattern):
            path = next(matches(pattern, folders), None)
            note(os.path.basename(path) if path else pattern.removesuffix(".*"), framework, path)
    return list(found.values())


def matches(pattern: str, folders: Sequence[str]) -> Iterator[str]:
    for folder in folders:
        yield from (os.path.normpath(path) for path in sorted(Path(folder).glob(pattern)) if path.exists())


def without_plain_names(libraries: list[Library]) -> list[Library]:
    """Drop a library's plain name where its bundled copy is loaded anyway.

    Old torchvision asks for the plain name. No such file exists, but the linker takes the copy that torch has loaded.
    """
    served = {_HASH.sub("", each.name) for each in libraries if each.path and _HASH.search(each.name)}
    return [each for each in libraries if each.name not in served]
