"""Choosing the files that a repository's own users would install from. Nothing is run."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from accelenv.base.textfiles import read_text
from accelenv.knowledge.packages import PYPI_NAMES
from accelenv.model.requirement import Requirement
from accelenv.model.targets import BACKENDS
from accelenv.repository import candidates, lines, package
from accelenv.repository.candidates import Candidate
from accelenv.repository.contents import Item, relative

_MOST_TRUSTED_FIRST = ("pixi", "pyproject", "conda", "requirements", "setup", "Pipfile")

# Words in a path that mark a file as not what the code needs to run here.
_SIDE_WORDS = re.compile(
    r"dev|devel|develop|development|tests?|testing|docs?|documentation|readthedocs|rtd|lint|linting|style|typing|ci"
    r"|build|release|optional|extras?|examples?|demos?|benchmarks?|tutorials?|constraints?|old|legacy|binder"
    r"|win|windows|mac|macos|osx|m1|mps|rocm|amd|xpu|tpu|npu|jetson"
)
_PLAIN_WORDS = {"requirements", "requirement", "reqs", "req", "environment", "env", "conda", "pip", "dependencies"}
_MAIN_WORDS = {"base", "main", "core", "common", "runtime", "default", "prod", "production", "install"}
_GPU_WORDS = {"linux", "gpu", "cuda"}
_USUAL_NAMES = ("requirements.txt", "environment.yml", "setup.py")
_SETUP_FOLDER = re.compile(r"(?i)(docker|conda|envs?|environments?|setup|install)/")

# For comparing two files. A file isn't worth taking for the sake of these tools.
_TOOLS = re.compile(
    r"pip|setuptools|wheel|build|twine|pytest.*|coverage|tox|nox|black|isort|flake8.*|ruff|pylint|mypy|pre-commit"
    r"|sphinx.*|mkdocs.*"
)


class Discovery(NamedTuple):
    taken: list[str]  # what `init` reads by default
    left: list[str]  # the other dependency files, except those that a taken file includes


def discover(root: Path) -> Discovery:
    root = root.absolute()
    found = list(candidates.in_folder(root, root))
    taken = _choice(found, root)
    if not any(_is_main(each) and _asks_for_packages(each) for each in found):
        below = [list(candidates.in_folder(folder, root)) for folder in candidates.folders_below(root)]
        found += [each for files in below for each in files]
        taken += _clear_choice([_choice(files, root) for files in below])
    left = {each.name for each in found} - _read_with(taken, root)
    return Discovery([each.name for each in taken], sorted(left))


def _clear_choice(choices: list[list[Candidate]]) -> list[Candidate]:
    """Of the choices in several folders: the only one in a folder such as docker/, else the only nearest one."""
    choices = [choice for choice in choices if any(map(_asks_for_packages, choice))]
    ranks = [(not _SETUP_FOLDER.match(choice[0].name), choice[0].name.count("/")) for choice in choices]
    return choices[ranks.index(min(ranks))] if ranks and ranks.count(min(ranks)) == 1 else []


def _choice(found: list[Candidate], root: Path) -> list[Candidate]:
    """Of one folder's files: the most trusted, and any other that it can't do without."""
    usable = list(filter(_is_main, found))
    plain = [each for each in usable if _oddness(each) <= 1]
    if any(map(_asks_for_packages, plain)):
        usable = plain
    families = ([each for each in usable if each.family == family] for family in _MOST_TRUSTED_FIRST)
    best = [each for each in map(_best, families) if each]
    if any(each.family != "conda" and _packages(each) & set(BACKENDS) and not _is_frozen(each) for each in best):
        # An export of one person's machine loses to a list that somebody wrote.
        best = [each for each in best if not (each.family == "conda" and _is_frozen(each))]

    taken: list[Candidate] = []
    for each in best:
        if each.name in _read_with(taken, root):
            continue
        if _asks_for_packages(each) and _adds_to(taken, each, best, root):
            included = _read_with([each], root)
            taken = [*(other for other in taken if other.name not in included), each]
        elif each.family in ("conda", "pixi") and not _asks_for_packages(each) and _entries(each):
            taken.append(each)  # it names only Python
    return taken or best[:1]


def _adds_to(taken: list[Candidate], other: Candidate, rivals: list[Candidate], root: Path) -> bool:
    if not any(map(_asks_for_packages, taken)):
        return True
    if other.family == "Pipfile" or _oddness(other) > 1 or not all(each.contents for each in (*taken, other)):
        return False
    read = _read_with(taken, root)
    have = {name for each in rivals if each.name in read for name in _packages(each, optional_too=True)}
    wanted = _packages(other)
    missing = wanted - have
    if other.family == "setup" and taken[-1].family == "requirements":
        # The package's own list is what its code imports. A computed one is usually read from the same file.
        is_computed = other.contents is not None and not other.contents.has_requirements
        return (
            not re.search(r"(?i)req[\w./-]{0,200}\.txt", read_text(root / other.name)) if is_computed else bool(missing)
        )
    if other.family == "conda" or _is_frozen(other):  # a second way to install the same, unless nothing is shared
        return bool(missing) and missing == wanted
    return len(missing) > len(wanted) / 2


def _best(family: list[Candidate]) -> Candidate | None:
    """The one with the plainest name. There is none among `env-a.yml` and `env-b.yml`."""

    def rank(each: Candidate) -> tuple[bool, int, bool, bool]:
        name = Path(each.name).name
        return not _asks_for_packages(each), _oddness(each), name not in _USUAL_NAMES, name.endswith(".in")

    ranked = sorted(family, key=lambda each: (rank(each), each.name.count("/")))
    if not ranked or (len(ranked) > 1 and _oddness(ranked[0]) > 1 and rank(ranked[0]) == rank(ranked[1])):
        return None
    return ranked[0]


def _oddness(file: Candidate) -> int:
    """0 for requirements.txt, 1 for requirements/base.txt, 2 for requirements-gpu.txt, 3 for requirements-web.txt."""
    if file.family not in ("conda", "requirements"):
        return 0
    words = set(re.findall(r"[a-z]+", Path(file.name).stem.lower())) - _PLAIN_WORDS
    if re.search(r"\d", Path(file.name).stem):
        return 3
    return next((rank for rank, known in enumerate((set(), _MAIN_WORDS, _GPU_WORDS)) if words <= known), 3)


def _is_main(file: Candidate) -> bool:
    return not any(map(_SIDE_WORDS.fullmatch, re.findall(r"[a-z0-9]+", file.name.lower())))


def _asks_for_packages(file: Candidate) -> bool:
    return file.contents is None or any(map(package.is_requirement, file.contents.items))


def _is_frozen(file: Candidate) -> bool:
    """Whether a tool wrote it from what was installed."""
    pinned = sum(bool(re.match(r"[\w.-]+==?\d", entry.text)) for entry in _entries(file))
    return pinned >= max(50, 0.9 * len(_packages(file)))


def _entries(file: Candidate, optional_too: bool = False) -> list[Requirement]:
    if file.contents is None:
        return []
    lists: Iterable[list[Item]] = [file.contents.items]
    if optional_too:
        lists = [file.contents.items, *file.contents.extras.values(), *file.contents.groups.values()]
    return [item for items in lists for item in items if isinstance(item, Requirement)]


def _packages(file: Candidate, optional_too: bool = False) -> set[str]:
    texts = (each.text if each.kind in ("pip", "conda") else each.name for each in _entries(file, optional_too))
    return {PYPI_NAMES.get(name, name) for name in map(lines.name_in, texts) if name and not _TOOLS.fullmatch(name)}


def _read_with(taken: list[Candidate], root: Path) -> set[str]:
    """Those files, and the ones that they include."""
    names = {each.name for each in taken}
    names |= {relative(path, root) for each in taken if each.contents for path in each.contents.files}
    if any(entry.kind == "path" and entry.text == "." for each in taken for entry in _entries(each)):
        names |= set(lines.PACKAGE_FILES)
    return names
