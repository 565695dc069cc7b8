"""Compares the packages that the frameworks need with what pip and conda recorded of them.

For an image this runs as a script in the image's own Python. So it, and all that it imports, may use only the standard
library of Python 3.9.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[3]))

from accelenv.environments.inspection import files, packages
from accelenv.environments.inspection.packages import Package
from accelenv.knowledge.names import canonical_name

_METADATA = re.compile(r"/site-packages/([^/-]+)-[^/]*\.(?:dist|egg)-info(?:/|$)")
_INSTALLERS = {"pip", "wheel"}  # conda lists them as needs of Python, which runs without them


def examine(prefix: str, folders: Sequence[str], needed: Collection[str]) -> dict[str, Any]:
    """`folders` is that Python's sys.path, and `needed` names the distributions to examine."""
    root = Path(os.path.realpath(prefix))
    sites = list(dict.fromkeys(Path(os.path.realpath(folder)) for folder in folders))
    installed = packages.installed(root, sites)
    present = {canonical_name(each.name.partition("-")[0]) for site in sites for each in site.glob("*-info")}
    conda = {each.name: _by_hash_alone(each) for each in installed if each.kind == "conda"}
    replaced = {name for name, each in conda.items() if _is_replaced(each, root, present)}
    from_conda = {dist: name for name, each in conda.items() if name not in replaced for dist in _provided(each)}

    roots = [from_conda[name] for name in needed if name in from_conda] + ["python"] * ("python" in conda)
    reached, absent = _with_conda_dependencies(roots, root)
    examined = [conda[name] for name in sorted(reached - replaced) if name in conda]
    examined += [each for each in installed if each.kind == "wheel" and each.name in needed]
    return {
        "examined": len(examined),
        "damaged": [asdict(each) for each in files.damaged(root, examined, read_contents=True)],
        "collisions": [asdict(each) for each in files.collisions(examined)],
        "from_conda": sorted(from_conda),
        "replaced": sorted(replaced & reached),
        "absent": [[name, other] for name, other in absent if canonical_name(other) not in present],
    }


def _by_hash_alone(package: Package) -> Package:
    """micromamba records the size that a file had before the prefix was written into it. Its hash is right."""
    return replace(package, files=[file._replace(size=None) if file.sha256 else file for file in package.files])


def _provided(package: Package) -> set[str]:
    """The distributions that a conda package brings, as pytorch brings torch."""
    matches = (_METADATA.search(file.path) for file in package.files if "-info" in file.path)
    return {canonical_name(match[1]) for match in matches if match}


def _is_replaced(package: Package, root: Path, present: Collection[str]) -> bool:
    """Whether pip has put another build in the place of a conda package. conda's record then stays, and is wrong."""
    provided = _provided(package)
    if not provided or not all(name in present for name in provided):
        return False
    metadata = [
        file for file in package.files if _METADATA.search(file.path) and file.path.endswith(("INSTALLER", "-INFO"))
    ]
    return bool(files.damaged(root, [Package("conda", package.name, "", metadata)], read_contents=True))


def _with_conda_dependencies(names: Sequence[str], root: Path) -> tuple[set[str], list[tuple[str, str]]]:
    """Return these conda packages with all that they need, and each package that needs an absent one, with that."""
    records = {path.name.rsplit("-", 2)[0]: path for path in root.glob("conda-meta/*.json")}
    reached, absent, waiting = set(), [], list(names)
    while waiting:
        if (name := waiting.pop()) in reached:
            continue
        reached.add(name)
        with contextlib.suppress(OSError, ValueError, KeyError):
            for entry in json.loads(records[name].read_bytes())["depends"]:
                other = re.split(r"[^\w.+-]", entry)[0]
                if other.startswith("__") or other in _INSTALLERS:  # the former describe the machine
                    continue
                if other in records:
                    waiting.append(other)
                elif "when=" not in entry:
                    absent.append((name, other))
    return reached, sorted(absent)


if __name__ == "__main__":
    print("\n" + json.dumps(examine(**json.loads(sys.argv[1]))))
