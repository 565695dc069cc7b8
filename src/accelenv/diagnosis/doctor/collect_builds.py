"""What each framework was built for, and where its GPU libraries would come from."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from accelenv.diagnosis.doctor.facts import Build, LoadedLibrary
from accelenv.environments.inspection import gpu_libraries, linking
from accelenv.knowledge.libraries import OPENED
from accelenv.knowledge.names import ALL_TENSORFLOWS


def builds(
    prefix: Path, sites: list[Path], versions: Mapping[str, str], environ: Mapping[str, str]
) -> dict[str, Build]:
    found = {}
    for name, read in (("torch", _torch), ("torchvision", _torch), ("tensorflow", _tensorflow), ("jax", _jax)):
        if site := next((site for site in sites if os.path.isfile(site / name / "__init__.py")), None):
            found[name], opened = read(site / name, versions)
            if found[name].device in ("cuda", "xpu") and name != "torchvision":
                found[name] = found[name]._replace(libraries=_libraries(name, site, prefix, sites, opened, environ))
    return found


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _torch(folder: Path, versions: Mapping[str, str]) -> tuple[Build, list[str]]:
    values = dict(re.findall(r"""^(\w+)(?::[^=\n]+)? = ['"]?([\w.+]+)""", _text(folder / "version.py"), re.MULTILINE))
    values = {name: value for name, value in values.items() if value != "None"}
    version = values.get("__version__", versions.get(folder.name, "unknown"))
    if "hip" in values:
        return Build(version, "rocm"), []
    if cuda := values.get("cuda"):
        if cuda.isdecimal() and len(cuda) == 5:  # torchvision writes 12.8 as 12080
            cuda = f"{cuda[:2]}.{int(cuda[2:4])}"
        return Build(version, "cuda", cuda, _torch_architectures(folder)), []
    if "xpu" in values or "+xpu" in version:
        return Build(version, "xpu"), []
    return Build(version, "mps" if sys.platform == "darwin" else "cpu"), []


def _torch_architectures(folder: Path) -> list[str]:
    """Find in torch's binary the list that `torch.cuda.get_arch_list()` would return, without importing torch."""
    with contextlib.suppress(OSError, ValueError), (folder / "lib/libtorch_python.so").open("rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as binary:
            listed = max(
                re.findall(rb"\0(sm_\d+[a-z]?(?: (?:sm|compute)_\d+[a-z]?)*)(?=\0)", binary), key=len, default=b""
            )
        return _architectures(listed.decode())
    return []


def _architectures(flags: str) -> list[str]:
    """Turn sm_86 into "8.6", and compute_90 (which is PTX) into "9.0+"."""
    found = []
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", flags):
        suffix = "+" if kind == "compute" else ""
        found.append(f"{major}.{minor}{suffix}")
    return list(dict.fromkeys(found))


def _tensorflow(folder: Path, versions: Mapping[str, str]) -> tuple[Build, list[str]]:
    version = next((versions[name] for name in ALL_TENSORFLOWS if name in versions), "unknown")
    text = _text(folder / "python/platform/build_info.py")
    values = dict(re.findall(r"'(\w+)'[,:] '?([\w.]+)", text))
    if values.get("is_cuda_build") == "True":
        cuda = values.get("cuda_version", "")
        opened = _opened(cuda, values.get("cudnn_version", "*").partition(".")[0])
        return Build(version, "cuda", cuda, _architectures(text)), opened
    if values.get("is_rocm_build") == "True":
        return Build(version, "rocm"), []
    return Build(version, "mps" if "tensorflow-metal" in versions else "cpu"), []


def _jax(folder: Path, versions: Mapping[str, str]) -> tuple[Build, list[str]]:
    version = versions.get("jax", "unknown")
    plugins = [path.name for path in folder.parent.glob("jax_plugins/*")]
    if found := re.search(r"cuda(\d\d)", " ".join([*plugins, versions.get("jaxlib", "")])):
        return Build(version, "cuda", found[1]), _opened(found[1], "*")
    return Build(version, "rocm" if any("rocm" in name for name in plugins) else "cpu"), []


def _opened(cuda: str, cudnn: str) -> list[str]:
    return [f"lib{name}" for name in (*OPENED.get(cuda[:2], ()), f"cudnn.so.{cudnn}")]


def _libraries(
    framework: str, site: Path, prefix: Path, sites: list[Path], opened: list[str], environ: Mapping[str, str]
) -> list[LoadedLibrary]:
    library_path = [os.path.normpath(each) for each in environ.get("LD_LIBRARY_PATH", "").split(":") if each]
    own = [str(folder) for each in sites for folder in sorted(each.glob("nvidia/*/lib"))]
    own += [str(site / "torch/lib"), str(prefix / "lib")]
    # torch and JAX fall back to loading the environment's libraries by full path. TensorFlow relies on the linker.
    last_resort = linking.system_folders() if framework == "tensorflow" else own + linking.system_folders()
    found = []
    resolved = gpu_libraries.resolve(framework, site, prefix, library_path, opened, last_resort)
    for each in gpu_libraries.without_plain_names(resolved):
        copy = next(gpu_libraries.matches(each.name, own), None)
        is_other = copy and not (each.path and os.path.getsize(copy) == os.path.getsize(each.path))
        by_variable = bool(each.path) and os.path.dirname(each.path or "") in library_path
        found.append(LoadedLibrary(each.name, each.needed_by, each.path, copy if is_other else None, by_variable))
    return found
