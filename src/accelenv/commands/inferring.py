"""How `init` locks a repository: with what it infers from the code and the instructions, until the lock suits them."""

from __future__ import annotations

import datetime
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from accelenv.base import lease, messages
from accelenv.base.errors import SourceUnavailable
from accelenv.base.textfiles import as_if_saved
from accelenv.hardware import gpus
from accelenv.hardware.system import this_system
from accelenv.knowledge import modules
from accelenv.knowledge.packages import FRAMEWORK_OF
from accelenv.locking import frameworks, search
from accelenv.locking.lookup import Lookup
from accelenv.locking.releases import Releases
from accelenv.locking.request import Refusal
from accelenv.model.lock import Lock
from accelenv.project import freshness, lock_review, survey
from accelenv.project import settings as project_settings
from accelenv.project.editing import Pyproject
from accelenv.project.inference import Inference, Inferred, Weight
from accelenv.project.lock_review import Move
from accelenv.project.relocking import Relocked
from accelenv.project.survey import Survey
from accelenv.project.workspace import Workspace
from accelenv.repository import other_locks
from accelenv.repository.code import Need
from accelenv.repository.discovery import discover
from accelenv.repository.in_tree import FILLS_SUBMODULES
from accelenv.tools.uv import Uv

_MOST_REVIEWS = 4

Relock = Callable[[Pyproject, "datetime.date | None"], Relocked]


