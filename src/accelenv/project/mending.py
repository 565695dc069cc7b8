"""Making a copy of a project's locks in which every file can be read, for a relock to start from."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import tomli_w

from accelenv.base import messages
from accelenv.base.errors import BadInput
from accelenv.base.formats import NewerFormat
from accelenv.base.textfiles import read_text, read_toml
from accelenv.model import definition as specs
from accelenv.model import targets
from accelenv.model.lock import Lock, variants
from accelenv.model.targets import Target
from accelenv.model.variant import Variant
from accelenv.project import bases, conda_lock, freshness, projects, salvage, wheel_lock
from accelenv.project import settings as project_settings
from accelenv.project.conda_lock import CondaLock
from accelenv.project.locks_folder import Damaged
from accelenv.project.projects import Project
from accelenv.project.wheel_lock import WheelLock
from accelenv.project.workspace import Workspace
from accelenv.tools import stand_ins

_OF_A_VARIANT = ("environment.yml", "conda.lock", "requirements.lock", "reported.toml")
Loaded = TypeVar("Loaded")


@contextlib.contextmanager
def whole_locks(project: Project, workspace: Workspace, repair: bool) -> Iterator[Project]:
    """The project, with its locks in a mended copy if they need it.

    Without `repair`, only missing files are made up for, because that overwrites nothing.
    """
    if not project.locks.is_dir():
        yield project
        return
    with tempfile.TemporaryDirectory(prefix="accelenv-mending-") as scratch:
        mender = _Mender(project, workspace.shipped_folder, Path(scratch), repair)
        mender.examine()
        yield project._replace(mended_locks=mender.copy()) if mender.replacements else project
    if mender.faulty:
        names = (str(path.relative_to(project.root)) for path in dict.fromkeys(mender.faulty))
        messages.report(f"mended {messages.some_of(names, 12)}")
    for warning in mender.warnings:
        messages.warn(warning)


class _Mender:
    def __init__(self, project: Project, shipped: Path, scratch: Path, repair: bool) -> None:
        self._project, self._shipped, self._scratch, self._repair = project, shipped, scratch, repair
        self._base = project.locks / projects.BASE
        self.replacements: dict[Path, str | None] = {}  # None leaves the file out
        self.faulty: list[Path] = []
        self.warnings: list[str] = []

    def examine(self) -> None:
        adopted = self._targets(self._base, self._shipped_rows)
        for variant in (
            variant for target in adopted.values() if target.folder.is_dir() for variant in variants(target)
        ):
            self._base_variant(variant)
        chosen = self._targets(self._project.locks, lambda: self._rows_of(self._text(self._base / "targets.toml")))
        for variant in (variant for target in chosen.values() for variant in variants(target)):
            self._locked_variant(variant, self._base / variant.folder.relative_to(self._project.locks))
        self._stamp()

    def copy(self) -> Path:
        locks, copy = self._project.locks, self._scratch / "mended"

        def replaced(folder: str, names: list[str]) -> list[str]:
            return [name for name in names if Path(folder, name) in self.replacements]

        shutil.copytree(locks, copy, ignore=replaced)
        for path, text in self.replacements.items():
            if text is not None:
                (copy / path.relative_to(locks)).parent.mkdir(parents=True, exist_ok=True)
                (copy / path.relative_to(locks)).write_text(text, encoding="utf-8")
        return copy

    def _load(self, path: Path, load: Callable[[], Loaded]) -> Loaded | None:
        """None if the file is missing or damaged."""
        try:
            return load()
        except Damaged as error:
            self._note(path, error)
            return None

    def _note(self, path: Path, error: Damaged) -> None:
        if os.path.lexists(path) and not self._repair:
            raise error
        self.faulty.append(path)

    def _committed(self, path: Path) -> str:
        """Only a repair looks in git. Otherwise, someone who deletes a lock wants it solved anew."""
        return salvage.last_committed(path) if self._repair else ""

    def _text(self, path: Path) -> str:
        """Of the file as it will be in the copy."""
        return (self.replacements[path] or "") if path in self.replacements else "".join(salvage.sides_of(path)[:1])

    def _trial(self, files: dict[str, str]) -> Path:
        """A folder with only these files, so that the ordinary loaders can judge them."""
        folder = self._scratch / "trial"
        shutil.rmtree(folder, ignore_errors=True)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        return folder

    def _rows_of(self, text: str) -> dict[str, Any]:
        folder = self._trial({"targets.toml": text})
        with _unless_damaged():
            targets.all_targets(folder)
            return dict(read_toml(folder / "targets.toml")["targets"])
        return {}

    def _shipped_rows(self) -> dict[str, Any]:
        return self._rows_of(read_text(self._shipped / "targets.toml"))

    def _targets(self, folder: Path, last_resort: Callable[[], dict[str, Any]]) -> dict[str, Target]:
        path = folder / "targets.toml"
        present = {each.parent.parent.name for each in folder.glob("*/*/*.lock")} - {projects.BASE}
        if not (present or os.path.lexists(path) or self._committed(path)):
            return {}
        known = self._load(path, lambda: targets.all_targets(folder))
        if known is not None:
            if not (lost := present - set(known)):
                return known
            self._note(path, Damaged(f"{path} lacks the target {min(lost)}, whose locks are beside it.", path))
        rows = fallback = last_resort()
        for text in (self._committed(path), *reversed(salvage.sides_of(path))):
            rows = rows | self._rows_of(text)
        for choice in project_settings.choices(self._project):
            if choice.definition and choice.name not in rows and choice.origin in rows:
                rows = rows | {choice.name: bases.own_row(choice, rows[choice.origin])}
        rows = {name: row for name, row in rows.items() if (folder / name).is_dir()}
        self.replacements |= {folder / name: None for name in present - set(rows)}
        if not rows:
            self.replacements[path] = None
            return {}
        text = tomli_w.dumps({"format": 1 if folder == self._base else targets.FORMAT, "targets": rows})
        if folder == self._base and all(row == fallback.get(name) for name, row in rows.items()):
            text = read_text(self._shipped / "targets.toml")  # so that images share the plain target's layers
        self.replacements[path] = text
        mended = targets.all_targets(self._trial({"targets.toml": text}))
        return {name: target._replace(folder=folder / name) for name, target in mended.items()}

    def _base_variant(self, variant: Variant) -> None:
        """Its files only make sense together, so all come from one place."""
        is_own = bool(variant.target.based_on)  # which a relock can solve again
        faults = len(self.faulty)
        spec = self._load(variant.spec_path, lambda: specs.load(variant))
        self._load(variant.folder / "reported.toml", lambda: stand_ins.reported_wheels(variant))
        lock = self._lock(variant)
        if spec and lock and not is_own and (problems := freshness.problems(lock, spec)):
            path = variant.wheel_lock_path if freshness.was_edited(lock) else variant.spec_path
            self._note(path, Damaged(f"{path} doesn't agree with the files beside it: {problems[0]}.", path))
        if len(self.faulty) == faults:
            return
        paths = [variant.folder / name for name in _OF_A_VARIANT]
        shipped = self._shipped / variant.folder.relative_to(self._base)
        as_shipped = {path: self._text(shipped / path.name) for path in paths}
        sides = {path: salvage.sides_of(path) or [""] for path in paths}
        candidates = [{path: sides[path][side] for path in paths} for side in (0, -1)]
        candidates.append({path: self._committed(path) for path in paths})
        if whole := next((files for files in (*candidates, as_shipped) if self._is_whole(variant, files)), None):
            self.replacements |= {path: text or None for path, text in whole.items()}
            if whole is as_shipped and any(sides[path] != [whole[path]] for path in paths if path not in self.faulty):
                self.warnings.append(f"The project's copy of {variant} was lost, so it now builds on this accelenv's.")
        elif is_own:
            self.replacements |= dict.fromkeys(paths)
            self._salvage(variant, self._base / variant.target.based_on / variant.platform.name)
        else:
            raise BadInput(
                f"{self.faulty[-1]} is damaged, and neither git nor this accelenv has a whole copy of {variant}.",
                f"Restore it from a backup, or delete {variant.target.folder} and run `accelenv lock`.",
            )

    def _is_whole(self, variant: Variant, files: dict[Path, str]) -> bool:
        folder = self._trial({f"{variant.platform.name}/{path.name}": text for path, text in files.items() if text})
        trial = variant._replace(target=variant.target._replace(folder=folder))
        with _unless_damaged():
            stand_ins.reported_wheels(trial)
            lock = Lock(trial, conda_lock.load(trial.conda_lock_path), wheel_lock.load(trial.wheel_lock_path))
            return not freshness.problems(lock, specs.load(trial))
        return False

    def _lock(self, variant: Variant) -> Lock | None:
        conda = self._load(variant.conda_lock_path, lambda: conda_lock.load(variant.conda_lock_path))
        pip = self._load(variant.wheel_lock_path, lambda: wheel_lock.load(variant.wheel_lock_path))
        return Lock(variant, conda, pip) if conda and pip else None

    def _locked_variant(self, variant: Variant, base: Path) -> None:
        if not self._load(variant.spec_path, lambda: specs.load(variant)):
            self.replacements[variant.spec_path] = None  # a relock writes it
        lock = self._lock(variant)
        if lock and self._repair and freshness.was_edited(lock):
            self.faulty.append(variant.wheel_lock_path)
            lock = None
        if not lock:
            self._salvage(variant, base)

    def _salvage(self, variant: Variant, base: Path) -> None:
        """Locks without digests. A relock solves those again, and prefers the versions that they hold."""
        conda_path, pip_path = variant.conda_lock_path, variant.wheel_lock_path
        packages, disputed = salvage.packages(
            salvage.conda_packages, salvage.sides_of(conda_path), self._committed(conda_path)
        )
        wheels, more = salvage.packages(salvage.wheels, salvage.sides_of(pip_path), self._committed(pip_path))
        if disputed or more:
            names = messages.some_of(sorted({*disputed, *more}), 12)
            self.warnings.append(f"In {variant}, the branches disagreed on {names}, so the newer was preferred.")
        for path, found in ((conda_path, packages), (pip_path, wheels)):
            if path in self.faulty and not found:
                self.warnings.append(f"Nothing was left of {path}, so its versions were chosen anew.")
        if not any(each.name == "python" for each in packages):
            of_base = salvage.conda_packages(self._text(base / conda_path.name))
            packages = list({each.name: each for each in (*of_base, *packages)}.values())
        is_usable = any(each.name == "python" for each in packages)
        self.replacements[conda_path] = (
            conda_lock.dumps(CondaLock(variant.platform.name, "", packages)) if is_usable else None
        )
        self.replacements[pip_path] = wheel_lock.dumps(WheelLock("", "", wheels))

    def _stamp(self) -> None:
        path = self._project.locks / projects.STAMP
        stamp = self._load(path, self._project.stamp)
        listing = self._project.locks / "targets.toml"
        if listing in self.replacements and not self.replacements[listing]:
            self.replacements[path] = None
        elif not stamp and (listing.exists() or listing in self.replacements):
            commits: dict[str, str] = {}
            for text in (self._committed(path), *reversed(salvage.sides_of(path))):
                with _unless_damaged():
                    trial = self._project._replace(mended_locks=self._trial({projects.STAMP: text}))
                    commits |= trial.stamp().get("commits", {})
            self.replacements[path] = tomli_w.dumps({"format": 1, "settings": "", "commits": commits})
        elif any(not each.is_relative_to(self._base) for each in self.replacements):
            # No settings have this digest, so the locks don't pass for current.
            self.replacements[path] = tomli_w.dumps(stamp | {"settings": ""}) if stamp else None


@contextlib.contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except NewerFormat:
        raise
    except BadInput:
        pass
