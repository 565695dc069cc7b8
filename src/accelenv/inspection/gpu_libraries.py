"""Which GPU libraries each framework loads, and where the dynamic linker would find them."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

# The driver's own (libcuda, libnvidia-ml, libze_loader) are absent: they must come from the system.
GPU_LIBRARY = re.compile(
    r"lib(cu(dart|blas|dnn|fft|file|pti|rand|solver|sparse)|nccl|nv(rtc|JitLink|shmem|ToolsExt)"
    r"|sycl|ur_|mkl_sycl|ccl|pti_view)[\w-]*\.so"
)

_BINARIES = {
    "torch": ("torch/lib/*.so", "torchvision/*.so"),
    "tensorflow": ("tensorflow/libtensorflow_*.so*",),
    "jax": ("jax_plugins/*/*.so", "jax_cuda*_plugin/*.so"),
}
# Opened by name at run time, so no ELF header lists them.
_CUDNN = ["cudnn"] + [
    f"cudnn_{part}"
    for part in ("graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled")
]
_XLA = ["cudart", "cublas", "cublasLt", "cufft", "cusolver", "cusparse", "cupti", "nccl", "nvJitLink", "nvrtc"]
_OPENED_ON_CUDA = {
    "torch": [*_CUDNN, "nvrtc", "nvrtc-builtins", "cusolver"],
    "tensorflow": [*_CUDNN, *_XLA, "curand"],
    "jax": [*_CUDNN, *_XLA],
}


@dataclass(frozen=True)
class Library:
    name: str
    needed_by: str
    path: str | None  # None when nothing in the environment or on the search path has it
    inside: bool


@dataclass(frozen=True)
class _Dynamic:
    needed: list[str]
    rpath: list[str]
    runpath: list[str]


def of_framework(framework: str, device: str, site: Path, prefix: Path, search_path: list[str]) -> list[Library]:
    """`search_path` is LD_LIBRARY_PATH as the framework will see it."""
    found: dict[str, Library] = {}

    def note(name: str, needed_by: str, path: str | None) -> None:
        if name not in found:
            inside = path is not None and Path(path).resolve().is_relative_to(prefix.resolve())
            found[name] = Library(name, needed_by, path, inside)
            if path:
                follow(path)

    def follow(binary: str) -> None:
        dynamic = _dynamic_section(binary)
        folders = [*([] if dynamic.runpath else dynamic.rpath), *search_path, *dynamic.runpath]
        for name in filter(GPU_LIBRARY.match, dynamic.needed):
            note(name, os.path.basename(binary), next(_matches(name, folders), None))

    for pattern in _BINARIES[framework]:
        for binary in sorted(site.glob(pattern)):
            follow(str(binary))
    for stem in _OPENED_ON_CUDA[framework] if device == "cuda" else ():
        if not any(name.startswith(f"lib{stem}.so") for name in found):
            path = next(_matches(f"lib{stem}.so.*", search_path), None)
            note(os.path.basename(path) if path else f"lib{stem}.so", framework, path)
    return list(found.values())


def _matches(pattern: str, folders: list[str]) -> Iterator[str]:
    for folder in folders:
        yield from (os.path.normpath(path) for path in sorted(Path(folder).glob(pattern)) if path.exists())


def _dynamic_section(path: str) -> _Dynamic:
    status = os.stat(path)
    return _read_dynamic_section(path, status.st_ino, status.st_mtime_ns)


@functools.cache
def _read_dynamic_section(path: str, *identity: int) -> _Dynamic:
    values: dict[str, list[str]] = {"needed": [], "rpath": [], "runpath": []}
    try:
        with open(path, "rb") as file:
            for segment in ELFFile(file).iter_segments("PT_DYNAMIC"):
                for tag in segment.iter_tags():  # type: ignore[attr-defined]
                    for key, found in values.items():
                        found += getattr(tag, key).split(":") if hasattr(tag, key) else []
    except (OSError, ELFError):
        pass  # the check of file contents reports a broken binary
    origin = os.path.dirname(path)
    rpath, runpath = (
        [re.sub(r"\$\{?ORIGIN\}?", lambda _: origin, folder) for folder in values[key] if folder]
        for key in ("rpath", "runpath")
    )
    return _Dynamic(values["needed"], rpath, runpath)
