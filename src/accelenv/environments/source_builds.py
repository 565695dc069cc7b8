"""Installing what is not a wheel on an index. Each source is built once for a Python and a torch, and cached.

The compilers come from conda-forge. They live in the cache, not in environments.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from accelenv.base import messages, progress
from accelenv.base.errors import CheckFailed, MachineCannot, SourceUnavailable, Unsolvable
from accelenv.base.lease import Lease
from accelenv.base.processes import usable_cores
from accelenv.base.secrets import hidden
from accelenv.base.textfiles import read_toml
from accelenv.environments import kernels
from accelenv.environments.inspection.packages import site_packages
from accelenv.environments.store import Environment
from accelenv.knowledge.names import package_name
from accelenv.knowledge.platforms import version_numbers
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel
from accelenv.network.downloads import Downloads
from accelenv.network.sources import Sources
from accelenv.tools import cloning, failures, local_sources
from accelenv.tools.conda import Conda
from accelenv.tools.locked_files import LockedFiles
from accelenv.tools.uv import Uv
from accelenv.tools.uv_resolving import StandIn

_USUAL_BUILD_TOOLS = ("setuptools", "wheel", "ninja", "cython", "packaging")  # which old packages use without asking
_LINES_OF_A_FAILURE = 30

_GCC = "12"  # every nvcc of CUDA 12 and 13 accepts it, and so does every torch
_OLDEST_NVCC = 12  # conda-forge has none before it
_OLDEST_ARCHITECTURE = 5.0


def install_all(
    lock: Lock,
    packages: Iterable[Wheel],
    environment: Environment,
    held: Lease,
    sources: Sources,
    stage: Path | None = None,
) -> None:
    """Call it once the wheels are in place, since a build may import them. Plain wheels are passed over.

    With a `stage`, the files go under that folder, to be moved into the environment later.
    """
    builder = _Builder(lock, environment, held, sources)
    # Those that compile come last, as their builds are the likeliest to import the others.
    for package in sorted(packages, key=lambda each: each.build not in ("", "none", "python")):
        if not package.is_plain:
            builder.install(package, stage)


def wheel_file(lock: Lock, package: Wheel, environment: Environment, held: Lease, sources: Sources) -> Path:
    """Fetch or build the wheel of a package that isn't a plain one."""
    return _Builder(lock, environment, held, sources).wheel_file(package)


def evict(packages: Iterable[Wheel], held: Lease) -> None:
    for package in packages:
        shutil.rmtree(held.home.source_cache / "built" / package.name, ignore_errors=True)


