"""A checkout as `init` sees it: its files, what its instructions say, what its code imports, and its age."""

from __future__ import annotations

import datetime
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from accelenv.knowledge import implied, modules
from accelenv.knowledge.names import canonical_name
from accelenv.repository import instructions
from accelenv.repository.code import Code, Need
from accelenv.tools import git

_CODE = ("*.py", "*.ipynb", "*.pyx", "*.cu", "*.cpp")
_NOT_ITS_OWN = re.compile(
    r"(^|/)(\.[^/]*|site-packages|node_modules|__pycache__|[^/]*\.egg-info|wandb|build/lib[^/]*)/"
)
# Without git, nothing says which folder is a data set with millions of files.
_MOST_FOLDERS = 5_000
_MOST_NAMES_IN_A_FOLDER = 5_000


class Survey:
    def __init__(self, root: Path, paths: Sequence[str] = ()) -> None:
        """`paths` are the folders of its code that its settings name."""
        self.root, self.files = root, files_of(root)
        self.instructions = instructions.read(root, self.files)
        self.code = Code(root, self.files, [each.text for each in self.instructions.scripts], paths)
        self.needs = self.code.main_needs()

    @property
    def has_code(self) -> bool:
        return bool(self.code.entry_points.main)


def imports_among(needs: Iterable[Need]) -> list[Need]:
    """The imports of other packages, with those that the packages make for the features that are used."""
    found = []
    for need in needs:
        if need.module and not modules.pythons_with(need.name):
            found.append(need)
        if module := implied.module_for(need.name):
            found.append(need._replace(name=module, module=need.name))
    return found


def names_for(need: Need) -> Sequence[str]:
    """The distributions that would meet an import. Of a module that the table lacks, only its own name is known."""
    return modules.distributions_of(need.name) or [canonical_name(need.name.partition(".")[0])]


def last_change(root: Path, other_lock: str = "") -> datetime.date | None:
    """The day on which its authors last changed its code, or the versions that they run it with."""
    patterns = [*_CODE, other_lock] if other_lock else _CODE
    return git.last_commit_date(root, patterns) or git.last_commit_date(root)


def files_of(root: Path) -> list[str]:
    """Relative to the root. Those of its submodules too, and none of an environment or that git ignores."""
    listed = [*(git.tracked(root) or ()), *(git.untracked(root) or ())]
    # git gives a submodule as one name, which has no suffix as a rule.
    folders = [name for name in listed if "." not in name[-5:] and os.path.isdir(root / name)] if listed else [""]
    names = {*listed, *(name for folder in folders for name in _walk(root, folder))}
    ends = ("/pyvenv.cfg", "/conda-meta/history")
    environments = tuple(name.removesuffix(end) + "/" for name in names for end in ends if name.endswith(end))
    return sorted(name for name in names if not _NOT_ITS_OWN.search(name) and not name.startswith(environments))


def _walk(root: Path, start: str) -> Iterator[str]:
    folders = [f"{start}/" if start else ""]
    for folder in itertools.islice(folders, _MOST_FOLDERS):  # which grows
        try:
            with os.scandir(root / folder) as listing:
                entries = list(itertools.islice(listing, _MOST_NAMES_IN_A_FOLDER))
        except OSError:
            continue
        if not (folder and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries)):
            inner = (f"{folder}{entry.name}/" for entry in entries if entry.is_dir(follow_symlinks=False))
            folders += (each for each in inner if not _NOT_ITS_OWN.search(each))
            yield from (folder + entry.name for entry in entries if not entry.is_dir(follow_symlinks=False))
