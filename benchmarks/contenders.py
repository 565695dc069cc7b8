"""The tools that speed.py compares, each set up to install the versions of one accelenv lock."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import tomli_w
from timing import ROOT, Command, timed
from uv import find_uv_bin

from accelenv.base import lease, resources
from accelenv.base.home import Home
from accelenv.model.lock import Lock
from accelenv.network.sources import Sources
from accelenv.tools.conda import Conda

PIXI = "pixi=0.69"
FRAMEWORKS = ("torch", "tensorflow", "jax", "keras")
ONLY_FROM_CONDA = ("torch", "torchvision")  # PyPI's x86-64 torch is a CUDA build, several times as large


class Contender(NamedTuple):
    name: str
    folder: Path  # holds its environment and all its caches. Its commands run here
    inputs: Sequence[Path]  # the specs and locks that are copied into the emptied folder
    install: Command
    run: Command  # what goes before a command
    variables: dict[str, str]
    frameworks: Sequence[str] = FRAMEWORKS


class Setting(NamedTuple):
    lock: Lock
    sources: Sources  # every tool gets the same mirrors
    scratch: Path
    tools: Path  # a bin folder with pixi, and with the lock's Python for uv

    def folders(self, name: str) -> tuple[Path, Path]:
        """One for locking, which isn't timed, and one for the timed work."""
        (self.scratch / f"{name}-lock").mkdir()
        return self.scratch / f"{name}-lock", self.scratch / name


def install_tools(lock: Lock, sources: Sources, scratch: Path) -> Path:
    specs, platform = [PIXI, f"python={lock.python_version}"], lock.platform
    with lease.hold(Home(scratch / "tools-home")) as held:
        conda = Conda(held, sources)
        packages = conda.solve(platform, ["conda-forge"], specs, known=lock.conda)
        conda.install_packages(packages, platform, scratch / "tools", lambda detail: None)
    return scratch / "tools/bin"


def accelenv(setting: Setting) -> Contender:
    """Installed from a wheel into an environment of its own. Like its peers, it works in a project."""
    locking, folder = setting.folders("accelenv")
    kit = setting.scratch / "accelenv-kit"
    timed([sys.executable, "-m", "venv", "--without-pip", kit])
    timed([sys.executable, "-m", "pip", "--python", kit / "bin/python", "install", "--no-cache-dir", ROOT])
    program, target = kit / "bin/accelenv", setting.lock.target.name
    timed([program, "init", "--target", target], {"ACCELENV_HOME": str(locking / ".home")}, locking)
    packages = (*setting.lock.conda, *setting.lock.wheels)
    _require_same_files(locking / "accelenv.lock", {each.name: each.sha256 for each in packages})
    inputs, variables = [locking / "pyproject.toml", locking / "accelenv.lock"], {"ACCELENV_HOME": str(folder / "home")}
    return Contender("accelenv", folder, inputs, [program, "install"], [program, "run", "--"], variables)


def pixi(setting: Setting) -> Contender:
    lock, program = setting.lock, setting.tools / "pixi"
    locking, folder = setting.folders("pixi")
    main, *extras = (index.url for index in setting.sources.wheels.in_order())
    channel = setting.sources.conda.address("conda-forge")
    # pixi would download this map of conda's names to PyPI's.
    names = locking / "names.json"
    names.write_text(json.dumps({each.name: next(iter(each.provides), None) for each in lock.conda}))
    manifest = {
        "workspace": {
            "name": "bench",
            "channels": [channel],
            "platforms": [lock.platform.name],
            "conda-pypi-map": {channel: str(names)},
        },
        "dependencies": {each.name: {"version": f"=={each.version}", "build": each.build} for each in lock.conda},
        "pypi-dependencies": {wheel.name: f"=={wheel.version}" for wheel in lock.wheels},
        "pypi-options": {"index-url": main, "extra-index-urls": extras, "index-strategy": "unsafe-best-match"},
    }
    (locking / "pixi.toml").write_text(tomli_w.dumps(manifest))

    def variables(root: Path) -> dict[str, str]:
        own = {"PIXI_HOME": str(root / "home"), "PIXI_CACHE_DIR": str(root / "cache"), "PIXI_TLS_ROOT_CERTS": "system"}
        return setting.sources.conda_network.variables(locking) | own

    timed([program, "lock"], variables(locking), locking)
    _require_same_files(locking / "pixi.lock", {each.name: each.sha256 for each in lock.conda})
    inputs = [locking / "pixi.toml", locking / "pixi.lock"]
    return Contender("pixi", folder, inputs, [program, "install", "--locked"], [program, "run"], variables(folder))


def uv(setting: Setting) -> Contender:
    """Less work than the others': uv is given a Python, and installs neither torch nor torchvision."""
    lock, program = setting.lock, find_uv_bin()
    locking, folder = setting.folders("uv")
    main, *extras = (index.url for index in setting.sources.wheels.in_order())
    pins = [f"{name}=={version}" for name, version in lock.distributions.items() if name not in ONLY_FROM_CONDA]
    platform = lock.platform
    manifest = {
        "project": {
            "name": "bench",
            "version": "0",
            "requires-python": f"=={lock.python_version}",
            "dependencies": pins,
        },
        "tool": {
            "uv": {
                "index": [*({"url": url} for url in extras), {"url": main, "default": True}],
                "index-strategy": "unsafe-best-match",
                "environments": [
                    f"platform_system == '{platform.system}' and platform_machine == '{platform.processor}'"
                ],
                "no-build": True,
            }
        },
    }
    (locking / "pyproject.toml").write_text(tomli_w.dumps(manifest))

    def variables(root: Path) -> dict[str, str]:
        own = {"UV_CACHE_DIR": str(root / "cache"), "UV_PYTHON": str(setting.tools / "python"), "KERAS_BACKEND": "jax"}
        return setting.sources.wheel_network.variables(locking) | own

    timed([program, "lock"], variables(locking), locking)
    _require_same_files(locking / "uv.lock", {wheel.name: wheel.sha256 for wheel in lock.wheels})
    inputs, frameworks = [locking / "pyproject.toml", locking / "uv.lock"], FRAMEWORKS[1:]
    install = [program, "sync", "--locked"]
    return Contender("uv, without torch", folder, inputs, install, [program, "run"], variables(folder), frameworks)


def micromamba(setting: Setting) -> Contender:
    """It has no lock for wheels, so it solves the target's environment.yml, and may take newer versions."""
    program = shutil.which("micromamba") or sys.exit("To compare with micromamba, put it on PATH.")
    spec = resources.TARGETS / setting.lock.target.name / setting.lock.platform.name / "environment.yml"
    folder = setting.scratch / "micromamba"
    variables = {
        "MAMBA_ROOT_PREFIX": str(folder / "root"),
        "CONDA_PKGS_DIRS": str(folder / "pkgs"),
        "PIP_CACHE_DIR": str(folder / "pip"),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "MAMBA_REGISTER_ENVS": "false",
    }
    install = [program, "create", "--yes", "--quiet", "--prefix", folder / "env", "--file", spec.name]
    return Contender("micromamba", folder, [spec], install, [program, "run", "--prefix", folder / "env"], variables)


def _require_same_files(peers_lock: Path, hashes: dict[str, str]) -> None:
    text = peers_lock.read_text()
    if others := [name for name, sha256 in hashes.items() if sha256 not in text]:
        sys.exit(f"{peers_lock.name} names other files than accelenv's lock for {', '.join(others)}.")


PEERS: dict[str, Callable[[Setting], Contender]] = {"pixi": pixi, "uv": uv, "micromamba": micromamba}
