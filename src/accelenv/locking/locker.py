"""Locking every target of a fitted project. It all happens in a copy, and the caller commits the result."""

from __future__ import annotations

import datetime
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli_w

from accelenv.base import lease, messages, progress, secrets
from accelenv.base.errors import BadInput, SourceUnavailable
from accelenv.hardware.system import this_system
from accelenv.knowledge.names import canonical_name
from accelenv.knowledge.platforms import PLATFORMS
from accelenv.locking import conflicts as refusal
from accelenv.locking import contents as locks
from accelenv.locking import development, frameworks, search
from accelenv.locking import notices as rows
from accelenv.locking import requirements as wishes
from accelenv.locking.addressed import AddressedPackages
from accelenv.locking.attempt import Fit
from accelenv.locking.releases import Releases
from accelenv.locking.request import FitTask, NoFit, Solvers
from accelenv.model import definition as specs
from accelenv.model import targets
from accelenv.model.lock import Lock, variants
from accelenv.model.requirement import Declared, Entry, Fault
from accelenv.model.variant import Variant
from accelenv.network.downloads import Downloads
from accelenv.network.sources import Sources
from accelenv.project import format_1 as locking
from accelenv.project import freshness, projects, stamp, update
from accelenv.project import settings as project_settings
from accelenv.project.format_1 import Relocked
from accelenv.project.projects import Project
from accelenv.project.settings import Choice
from accelenv.project.update import Upgrade
from accelenv.project.workspace import Workspace
from accelenv.tools.conda import Conda
from accelenv.tools.uv import Uv


@dataclass
class _TargetOutcome:
    choice: Choice
    row: dict[str, Any]
    fits: list[Fit] = field(default_factory=list)
    unserved: dict[str, str] = field(default_factory=dict)


def relock(
    project: Project,
    workspace: Workspace,
    upgrade: Upgrade,
    only: Collection[str],
    last_commit: datetime.date | None,
    command: str,
) -> Relocked:
    """With a `last_commit`, an old repository is solved as of then. `command` is for the way out of a refusal."""
    chosen, steering = project_settings.choices(project), project_settings.steering(project)
    declared = wishes.read(project, steering, workspace.environ)
    sources = Sources.from_settings(workspace.environ, project)
    with lease.hold(workspace.home) as held:
        if upgrade == Upgrade() and (unchanged := _if_current(project, declared)):
            return unchanged
        downloads = Downloads(held, sources)
        commits = {} if upgrade.everything else project.stamp().get("commits", {})
        commits = {
            text: commit for text, commit in commits.items() if not any(name in text for name in upgrade.packages)
        }
        solvers = Solvers(
            Conda(held, sources),
            Uv(held, sources, refresh=upgrade != Upgrade(), reuse_listings=True),
            Releases(Uv(held, sources, refresh=False), downloads),
            AddressedPackages(project.root, downloads, Uv(held, sources, refresh=False), commits),
        )
        upgrades = {each.name: upgrade if each.name in only or not only else Upgrade() for each in chosen}
        folder = held.scratch / "locks"
        base_rows = locking.prepare_copy(project, workspace, folder, chosen, upgrades)
        fitting = _Fitting(project, declared, solvers, folder, upgrades, last_commit, command)
        outcomes = [_TargetOutcome(choice, base_rows[choice.name]) for choice in chosen]
        fitting.solve(outcomes)
        lines = fitting.write(outcomes)
        if unknown := upgrade.packages - fitting.locked:
            raise BadInput(f"{min(unknown)!r} is not in the project's locks.", "`accelenv add` adds a package.")
        return Relocked(locking.files_in(folder), lines, fitting.chosen_date)


def _if_current(project: Project, declared: Declared) -> Relocked | None:
    if project.stamp().get("settings") != project.digest or stamp.changed_files(project, declared):
        return None
    every = [variant for target in targets.all_targets(project.locks).values() for variant in variants(target)]
    for variant in every:
        lock = locking.if_locked(variant)
        if lock is None or freshness.problems(lock, specs.load(variant)):
            return None
    files = locking.files_in(project.locks)
    # After an edit that changed nothing, new hashes spare `run` from reading the files again.
    document = project.stamp()
    document["files"] = {name: project.file_digest(name) for name in document.get("files", {})}
    files[projects.STAMP] = tomli_w.dumps(document).encode()
    return Relocked(files, [f"{variant}: unchanged" for variant in every])