class Inferring:
    """`is_import` holds when the project starts to follow the repository's files. Only then is it dated."""

    def __init__(
        self, workspace: Workspace, file: Pyproject, checkout: Survey, is_import: bool, earliest: datetime.date | None
    ) -> None:
        self._workspace, self._file, self._survey, self._is_import = workspace, file, checkout, is_import
        self._options, self._targets = project_settings.options(file.project), project_settings.targets(file.project)
        with as_if_saved(file.path, file.content()):
            self._declared = freshness.dependencies_of(file.project, workspace.environ)
            is_first = is_import and not self._options.latest
            other = other_locks.beside(file.root, self._options.files) if is_first else None
        self._asked = [*self._declared.entries, *(entry for each in self._targets for entry in each.requirements)]
        self._has_other_lock = other is not None
        self._written_on = survey.last_change(file.root, other.file if other else "") if is_import else None
        self._date = self._written_on or earliest
        self._found: list[Inferred] = []
        self._tried: set[str] = set()
        self._passed_over: list[str] = []
        self._warnings: list[str] = []
        self._needs_no_framework = False

    def lock(self, relock: Relock, may_add_frameworks: bool) -> tuple[Pyproject, Relocked]:
        """The settings with the inferences written in, and their lock."""
        with self._lookup() as lookup:
            inference = self._infer(lookup, may_add_frameworks)
        for review in range(_MOST_REVIEWS + 1):
            file, relocked, said = self._lock_giving_way(relock)
            locks = [lock for (_, platform), lock in relocked.after.items() if platform == this_system().platform]
            locks = locks or list(relocked.after.values())[:1]
            warnings: list[str] = []
            with self._lookup() as lookup:
                if review == _MOST_REVIEWS or not self._review(locks, relocked, lookup, warnings):
                    warnings += _about_gaps(inference, locks[0], lookup)
                    break
        self._show(relocked)
        said.release()
        if self._passed_over:
            messages.report(f"passed over what doesn't fit beside the rest: {messages.some_of(self._passed_over, 6)}")
        if optional := [need for need in inference.left_out if modules.distributions_of(need.name)]:
            named = messages.some_of((f"{survey.names_for(need)[0]} ({need.place})" for need in optional), 6)
            messages.report(f"left out what only an option or a side script imports: {named}")
        for text in (*self._warnings, *warnings):
            messages.warn(text)
        return file, relocked

    @contextmanager
    def _lookup(self) -> Iterator[Lookup]:
        with lease.hold(self._workspace.home) as held:
            yield Lookup(Releases(Uv(held, self._workspace.sources_of(self._file.project, self._declared))))

    def _infer(self, lookup: Lookup, may_add_frameworks: bool) -> Inference:
        options, named = self._options, frameworks.named_in(self._asked)
        # A project that is locked with the target's whole set keeps it.
        has_whole_set = not self._is_import and options.frameworks is None and named <= {"keras"}
        is_settled = has_whole_set or options.wants_all_frameworks or not may_add_frameworks
        families = set(FRAMEWORK_OF.values() if is_settled else options.frameworks or ()) - named
        given = [name for name, family in FRAMEWORK_OF.items() if family in families and name != "torchaudio"]
        found = discover(self._file.root)
        read = {os.path.relpath(path, self._file.root) for path in self._declared.files}
        left = [name for name in (*found.taken, *found.left) if name not in read]
        is_dated = self._date and not (options.latest or search.is_maintained(self._date))
        date = options.as_of or (self._date if is_dated else None)
        inference = Inference(self._survey, options, self._declared, self._asked, given, left, lookup, date)
        self._found = inference.found
        shipped = self._workspace.shipped.targets
        has_set = any(shipped[each.origin].backends for each in self._targets if each.origin in shipped)
        self._needs_no_framework = (
            self._survey.has_code and has_set and not inference.frameworks and options.frameworks is None
        )
        return inference

    def _lock_giving_way(self, relock: Relock) -> tuple[Pyproject, Relocked, messages.Held]:
        """What the files declare always wins: an inference that stands in its way is weakened or dropped."""
        while True:
            file = self._with_inferences()
            try:
                with messages.Held() as said:
                    return file, relock(file, self._date), said
            except Refusal as refusal:
                # The solver blames Python only where nothing else is at fault.
                blamed = {*refusal.packages, *["python"] * refusal.has_conflict}
                suspects = [each for each in self._found if each.packages & blamed]
                if not suspects:
                    said.release()
                    raise
                lightest = min(each.weight for each in suspects)
                for each in (each for each in suspects if each.weight == lightest):
                    self._drop(each, each.weaker)
                    if lightest <= Weight.PIN:
                        self._passed_over.append(f"{each.value} ({each.place})")
                    else:
                        conflict = refusal.problem.partition("\n")[2]
                        self._warnings.append(f"{each.value} is NOT LOCKED ({each.place}: {each.reason}):\n{conflict}")

    def _drop(self, inferred: Inferred, instead: Inferred | None = None) -> None:
        position = self._found.index(inferred)
        self._found[position : position + 1] = [instead] if instead else []

    def _with_inferences(self) -> Pyproject:
        file = self._file.copy()
        for each in self._found:
            if each.key == "conda":
                file.add("conda", [each.value])
            elif each.key != "inferred":
                file.set(each.key, [*file.project.table.get(each.key, ()), each.value])
            elif file.standard.is_new and "python" not in each.packages:
                file.add("dependencies", [each.value])  # where a teammate's uv or pip finds it too
            else:
                file.add_with_reason("inferred", each.value, f"{each.place}: {each.reason}")
        if self._needs_no_framework:
            file.set("frameworks", ["none"])
        return file

    def _review(self, locks: Sequence[Lock], relocked: Relocked, lookup: Lookup, warnings: list[str]) -> bool:
        """Whether anything has changed, so that the project must be locked again."""
        before = list(self._found)
        is_unserved = any(platform == this_system().platform for _, platform in relocked.unserved)
        aside = [each for each in self._found if each.weight == Weight.ASIDE and is_unserved]
        for each in aside or lock_review.needless(self._found, locks[0], lookup):
            self._drop(each)
        moves: list[Move] = []
        if not (self._has_other_lock or self._options.torch):
            facts = gpus.collect(self._workspace.environ) if any(lock.target.cuda for lock in locks) else gpus.Gpus()
            moves = [move for lock in locks for move in lock_review.for_gpus(lock, facts, self._asked, lookup)]
        # A move for the GPU changes most versions, so the names wait for the next review.
        if not self._has_other_lock and self._tried.issuperset(move.inferred.value for move in moves):
            try:
                for lock in locks:
                    more, lacking = lock_review.for_names(self._survey.needs, lock, self._asked, lookup)
                    moves += more
                    warnings += (each for each in lacking if each not in warnings)
            except SourceUnavailable as error:
                warnings.append(f"The names that the code uses are NOT CHECKED against the releases. {error.problem}")
        for move in moves:
            self._move(move)
        return self._found != before

    def _move(self, move: Move) -> None:
        new = move.inferred
        if new.value in self._tried:
            return
        self._tried.add(new.value)
        same = (each for each in self._found if each.packages == new.packages and each.key == "inferred")
        old = next((each for each in same if each.weight not in (Weight.NAME, Weight.HARDWARE)), None)
        if old:
            self._drop(old, new._replace(weaker=old))
        else:
            self._found.append(new)
        if self._date and move.earliest:
            self._date = max(self._date, move.earliest)

    def _show(self, relocked: Relocked) -> None:
        rows = [
            (each.value if each.key == "inferred" else f"{each.key}: {each.value}", each.place, each.reason)
            for each in self._found
        ]
        if self._needs_no_framework:
            rows.append(("frameworks: none", self._survey.code.entry_points.main[0], "imports no framework"))
        if relocked.as_of:
            reason = "the last change to the code. `accelenv lock --latest` takes today's versions"
            if relocked.as_of != self._written_on:
                reason = f"the first date that fits, from {self._written_on or self._date} on"
            rows.append((f"as-of: {relocked.as_of}", "git log", reason))
        if rows:
            table = messages.columns([["", *map(messages.plain, row)] for row in rows])
            messages.report(f"inferred these, which you can change in pyproject.toml:\n{table}")


def _about_gaps(inference: Inference, lock: Lock, lookup: Lookup) -> Iterator[str]:
    if empty := messages.some_of(inference.empty_submodules):
        yield f"These submodules are empty: {empty}. Run `{FILLS_SUBMODULES}`, and then `accelenv init` again."
    yield from (_suggestion(need, lookup) for need in lock_review.unmet(inference.unknown, lock, lookup))


def _suggestion(need: Need, lookup: Lookup) -> str:
    top = need.name.partition(".")[0]
    problem = f"{need.place} imports {top}, which is NOT LOCKED"
    if modules.is_python_2_only(top):
        return f"{problem}: only Python 2 has it."
    if address := modules.advice_for(need.name):
        return f"{problem}: its makers publish it at {address}. `accelenv add` takes an address."
    if guess := lookup.provider(need.name):
        return (
            f"{problem}. The index's {guess.distribution} has such a module, but may be a stranger's. "
            f"If it is the right one, run `accelenv add {guess.distribution}`."
        )
    return f"{problem}: no package is known to have it. `accelenv add` takes its name or its address."
