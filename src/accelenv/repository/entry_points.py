"""The files at which a repository's programs start."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from accelenv.repository.installable import PROGRAM_GROUPS, Installable
from accelenv.repository.own_modules import OwnModules

_NEVER_RUN = re.compile(
    r"(?i)(^|/)(tests?|testing|unit_?tests?|docs?|(third|3rd)[-_]?party|extern(al)?s?|vendor(ed)?|submodules|deps"
    r"|old|legacy|deprecated|archive)/|(^|/)(setup|conftest|noxfile|versioneer|_\w*)\.py$"
)
_ASIDE = re.compile(r"(?i)(^|/)(examples?|demos?|samples|tutorials?|benchmarks?|contrib|colabs?|web|webui|ui)/")
_MAIN_NAME = re.compile(r"(?i)(\w+_)?(pre_?)?train(ing)?([_-][\w-]+)?\.py|(main|run|fine_?tune)([_-][\w-]+)?\.py")
_FOLDERS_OF_SCRIPTS = ("", "scripts", "src", "bin", "notebooks")


class EntryPoints(NamedTuple):
    main: list[str]  # what the repository is there for
    others: list[str]  # its other scripts and notebooks, and its package's other modules


def find(
    files: Sequence[str], named: Sequence[str], package: Installable, own: OwnModules, path: Sequence[str]
) -> EntryPoints:
    """`named` are the scripts that its instructions run, and `path` the folders that its code is imported from."""
    code = [each for each in files if each.endswith((".py", ".ipynb")) and not _NEVER_RUN.search(each)]
    central = [each for each in code if not _ASIDE.search(each)]
    packages = _packages(files, package, path)
    programs = [
        file
        for group in PROGRAM_GROUPS
        for reference in package.entry_points.get(group, {}).values()
        for folder in path
        for file in list(own.files_of(reference.partition(":")[0].strip(), folder))[-1:]
    ]
    scripts = _nearest(each for each in central if _MAIN_NAME.fullmatch(posixpath.basename(each)))
    named = [each for each in named if not _NEVER_RUN.search(each) or each.endswith("__main__.py")]
    others = [*named, *(each for each in central if posixpath.dirname(each) in (*_FOLDERS_OF_SCRIPTS, *packages))]
    # A training script that lies deeper than the one in the instructions is a side project's.
    if named and scripts and named[0].count("/") < scripts[0].count("/") and not set(named) & set(scripts):
        scripts = []
    main = [*(scripts or named[:1]), *programs, *(f"{each}/__init__.py" for each in packages)]
    python_files = [each for each in central if each.endswith(".py")]
    main = main or _nearest(python_files) or _nearest(central) or _nearest(code)
    return EntryPoints(list(dict.fromkeys(main)), [each for each in dict.fromkeys(others) if each not in main])


def is_side_code(file: str) -> bool:
    """Whether it belongs to tests, docs, examples or another project."""
    return bool(_NEVER_RUN.search(file) or _ASIDE.search(file))


def _packages(files: Sequence[str], package: Installable, path: Sequence[str]) -> list[str]:
    """The folders of what installing the repository would let one import."""
    if not package.name:
        return []
    folders = [posixpath.dirname(each) for each in files if each.endswith("/__init__.py")]
    found = [each for each in folders if posixpath.dirname(each) in path and not is_side_code(f"{each}/")]
    return [each for each in found if posixpath.basename(each).lower() == package.layout.module.lower()] or found


def _nearest(files: Iterable[str]) -> list[str]:
    """Those in the fewest folders."""
    files = list(files)
    depth = min((each.count("/") for each in files), default=0)
    return [each for each in files if each.count("/") == depth]
