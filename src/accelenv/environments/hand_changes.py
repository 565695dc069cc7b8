"""What someone has edited, added or installed in an environment by hand. It is never dropped in silence.

A project that leaves an environment is told what stays behind, and it is saved before the environment is deleted.
"""

from __future__ import annotations

import contextlib
import filecmp
import os
import re
import shutil
import stat
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from accelenv.base import messages
from accelenv.base.errors import MachineCannot
from accelenv.base.files import sha256_of
from accelenv.base.home import Home
from accelenv.environments import as_installed, fingerprint, known_files, last_used, unlocked
from accelenv.environments.as_installed import AsInstalled
from accelenv.environments.inspection import LAYER_BASE, packages, versions
from accelenv.environments.inspection.packages import OwnedFile, Package
from accelenv.environments.store import RECEIPT, Environment
from accelenv.model.lock import Lock
from accelenv.project.workspace import Workspace

# What makes a layer a virtual environment. Its other links lead into its base.
_OF_A_LAYER = re.compile(r"pyvenv\.cfg|\.gitignore|lib64|bin/python[\d.]*")


class Changes(NamedTuple):
    files: list[str]  # edited or added, relative to the prefix
    packages: list[Package]

    def __bool__(self) -> bool:
        return bool(self.files or self.packages)


def find(environment: Environment, *, to_delete: bool = False) -> Changes:
    """It reads only the files that were touched after the install, as by linking them into another environment.

    One that is about `to_delete` is spared those that seem unchanged, and stay in that other environment anyway.
    """
    prefix = environment.prefix
    if not any(os.path.exists(prefix / sign) for sign in (RECEIPT, as_installed.NOTE, known_files.NAME)):
        return Changes([], [])  # its install never ended, so nobody has worked in it
    began, installed = AsInstalled.read(prefix), packages.installed(prefix, with_base=False)
    claims: dict[str, list[OwnedFile]] = defaultdict(list)
    for package in installed:
        for file in package.files:
            claims[file.path].append(file)
    records, base = {each.record for each in installed}, environment.base()

    def is_changed(path: str, status: os.stat_result) -> bool:
        if os.path.dirname(path) in records and not any(each.sha256 for each in claims.get(path, ())):
            # People loosen requirements there. It has no hash, but installers write RECORD after it.
            record = prefix / os.path.dirname(path) / "RECORD"
            return path.endswith("/METADATA") and status.st_mtime_ns > max(began.ended, record.stat().st_mtime_ns)
        if path in claims:
            return _differs(prefix / path, status, claims[path], began.ended)
        return not (base and _belongs_to_layer(path, prefix, base.prefix, status.st_mtime_ns > began.ended))

    files = []
    for path, status in fingerprint.walk(prefix):
        with contextlib.suppress(FileNotFoundError):  # a program's temporary file
            stays = to_delete and status.st_nlink > 1 and status.st_mtime_ns <= began.ended and path in claims
            if status.st_ctime_ns > began.ended and not stays and is_changed(path, status):
                files.append(path)
    return Changes(sorted(files), [each for each in installed if began.lacked(each)])


def _differs(path: Path, status: os.stat_result, recorded: list[OwnedFile], installed_at: int) -> bool:
    hashes, was_written = {each.sha256 for each in recorded} - {""}, status.st_mtime_ns > installed_at
    if path.suffix == ".pyc":
        return False
    if stat.S_ISLNK(status.st_mode):
        return bool(hashes)
    if not hashes:
        return was_written and installed_at > 0
    # A read-only binary is touched whenever the cache or another environment links to it, and may be gigabytes.
    if not was_written and not status.st_mode & 0o222 and status.st_size in (each.size for each in recorded):
        return False
    return sha256_of(path) not in hashes


def _belongs_to_layer(path: str, layer: Path, base: Path, was_written: bool) -> bool:
    if _OF_A_LAYER.fullmatch(path):
        return True
    if (layer / path).is_symlink():
        leads_to = (layer / path).readlink()
        return LAYER_BASE in leads_to.parts or any(map(leads_to.is_relative_to, (layer, base)))
    # The base's scripts, copied with a first line that starts the layer's Python.
    return os.path.dirname(path) == "bin" and not was_written


def warn_of_left_behind(lock: Lock, workspace: Workspace) -> None:
    """For a lock that has just been made, or is about to be installed."""
    new = Environment.of(lock, workspace)
    if old := last_used.find(lock, workspace):
        warn_of_move(old, new, workspace.owner, lock)


