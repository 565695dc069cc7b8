"""The versions in a Julia project's manifest. Julia isn't started."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_toml
from accelenv.diagnosis.doctor.facts import JuliaProject
from accelenv.knowledge.platforms import version_numbers

_MATTERS = ("CUDA", "cuDNN", "Flux")


def project(folder: Path) -> JuliaProject | None:
    """The project in this folder or the nearest above it, as `julia --project` finds it."""
    for each in (folder, *folder.parents):
        if manifest := _manifest_in(each):
            try:
                return JuliaProject(str(manifest), _versions(read_toml(manifest)))
            except BadInput as error:
                return JuliaProject(str(manifest), problem=error.problem)
        if any(os.path.exists(each / name) for name in ("Project.toml", "JuliaProject.toml", ".git")):
            break
    return None


def _manifest_in(folder: Path) -> Path | None:
    """Julia prefers a manifest that is named for its own version. Which Julia will run is unknown: take the newest."""
    named = [path for stem in ("JuliaManifest", "Manifest") for path in folder.glob(f"{stem}-v[0-9]*.toml")]
    named.sort(key=lambda path: version_numbers(path.stem.partition("-v")[2]), reverse=True)
    return next(filter(os.path.isfile, [*named, folder / "JuliaManifest.toml", folder / "Manifest.toml"]), None)


def _versions(manifest: dict[str, Any]) -> dict[str, str]:
    packages = manifest.get("deps") if "manifest_format" in manifest else manifest  # format 1 has them at the top
    found = {}
    if not isinstance(packages, dict):
        return {}
    for name in _MATTERS:
        match packages.get(name):
            case [{"version": str(version)}, *_]:
                found[name] = version
    return found
