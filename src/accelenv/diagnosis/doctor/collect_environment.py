"""Facts about a Python environment, from its metadata and binaries. Nothing in it is imported."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from accelenv.diagnosis.doctor import collect_add_ons, collect_builds, collect_extensions
from accelenv.diagnosis.doctor.facts import EnvironmentFacts, Interpreter, Overwritten
from accelenv.environments.inspection import elf, files, linking, packages, versions
from accelenv.environments.inspection.gpu_libraries import GPU_LIBRARY
from accelenv.environments.inspection.packages import Package
from accelenv.knowledge.names import canonical_name, plain_name
from accelenv.knowledge.platforms import version_numbers
from accelenv.runtimes import probes

_MATTERS = re.compile(
    r"torch(vision|audio)?|triton.*|tensorflow(-metal)?|jax(lib|-cuda\d+-\w+|-metal)?|numpy"
    r"|keras|tf-keras|transformers|intel-extension-for-pytorch|nvidia-.*"
)


def environment(python: str, environ: Mapping[str, str]) -> EnvironmentFacts:
    answer = probes.ask(python, "describe_python.py", environ)
    prefix = Path(answer["prefix"])
    # Keep the first name of each folder. conda has two names for site-packages, and some systems link lib64 to lib.
    sites = list({os.path.realpath(folder): Path(folder) for folder in reversed(answer["folders"])}.values())[::-1]
    installed = packages.installed(prefix, sites)
    found, requirements = _metadata(sites)
    facts = EnvironmentFacts(
        Interpreter(python, answer["version"], answer["machine"]),
        collect_builds.builds(prefix, sites, found, environ),
        found,
        requirements,
        _overwritten(installed),
        _deleted_libraries(prefix, installed),
        versions.cuda_majors(installed),
        _keras_json_backend(environ),
    )
    if sys.platform != "linux":  # only ELF files are read
        return facts
    visible = _first_copies(installed)
    linker = linking.Linker(prefix, visible, _library_folders(python, sites, environ), answer["machine"])
    has_numpy_2 = version_numbers(found.get("numpy", "0")) >= (2,)
    return facts._replace(
        add_ons=collect_add_ons.add_ons(linker, sites, visible),
        built_for_numpy_1=collect_extensions.built_for_numpy_1(linker) if has_numpy_2 else {},
        missing_system_libraries=collect_extensions.missing_system_libraries(linker),
    )


def _first_copies(installed: list[Package]) -> list[Package]:
    """A wheel hides its namesakes that come later on the path."""
    first: dict[tuple[str, str], Package] = {}
    for package in installed:
        first.setdefault((package.kind, package.name), package)
    return list(first.values())


def _library_folders(python: str, sites: list[Path], environ: Mapping[str, str]) -> list[str]:
    """Where a module finds libraries besides its own search path. conda's Python lends it the prefix's lib folder."""
    interpreter = elf.read(os.path.realpath(python))
    return [
        *(interpreter.search_path() if interpreter else ()),
        *filter(None, environ.get("LD_LIBRARY_PATH", "").split(":")),
        *(str(site / "torch/lib") for site in sites),
        *linking.system_folders(),
    ]


def _matters(name: str) -> bool:
    return bool(_MATTERS.fullmatch(plain_name(name)))


def _metadata(sites: list[Path]) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Return the versions and requirements of the relevant packages. As in an import, the first copy found wins."""
    found: dict[str, str] = {}
    requirements = {}
    for folder in (each for site in sites for each in sorted(site.glob("*-info"))):
        name = canonical_name(folder.name.partition("-")[0])
        if name in found or not _matters(name):
            continue
        with contextlib.suppress(OSError):
            file = folder / ("METADATA" if folder.suffix == ".dist-info" else "PKG-INFO")
            headers = file.read_text(encoding="utf-8", errors="replace").partition("\n\n")[0]
            if version := re.search(r"^Version: *(\S+)", headers, re.MULTILINE):
                found[name] = version[1]
                # Skip requirements with a marker, which are usually for an extra or another platform.
                asked = re.findall(r"^Requires-Dist: *(([\w.-]+)[^;\n]*)$", headers, re.MULTILINE)
                requirements[name] = [line for line, other in asked if _matters(canonical_name(other))]
    return found, {name: lines for name, lines in requirements.items() if lines}


def _overwritten(installed: list[Package]) -> list[Overwritten]:
    by_packages = defaultdict(list)
    for collision in files.collisions(installed):
        if collision.is_code:
            by_packages[tuple(collision.packages)].append(collision.path)
    return [
        Overwritten(list(names), len(paths), sorted(paths, key=lambda path: path.endswith(".py"))[:3])
        for names, paths in by_packages.items()
    ]


def _deleted_libraries(prefix: Path, installed: list[Package]) -> dict[str, str]:
    return {
        name: package.name
        for package in installed
        for file in package.files
        if ".so" in file.path
        and GPU_LIBRARY.match(name := os.path.basename(file.path))
        and not os.path.lexists(prefix / file.path)
    }


def _keras_json_backend(environ: Mapping[str, str]) -> str | None:
    """Read the backend from keras.json. Like Keras, ignore the file if it has a byte order mark."""
    folder = environ.get("KERAS_HOME") or os.path.join(environ.get("HOME") or os.path.expanduser("~"), ".keras")
    try:
        return str(json.loads(Path(folder, "keras.json").read_text(encoding="utf-8"))["backend"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