def warn_of_move(old: Environment, new: Environment, project: Path | None, lock: Lock | None) -> None:
    """Say what was done by hand in the old environment, and isn't in the new one. That needn't be there yet."""
    if old == new or fingerprint.is_unchanged(old.prefix):
        return
    try:
        changes = find(old)
    except OSError:  # it is being removed, or is closed to this user
        return
    files = [path for path in changes.files if not _are_equal(old.prefix / path, new.prefix / path)]
    if both := [path for path in changes.files if _are_linked(old.prefix / path, new.prefix / path)]:
        messages.warn(
            f"{new.name} also has your edits of {messages.some_of(both)}, because a project's environments share "
            "their files. `accelenv install --repair` undoes them in this one."
        )
    there = packages.installed(new.prefix) if changes.packages else []
    left = [each for each in changes.packages if not _is_provided(each, old, there, lock)]
    if files or left:
        messages.warn(
            f"{new.target_name}'s environment {new.name} won't have what was done by hand in {old.prefix}: "
            + _listed(Changes(files, left), old.prefix, project)
        )


def _are_linked(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and not first.is_symlink() and first.samefile(second)


def _are_equal(first: Path, second: Path) -> bool:
    try:
        if first.is_symlink():
            return first.readlink() == second.readlink()
        return filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def _is_provided(package: Package, old: Environment, there: list[Package], lock: Lock | None) -> bool:
    """Whether the new environment has the package, or will get it from its lock."""
    if any(as_installed.are_one_build(package, each) for each in there):
        return True
    if lock is None or versions.locked_version(lock, package) != package.version:
        return False
    # The lock has taken it in, unless it is a fork and the lock still has the index's build.
    is_fork = AsInstalled.read(old.prefix).had_another_build(package)
    return not is_fork or any(each.name == package.name and not each.is_plain for each in lock.wheels)


def _listed(changes: Changes, prefix: Path, project: Path | None) -> str:
    described = [unlocked.describe(each, None, prefix) for each in changes.packages]
    parts = [f"edited or added {messages.some_of(changes.files)}"] if changes.files else []
    parts += [f"installed {', '.join(map(str, described))}"] if described else []
    return f"{'; '.join(parts)}." + (f" {unlocked.how_to_keep(described, project)}" if described else "")


def discard(environment: Environment, home: Home) -> None:
    """Delete the environment's files, once what was done by hand is safe. The caller must hold the lease."""
    save(environment, home)
    environment.delete_files()


def save(environment: Environment, home: Home) -> None:
    """Only for an environment that is about to be deleted: on a full disk, that begins here."""
    prefix = environment.prefix
    if changes := find(environment, to_delete=True):
        paths = {*changes.files, *files_of(changes.packages, prefix)}
        folder, listed = new_folder(environment, home), _listed(changes, prefix, environment.project())
        try:
            try:
                keep(paths, prefix, folder)
            except OSError:  # on a full disk, the rest must go first
                _make_room(environment, paths)
                keep(paths, prefix, folder)
        except OSError as error:
            raise MachineCannot(
                f"What was done by hand in {prefix} can't be saved to {folder} ({error.strerror}), so it is still "
                f"there: {listed}",
                "Copy what you need, delete that environment's folder, and run the command again.",
            ) from None
        messages.warn(f"What was done by hand in {environment.name} is now in {folder}: {listed}")


def _make_room(environment: Environment, spared: set[str]) -> None:
    """The records stay, so that `find` gives the same answer if this is cut short."""
    for path, _ in sorted(fingerprint.walk(environment.prefix)):  # bin/python goes early, and then it counts as absent
        if path not in spared and ".dist-info/" not in path:
            (environment.prefix / path).unlink()
    for folder, _, names in os.walk(environment.prefix, topdown=False):
        if os.path.basename(folder) == "__pycache__":
            shutil.rmtree(folder)
        elif not names:
            with contextlib.suppress(OSError):  # it has a folder that stays
                os.rmdir(folder)


def files_of(owners: list[Package], prefix: Path) -> set[str]:
    """All that these packages have on disk: one that came from a folder or a private index may be had nowhere else."""
    paths = {file.path for each in owners for file in each.files if "__pycache__/" not in file.path}
    for each in owners:
        paths |= {each.record, f"{each.record}/METADATA", f"{each.record}/RECORD"}
    inside = prefix.resolve()
    return {
        path
        for path in paths
        if (os.path.isfile(prefix / path) or os.path.islink(prefix / path))
        and (prefix / path).parent.resolve() == inside / os.path.dirname(path)  # not through a link, nor outside
    }


def new_folder(environment: Environment, home: Home) -> Path:
    """A place for what is taken out of an environment. accelenv never deletes it."""
    return home.root / "undone" / f"{environment.name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def keep(paths: Iterable[str], prefix: Path, folder: Path) -> None:
    """For files that are about to be deleted or replaced. They are linked where that is possible, to take no room."""
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).unlink(missing_ok=True)
        try:
            os.link(prefix / path, folder / path, follow_symlinks=False)
        except (OSError, NotImplementedError):
            shutil.copy2(prefix / path, folder / path, follow_symlinks=False)