class _Builder:
    def __init__(self, lock: Lock, environment: Environment, held: Lease, sources: Sources) -> None:
        self._lock, self._environment, self._held, self._sources = lock, environment, held, sources
        self._uv, self._downloads = Uv(held, sources), Downloads(held, sources)

    def install(self, package: Wheel, stage: Path | None) -> None:
        if package.build == "none":
            folder = self._new_folder()
            StandIn(package.name, package.version).write(folder)
            wheel = next(folder.iterdir())
        else:
            wheel = self.wheel_file(package)
        place: list[str | Path] = ["--python", self._environment.python, *(["--prefix", str(stage)] if stage else [])]
        status, output = self._uv.install_by_path([wheel], self._lock.platform, place)
        if status != 0:
            raise self._uv.failure(output)

    def wheel_file(self, package: Wheel) -> Path:
        wheel = (self._sources.packed_wheels or {}).get(package.name)
        wheel = wheel or (self._built(package) if package.build or package.git else self._file(package))
        if kernels.is_marked(wheel):
            kernels.require_consent(package, self._sources.environ, kernels.NOT_IN_PACK)
            kernels.warn(package, self._lock)
        return wheel

    def _built(self, package: Wheel) -> Path:
        folder = self._held.home.source_cache / "built" / package.name / self._key(package)
        has_consent = kernels.has_consent(package, self._sources.environ)
        usable = [wheel for wheel in folder.glob("*.whl") if has_consent or not kernels.is_marked(wheel)]
        if usable:
            return min(usable, key=kernels.is_marked)
        with progress.step(f"building {package.pin} from source"):
            wheel, lack = self._build(package)
        folder.mkdir(parents=True, exist_ok=True)
        wheel = wheel.replace(folder / (kernels.marked(wheel.name) if lack else wheel.name))
        if lack:  # it is kept first, so that consenting costs no second build
            kernels.require_consent(package, self._sources.environ, lack)
        return wheel

    def _key(self, package: Wheel) -> str:
        """Of everything that changes what the build gives."""
        lock, environ = self._lock, self._sources.environ
        parts = [
            package.sha256,
            package.git,
            lock.platform.name,
            version_numbers(lock.python_version)[:2],
        ]
        if package.build != "python":
            parts.append(lock.distributions.get("numpy", "").partition(".")[0])
        if package.build in ("torch", "cuda"):
            parts += [each.sha256 for each in lock.conda if "torch" in each.provides]
            parts += [each.sha256 for each in lock.wheels if each.name == "torch"]
        if package.build == "cuda" and lock.target.cuda:
            # The last part sets aside the builds of the first release, which may lack their kernels unmarked.
            parts += [_architectures(lock, environ), environ.get("CUDA_HOME", ""), "kernels checked"]
        if package.build != "python":  # how llama-cpp-python and its like are asked for their kernels
            parts += [environ[name] for name in ("CMAKE_ARGS", "SKBUILD_CMAKE_ARGS") if environ.get(name)]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

    def _build(self, package: Wheel) -> tuple[Path, kernels.Lack | None]:
        """The wheel, and why it lacks kernels that the target needs, if it does."""
        environ, folder = self._sources.environ, self._new_folder()
        with_base = [each for each in (self._environment, self._environment.base()) if each]
        sites = [site_packages(each.prefix) for each in with_base]
        cuda = _cuda_of_torch(sites) if package.build == "cuda" and self._lock.target.cuda else ""
        lack = kernels.no_nvcc(cuda) if cuda and not _has_nvcc(cuda, environ) else None
        if lack:
            kernels.require_consent(package, environ, lack)
        variables = {"PATH": environ.get("PATH", "")}
        conda = Conda(self._held, self._sources)
        variables |= _toolchain_variables(package, self._lock, "" if lack else cuda, sites, conda)
        variables["PATH"] = ":".join([*(f"{each.prefix}/bin" for each in with_base), variables["PATH"]])
        variables["MAX_JOBS"] = self._sources.environ.get("MAX_JOBS") or str(min(usable_cores(), 8))
        source = self._source(package)
        build = ["build", "--wheel", "--no-sources", "--out-dir", str(folder), str(source)]
        status, output = 1, ""
        # In isolation, a torch extension would be built for whichever torch is newest.
        if package.build not in ("torch", "cuda"):
            status, output = self._run_uv(*build, variables=variables)
        if status != 0:  # it needs the locked packages, an older setuptools, or a tool that it doesn't declare
            tools = self._new_folder()
            variables |= {"PYTHONPATH": str(tools), "PATH": f"{tools}/bin:{variables['PATH']}"}
            status, second_output = self._install_build_tools(source, tools)
            if status != 0 and isinstance(outage := self._uv.failure(second_output), SourceUnavailable):
                raise outage
            if status == 0:
                status, second_output = self._run_uv(*build, "--no-build-isolation", variables=variables)
            output += second_output
        if status != 0:
            log = self._held.home.source_cache / f"{package.name}-build.log"
            log.parent.mkdir(parents=True, exist_ok=True)
            log.write_text(hidden(output))
            ending = "\n".join(f"  {line}" for line in output.strip().splitlines()[-_LINES_OF_A_FAILURE:])
            raise failures.of_full_disk(output, self._held.home) or CheckFailed(
                f"{package.pin} can't be built from source:\n{ending}",
                f"The whole output is in {log}. If conda-forge has it, `accelenv add --conda {package.name}` needs no "
                "build. Otherwise take another version, or leave it out with "
                f"`accelenv lock --skip {package.name}`.",
            )
        wheel = next(folder.glob("*.whl"))
        return wheel, lack or (kernels.LEFT_OUT if cuda and kernels.are_missing(wheel, source) else None)

    def _install_build_tools(self, source: Path, folder: Path) -> tuple[int, str]:
        """What the build needs and the environment lacks goes into the folder, and never into the environment."""
        locked = self._lock.distributions
        pyproject = source / "pyproject.toml"
        declared = read_toml(pyproject).get("build-system", {}).get("requires", []) if pyproject.exists() else []
        wanted = [
            each for each in (*declared, *_USUAL_BUILD_TOOLS) if package_name(each) not in {*locked, "setuptools"}
        ]
        # Old setup scripts import pkg_resources, and torch before 2.3 a part of it that went sooner.
        is_old_torch = () < version_numbers(locked.get("torch", "")) < (2, 3)
        wanted.append("setuptools<70" if is_old_torch else "setuptools<80")
        excluded = self._new_folder() / "excluded.txt"
        excluded.write_text("\n".join(name for name in ("torch", "numpy") if name in locked))
        return self._run_uv("pip", "install", "--target", str(folder), "--excludes", str(excluded), *wanted)

    def _source(self, package: Wheel) -> Path:
        """A copy that the build may write in."""
        if package.git:
            repository, commit, subfolder = cloning.split_address(package.git)
            return cloning.checkout(self._held, self._sources, repository, commit, with_submodules=True)[0] / subfolder
        path = self._file(package)
        if path.is_file():
            return self._downloads.unpacked(path)
        copy = self._new_folder()
        if links := local_sources.links_left_out(package, self._sources.local_packages):
            messages.warn(f"{package.name} is built without these links: {messages.some_of(links)}.")
        for each in local_sources.files(package, self._sources.local_packages):
            (copy / each.relative_to(path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(each, copy / each.relative_to(path))
        return copy

    def _file(self, package: Wheel) -> Path:
        """The locked file or folder, with its hash checked."""
        if package.path:
            path = self._sources.local_packages / package.path
            if not local_sources.is_as_locked(package, self._sources.local_packages):
                raise CheckFailed(f"{package.path} is not as it was when it was locked.", "Run `accelenv lock`.")
            return path
        return LockedFiles(self._lock, self._held, self._sources).fetch(package)

    def _run_uv(self, *arguments: str, variables: Mapping[str, str] = {}) -> tuple[int, str]:
        words: list[str | Path] = [*arguments, "--python", self._environment.python]
        return self._uv.run(words, self._lock.platform, self._sources.wheels.opened(), build_variables=variables)

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._held.scratch))