class _Fitting:
    def __init__(
        self,
        project: Project,
        declared: Declared,
        solvers: Solvers,
        folder: Path,
        upgrades: dict[str, Upgrade],
        last_commit: datetime.date | None,
        command: str,
    ) -> None:
        self._project, self._declared, self._solvers, self._folder = project, declared, solvers, folder
        self._upgrades, self._last_commit, self._command = upgrades, last_commit, command
        self._steering = project_settings.steering(project)
        self._keeps_earlier = project.stamp().get("steering") in (None, stamp.steering_digest(project))
        self._earlier_targets = targets.all_targets(project.locks) if project.stamp() else {}
        self._lead: Fit | None = None  # the first fit, whose Python and versions the others follow
        self._notes: list[str] = list(declared.notes)
        self._warnings: list[str] = []
        self.chosen_date: datetime.date | None = None
        self.locked: set[str] = set()

    def solve(self, outcomes: list[_TargetOutcome]) -> None:
        work = []
        for outcome in outcomes:
            wished = wishes.gather(self._declared, self._steering, outcome.choice.with_dev())
            self._notes += wished.notes
            self._warnings += wished.warnings
            self._fetch_addressed(wished)
            target = targets.all_targets(self._folder / projects.BASE)[outcome.choice.name]
            work += [(outcome, wished, self._base(variant, outcome.choice)) for variant in variants(target)]
        # This machine's platform leads. There, conda's CPU torch is the scarcest, so it gets to choose the Python.
        main_platforms = [this_system().platform, "linux-64"]

        def order(base: Lock) -> tuple[int, bool]:
            name = base.variant.platform.name
            return [*main_platforms, name].index(name), "torch" not in base.conda.provided

        first_failure, is_any_served = None, False
        for outcome, wished, base in sorted(work, key=lambda each: order(each[2])):
            if first_failure and not is_any_served and base.variant.platform.name not in main_platforms:
                break  # a lock for Arm alone is not what someone on another machine has asked for
            task = self._task(base, outcome.choice, wished.entries)
            if wished.faults:
                raise self._refusal(task, wished.faults)
            if not (task.entries or self._steering.frameworks or self._steering.latest or self._steering.as_of):
                is_any_served = True
                continue  # the target as it is
            try:
                with progress.step(f"locking {base.variant}"):
                    fit = self._fit(task)
                    fit.deployed = development.deployed(fit, self._solvers)
                outcome.fits.append(fit)
                is_any_served = True
            except NoFit as failure:
                first_failure = first_failure or task
                outcome.unserved[base.variant.platform.name] = str(
                    refusal.conflict_of(failure, task.entries, self._solvers)
                )
        if first_failure and not is_any_served:
            raise self._refusal(first_failure, [])

    def write(self, outcomes: list[_TargetOutcome]) -> list[str]:
        skipped = self._steering.skip
        table = {
            each.choice.name: rows.of(each.row, each.fits, each.unserved, skipped)
            if each.fits or each.unserved
            else each.row
            for each in outcomes
        }
        (self._folder / "targets.toml").write_text(tomli_w.dumps({"format": targets.FORMAT, "targets": table}))
        lines = []
        for outcome in outcomes:
            lines += self._write_target(outcome)
        self._say()
        settings = self._project.table | ({"as-of": str(self.chosen_date)} if self.chosen_date else {})
        document = stamp.make(self._project._replace(table=settings), self._declared, self._solvers.addressed.found)
        (self._folder / projects.STAMP).write_text(tomli_w.dumps(document))
        return lines

    def _write_target(self, outcome: _TargetOutcome) -> list[str]:
        name = outcome.choice.name
        shutil.rmtree(self._folder / name, ignore_errors=True)
        fits, lines = {fit.plan.platform.name: fit for fit in outcome.fits}, []
        for variant in variants(targets.all_targets(self._folder)[name]):
            if fit := fits.get(variant.platform.name):
                lock = locks.write(fit, variant, self._solvers)
                self._collect(self._notes, [*fit.notes, *rows.notes(fit, lock)], variant)
                self._collect(self._warnings, [*fit.warnings, *rows.warnings(fit, lock)], variant)
            else:
                shutil.copytree(locking.base_of(variant).folder, variant.folder)
                lock = Lock.load(variant)
            self.locked |= lock.names
            lines += self._changes(lock)
        for platform, reason in outcome.unserved.items():
            lines.append(f"{name} ({platform}): unserved")
            self._warnings.append(f"{name} is NOT SERVED on {platform}:\n{reason}")
        return lines

    def _collect(self, said: list[str], texts: list[str], variant: Variant) -> None:
        """What holds only on another platform than the leading one is marked so."""
        is_elsewhere = self._lead and variant.platform.name != self._lead.plan.platform.name
        said += [f"on {variant.platform.name}: {text}" if is_elsewhere else text for text in texts if text not in said]

    def _changes(self, lock: Lock) -> list[str]:
        if earlier := self._earlier(lock.variant):
            changes = update.differences(earlier, lock)
            return [f"{lock.variant}: {'locked' if changes else 'unchanged'}", *changes]
        versions = ", ".join(f"{name} {version}" for name, version in lock.headline_versions.items())
        return [f"{lock.variant}: locked {len(lock.conda.packages) + len(lock.pip.wheels)} packages, with {versions}"]

    def _say(self) -> None:
        if self._steering.skip:
            self._warnings.append(f"Left out, as `skip` asks: {', '.join(self._steering.skip)}.")
        for note in dict.fromkeys(self._notes):
            messages.report(note)
        for warning in dict.fromkeys(self._warnings):
            messages.warn(warning)

    def _fetch_addressed(self, wished: wishes.Wishes) -> None:
        """Up front, so that each one that can't be had is a fault with its line, among the others."""
        for entry in [each for each in wished.entries if each.kind in wishes.ADDRESSED]:
            is_skipped = entry.text in self._steering.skip
            try:
                if not is_skipped and any(wishes.applying([entry], each, "3.12.0") for each in PLATFORMS.values()):
                    self._solvers.addressed.get(entry)
                    continue
            except (BadInput, SourceUnavailable) as error:
                problem = f"can't be used: {' '.join(str(error).split()).rstrip('.')}"
                wished.faults.append(Fault(entry.place, secrets.hidden(entry.text), problem, entry.name))
            wished.entries.remove(entry)

    def _base(self, variant: Variant, choice: Choice) -> Lock:
        wheels_only = replace(self._solvers.uv, reuse_listings=False)
        return locking.base_lock(variant, choice, self._solvers.conda, wheels_only, self._upgrades[choice.name].edges)

    def _earlier(self, variant: Variant) -> Lock | None:
        target = self._earlier_targets.get(variant.target.name)
        is_served = target and variant.platform.name in target.platforms
        return (
            locking.if_locked(Variant(target, target.platform(variant.platform.name))) if target and is_served else None
        )

    def _task(self, base: Lock, choice: Choice, entries: list[Entry]) -> FitTask:
        upgrade, spec = self._upgrades[choice.name], specs.load(base.variant)
        earlier = self._earlier(base.variant) if self._keeps_earlier and not upgrade.everything else None
        preferred = {} if self._steering.latest else dict(base.distributions)
        lead = self._lead if self._lead and frameworks.are_tested_alike(base, self._lead.task.base) else None
        preferred |= lead.versions if lead else {}
        preferred |= earlier.distributions if earlier else {}
        conda = [*base.conda.packages, *(earlier.conda.packages if earlier else ())]
        pythons = [self._declared.preferred_python]
        if earlier and earlier.digest != base.digest:
            pythons.append(earlier.conda.python_version.rpartition(".")[0])
        pythons.append(lead.plan.python if lead else "")
        # conda's name for a package also upgrades the distribution that it provides, and the other way round.
        upgraded = [each for each in conda if upgrade.packages & {canonical_name(each.name), *each.provides}]
        freed = upgrade.packages.union(*(each.provides for each in upgraded))
        deployed = wishes.gather(self._declared, self._steering, choice).entries
        return FitTask(
            base,
            spec,
            entries,
            self._steering,
            list(dict.fromkeys([*spec.channels, *choice.channels])),
            {name: version for name, version in preferred.items() if name not in freed},
            [each for each in conda if each not in upgraded],
            list(filter(None, pythons)),
            earlier,
            [each for each in deployed if each in entries] if choice.has_dev else None,
        )

    def _fit(self, task: FitTask) -> Fit:
        date = self._steering.as_of or self.chosen_date
        if self._lead:
            return search.fit_like(self._lead, task, self._solvers)
        if self._last_commit and not (date or self._steering.latest):
            self._lead, reason = search.best_fit_for_its_age(task, self._solvers, self._last_commit)
            self.chosen_date = self._lead.plan.date
            if reason:
                when = "its last commit" if self.chosen_date == self._last_commit else "a date after its last commit"
                self._warnings.append(
                    f"The repository is solved as of {self.chosen_date}, {when}, because {reason}. "
                    "`accelenv lock --latest` takes today's versions."
                )
        else:
            self._lead = search.best_fit(task, self._solvers, date)
        return self._lead

    def _refusal(self, task: FitTask, faults: list[Fault]) -> BadInput:
        with progress.step("finding every line at fault"):
            found = refusal.conflicts(task, self._solvers, self._steering.as_of) if task.entries else []
        for warning in dict.fromkeys(self._warnings):
            messages.warn(warning)
        return refusal.refusal(str(task.base.variant), faults, found, task, self._command)
