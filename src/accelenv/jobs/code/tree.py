"""Which files are a job's code."""

from __future__ import annotations

import fnmatch
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from accelenv.base.textfiles import read_text
from accelenv.model.targets import Target
from accelenv.project import lock_file, migration
from accelenv.project.workspace import Workspace
from accelenv.tools import git

LARGEST_FILE = 10 * 10**6
MOST_FILES = 20_000
SOURCES = (".py", ".sh", ".bash", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin", ".cu", ".cpp", ".h")
# What jobs, Python and accelenv leave in a folder, whether or not the user has told git to ignore it.
_LEFT_BEHIND = r"(.*/)?(__pycache__/.*|\.venv(/.*)?|[^/]*\.log|\.snapshot-[^/]*)"


class Tree(NamedTuple):
    root: Path
    files: list[str]  # tracked, or untracked and not ignored. Outside git, cut short just past MOST_FILES
    untracked: list[str]
    repositories: list[str]  # "" for the root's own, and the folders of those within it. Empty outside git

    @classmethod
    def of(cls, root: Path, home: Path) -> Tree:
        if not git.top_folder(root):
            return cls(root, list(itertools.islice(_walk(root, home), MOST_FILES + 1)), [], [])
        tree = cls(root, [], [], [])
        tree._add_repository("", home)
        return tree

    def _add_repository(self, inner: str, home: Path) -> None:
        self.repositories.append(inner)
        folder = self.root / inner
        untracked = {name for name in git.untracked(folder) if not re.fullmatch(_LEFT_BEHIND, name, re.DOTALL)}
        for name in sorted({*git.tracked(folder), *untracked}):
            path, whole_name = os.path.join(folder, name), os.path.join(inner, name)
            if path.startswith(f"{home}/") or is_lock(whole_name):
                continue
            if os.path.islink(path) or os.path.isfile(path):
                self.files.append(whole_name)
                if name in untracked:
                    self.untracked.append(whole_name)
            elif os.path.exists(os.path.join(path, ".git")):
                self._add_repository(whole_name, home)


def is_lock(name: str) -> bool:
    """Locks are the job's environment, which is kept apart from its code."""
    return not {lock_file.NAME, migration.FOLDER}.isdisjoint(name.split("/"))


def import_folders(workspace: Workspace, target: Target) -> list[Path]:
    project = workspace.project
    if project is None:
        return []
    return [
        (project.root / each).resolve() for each in (*project.import_paths, *workspace.locks.import_paths(target.name))
    ]


def root_for(workspace: Workspace, target: Target, folder: Path) -> Path:
    """The project, unless it imports from elsewhere in its repository. With no project, the repository or `folder`."""
    if workspace.project is None:
        return git.top_folder(folder) or folder
    root = workspace.project.root.resolve()
    if all(each.is_relative_to(root) for each in import_folders(workspace, target)):
        return root
    return git.top_folder(root) or root


def is_text(content: bytes) -> bool:
    return b"\0" not in content[:8000]  # as git decides it


def _walk(root: Path, home: Path) -> Iterator[str]:
    """With no git to ask, leave out hidden folders, environments, and what the top .gitignore plainly names."""
    lines = read_text(root / ".gitignore").splitlines() if (root / ".gitignore").is_file() else []
    patterns = [line.strip().rstrip("/").removeprefix("**/") for line in lines if line.strip() and line[0] != "#"]

    def is_kept(name: str) -> bool:
        kept = True
        for pattern in patterns:
            compared = name if "/" in pattern else os.path.basename(name)
            if fnmatch.fnmatchcase(compared, pattern.lstrip("!/")):
                kept = pattern.startswith("!")
        return kept and not is_lock(name) and not re.fullmatch(_LEFT_BEHIND, name, re.DOTALL)

    def holds_code(folder: Path) -> bool:
        is_environment = any(os.path.exists(folder / sign) for sign in ("pyvenv.cfg", "conda-meta"))
        return not (folder.name.startswith((".", "__pycache__")) or folder == home or is_environment)

    for parent, folders, names in os.walk(root):
        inner = Path(parent).relative_to(root)
        folders[:] = sorted(each for each in folders if holds_code(Path(parent, each)) and is_kept(str(inner / each)))
        files = (str(inner / each) for each in sorted(names) if os.path.isfile(os.path.join(parent, each)))
        yield from filter(is_kept, files)