def _has_nvcc(cuda: str, environ: Mapping[str, str]) -> bool:
    return version_numbers(cuda) >= (_OLDEST_NVCC,) or os.path.isdir(environ.get("CUDA_HOME", ""))


def _toolchain_variables(package: Wheel, lock: Lock, cuda: str, sites: list[Path], conda: Conda) -> dict[str, str]:
    """What a build needs to find its compilers, with the nvcc for `cuda` if that is given. It needs no GPU."""
    environ, platform = conda.sources.environ, lock.platform
    # The system's compiler sees the system's headers, which a plain C extension may need. A Mac has only its own.
    if package.build in ("", "python") or platform.is_mac or (package.build == "compiler" and shutil.which("c++")):
        return {}
    compilers = [f"gcc={_GCC}", f"gxx={_GCC}", f"sysroot_{platform.name}=2.28"]
    if not cuda:
        return _of_compilers(_toolchain([compilers], lock, conda), environ) | {"FORCE_ONLY_CPU": "1"}
    major = cuda.partition(".")[0]
    if int(major) >= _OLDEST_NVCC:
        choices = [[*compilers, f"cuda-nvcc={each}", "cuda-cudart-dev", "cuda-cccl"] for each in (cuda, major)]
        toolkit = _toolchain(choices, lock, conda)
        found = _of_compilers(toolkit, environ)
    else:
        toolkit, found = Path(environ["CUDA_HOME"]).absolute(), {}
    # torch's headers include those of cuBLAS and others, which its own nvidia-* wheels have brought.
    own = list(toolkit.glob("targets/*"))
    headers = [
        *(folder / "include" for folder in own),
        *(each for site in sites for each in site.glob("nvidia/*/include")),
    ]
    return found | {
        "CUDA_HOME": str(toolkit),
        "FORCE_CUDA": "1",
        "TORCH_CUDA_ARCH_LIST": _architectures(lock, environ),
        "CPATH": ":".join(map(str, headers)),
        "LIBRARY_PATH": ":".join(str(folder / name) for folder in own for name in ("lib", "lib/stubs")),
    }


def _architectures(lock: Lock, environ: Mapping[str, str]) -> str:
    """All that the target serves, so that the build works on any node. The user's own list wins."""
    cuda = lock.target.cuda
    served = [each for each in cuda.architectures if float(each) >= _OLDEST_ARCHITECTURE] if cuda else []
    return environ.get("TORCH_CUDA_ARCH_LIST") or ";".join(served)


def _cuda_of_torch(sites: list[Path]) -> str:
    """Empty if it is built for none. A layer's torch is in its base."""
    text = next((path.read_text() for site in sites for path in site.glob("torch/version.py")), "")
    found = re.search(r"""^cuda\b.*= *['"](\d+\.\d+)""", text, re.MULTILINE)
    return found[1] if found else ""


def _of_compilers(prefix: Path, environ: Mapping[str, str]) -> dict[str, str]:
    programs = prefix / "bin"
    return {"CC": str(programs / "gcc"), "CXX": str(programs / "g++"), "PATH": f"{programs}:{environ.get('PATH', '')}"}


def _toolchain(choices: list[list[str]], lock: Lock, conda: Conda) -> Path:
    """The first of these lists of specs that the channel can meet."""
    prefix = conda.lease.home.source_cache / "tools" / hashlib.sha256(repr(choices).encode()).hexdigest()[:12]
    if (prefix / "complete").exists():
        return prefix
    for specs in choices:
        try:
            packages = conda.solve(lock.platform, ["conda-forge"], specs)
        except Unsolvable:
            continue
        shutil.rmtree(prefix, ignore_errors=True)
        with progress.step(f"installing {', '.join(specs)}") as update:
            conda.install_packages(packages, lock.platform, prefix, update)
        (prefix / "complete").touch()
        return prefix
    raise MachineCannot(
        f"conda-forge doesn't serve {', '.join(choices[-1])} here.", "Ask your mirror's owner for them."
    )
