"""The files that git would keep in a folder: tracked, or untracked and not ignored, in submodules too.

Local packages, packs, build contexts and a job's code all take their files from here. Where git doesn't look after the
folder, the .gitignore files decide.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from accelenv.tools import git, gitignore

MOST_FILES = 20_000  # with more than these, a folder holds data and not code
LARGEST_WHOLE = 200 * 10**6
# What Python and accelenv leave in a folder, whether or not the user has told git to ignore it.
_LEFT_BEHIND = (".git", "__pycache__/", ".venv", ".snapshot-*", "*.pack", ".*.pack.*")
_SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


class Listing(NamedTuple):
    names: list[str]  # of files, and of links to anything
    untracked: set[str]
    repositories: list[str]  # "" for the folder's own, and the folders of those within it. Empty outside git


class Followed(NamedTuple):
    files: list[str]  # each can be read, perhaps through a link
    linked_folders: list[str]
    left_out: list[str]  # links, each with its reason


class KeptFiles:
    def __init__(self, folder: Path, root: Path, also_ignored: Sequence[str] = (), most: int | None = None) -> None:
        """`root` is the project's. `also_ignored` are patterns for what isn't tracked. `most` cuts a walk short."""
        self.folder, self._root = folder.resolve(), root.resolve()
        self._also_ignored, self._most = also_ignored, most
        self._left_behind = gitignore.Patterns([*_LEFT_BEHIND, *also_ignored])
        self._rules = gitignore.Rules(self.folder, Path(os.path.commonpath([self.folder, self._root])))
        self._verdicts: dict[tuple[str, bool], bool] = {}
        self._kept_by_git: dict[Path, set[str] | None] = {}

    @cached_property
    def listing(self) -> Listing:
        found = Listing([], set(), [])
        if not (git.top_folder(self.folder) and self._add_repository("", found)):
            found.names.extend(itertools.islice(self._walk(""), self._most))
        return found

    def _add_repository(self, inner: str, found: Listing) -> bool:
        tracked, untracked = git.tracked(self.folder / inner), git.untracked(self.folder / inner)
        if tracked is None or untracked is None:
            return False
        found.repositories.append(inner)
        new = set(untracked)
        for own_name in sorted({*tracked, *new}):
            name = os.path.join(inner, own_name)
            path = os.path.join(self.folder, name)
            if own_name in new and self._is_dropped(name, by_rules=False):
                continue
            if os.path.islink(path) or os.path.isfile(path):
                found.names.append(name)
                if own_name in new:
                    found.untracked.add(name)
            elif os.path.isdir(path) and not (os.path.exists(f"{path}/.git") and self._add_repository(name, found)):
                found.names.extend(self._walk(name))  # a submodule that was copied in
        return True

    def _walk(self, inner: str) -> Iterator[str]:
        for own_name in sorted(os.listdir(self.folder / inner)):
            name = os.path.join(inner, own_name)
            path = os.path.join(self.folder, name)
            if os.path.islink(path) or os.path.isfile(path):
                if not self._is_dropped(name):
                    yield name
            elif os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK) and not self._is_dropped(f"{name}/"):
                yield from self._walk(name)

    def _is_dropped(self, name: str, by_rules: bool = True) -> bool:
        """Whether a walk would pass it over, or a folder that leads to it."""
        if (name, by_rules) not in self._verdicts:
            parent = os.path.dirname(name.rstrip("/"))
            signs = _SIGNS_OF_AN_ENVIRONMENT if name.endswith("/") else ()
            self._verdicts[name, by_rules] = bool(
                (parent and self._is_dropped(f"{parent}/", by_rules))
                or self._left_behind.verdict(name)
                or (by_rules and self._rules.ignore(name))
                or any(os.path.exists(self.folder / name / sign) for sign in signs)
            )
        return self._verdicts[name, by_rules]

    def kept_only_by_git(self, names: Sequence[str]) -> list[str]:
        """Those that a copy without .git would take for ignored."""
        return [name for name in names if self._is_dropped(name)]

    def followed(self, within: Sequence[Path] = ()) -> Followed:
        """With what the links lead to, unless that is ignored or is data. `within` are the folders that led here."""
        found, listed = Followed([], [], []), set(self.listing.names)
        for name in self.listing.names:
            path = self.folder / name
            if not path.is_symlink():
                found.files.append(name)
                continue
            target = Path(os.path.realpath(path))
            if not (os.path.isfile(target) or os.path.isdir(target)):
                found.left_out.append(f"{name} (leads nowhere)")
            elif any(each.is_relative_to(target) for each in (*within, path)):
                found.left_out.append(f"{name} (leads to a folder above it)")
            elif os.path.relpath(target, self.folder) not in listed and self._leads_to_ignored(name, target):
                found.left_out.append(f"{name} (leads to something ignored)")
            elif target.is_file():
                found.files.append(name)
            else:
                self._add_linked_folder(name, target, found, [*within, path])
        return found

    def _add_linked_folder(self, name: str, target: Path, found: Followed, within: Sequence[Path]) -> None:
        if not os.access(target, os.R_OK | os.X_OK):
            found.left_out.append(f"{name} (can't be read)")
            return
        other = KeptFiles(target, self._root, self._also_ignored, MOST_FILES + 1)
        inside = other.followed(within) if len(other.listing.names) <= MOST_FILES else None
        if inside is None or sum(os.path.getsize(target / each) for each in inside.files) > LARGEST_WHOLE:
            found.left_out.append(f"{name} (too large to be code)")
            return
        tracked = set(other.listing.names) - other.listing.untracked if other.listing.repositories else set()
        found.files.extend(
            f"{name}/{each}" for each in inside.files if each in tracked or not self._is_dropped(f"{name}/{each}")
        )
        found.linked_folders.extend([name, *(f"{name}/{each}" for each in inside.linked_folders)])
        found.left_out.extend(f"{name}/{each}" for each in inside.left_out)

    def _leads_to_ignored(self, link: str, target: Path) -> bool:
        end = "/" if target.is_dir() else ""
        if end and self._is_dropped(link + end):  # git doesn't take `data/` to mean a link, but its user does
            return True
        is_ours = target.is_relative_to(self._root)
        if target.parent not in self._kept_by_git:
            is_in_git = git.top_folder(self._root if is_ours else target.parent)
            names = [*(git.tracked(target.parent) or ()), *(git.untracked(target.parent) or ())]
            self._kept_by_git[target.parent] = {name.partition("/")[0] for name in names} if is_in_git else None
        if (kept := self._kept_by_git[target.parent]) is not None:
            return target.name not in kept
        above = KeptFiles(self._root if is_ours else target.parent, self._root)
        return above._is_dropped(f"{target.relative_to(above.folder)}{end}")
