"""The search for the smallest set of changes with which a command passes.

It goes depth first: a remedy that gets further is kept while the next failure is repaired, and is backed out if that
leads nowhere. Once the command passes, each change that it can do without is left out.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from accelenv.base import messages
from accelenv.fixing import dates
from accelenv.fixing.edits import NotTried, Step
from accelenv.fixing.outcome import Outcome, Progress, Stage
from accelenv.fixing.trials import Candidate, Steps, Trial, Trials
from accelenv.knowledge.names import package_name
from accelenv.locking.lookup import Lookup
from accelenv.model.remedy import Remedy
from accelenv.project import settings as project_settings

_MOST_BOUNDS_FOR_A_DATE = 3


class Verdict(Protocol):
    """What the diagnosis makes of a failure."""

    @property
    def remedies(self) -> Sequence[Remedy]: ...
    @property
    def blame(self) -> str: ...
    @property
    def error(self) -> str: ...
    @property
    def packages(self) -> Sequence[str]: ...


class Failure(NamedTuple):
    trial: Trial
    verdict: Verdict


class _Over(Exception):
    """No further trial is to be made."""


class Search:
    """A round is one install and run, after the first. What can't be locked, or would change nothing, costs none."""

    def __init__(
        self, trials: Trials, judge: Callable[[Trial], Verdict], lookup: Callable[[], Lookup], most_rounds: int
    ) -> None:
        self._trials, self._judge, self._lookup, self.most_rounds = trials, judge, lookup, most_rounds
        self._outcomes: dict[str, Outcome] = {}  # by the candidates' identities
        self._tried: dict[frozenset[Step], Trial] = {}
        self._suspects: dict[Step, Sequence[str]] = {}  # for each step, the packages of the failure that it was for
        self.rounds = 0
        self.is_out_of_rounds = False
        self.furthest: Failure | None = None
        self.passed: Trial | None = None
        self.not_tried: dict[str, str] = {}  # each remedy, with why not

    def run(self) -> None:
        first = self._trials.first()
        self._outcomes[first.candidate.identity] = first.outcome
        self._tried[frozenset()] = first
        try:
            if first.outcome.has_passed:
                self.passed = first
            elif self._repair(Failure(first, self._judge(first)), errors=()):
                self._trim()
        except _Over:
            pass

    def _repair(self, failure: Failure, errors: Sequence[str]) -> bool:
        """Whether the command passes now. `errors` are those that the steps so far have got past."""
        (candidate, outcome), verdict = failure
        if not self.furthest or self._is_further(outcome, self.furthest.trial.outcome, candidate):
            self.furthest = failure
        if outcome.met_a_limit:
            raise _Over
        errors = [*errors, verdict.error]
        for remedy, is_a_guess in self._remedies(failure):
            steps = tuple(Step(change, remedy.reason) for change in remedy.changes)
            self._suspects |= dict.fromkeys(steps, verdict.packages)
            if not (trial := self._new_trial((*candidate.steps, *steps), remedy, is_a_guess)):
                continue
            if trial.outcome.has_passed:
                self.passed = trial
                return True
            progress = trial.outcome.compared_to(outcome)
            # Other releases word the same error differently, so a guess must get visibly further.
            if progress == Progress.LATER or (progress == Progress.LEVEL and not is_a_guess):
                found = self._judge(trial)
                if progress == Progress.LATER or found.error not in errors:
                    if self._repair(Failure(trial, found), errors):
                        return True
                    if progress == Progress.LATER and found.blame in ("program", "machine"):
                        raise _Over  # another remedy would only get as far as this
            messages.say(f"backing out {_named(remedy)}")
        return False

    def _is_further(self, outcome: Outcome, than: Outcome, candidate: Candidate) -> bool:
        assert self.furthest is not None
        progress, before = outcome.compared_to(than), self.furthest.trial.candidate.steps
        return progress == Progress.LATER or (progress == Progress.LEVEL and set(before) < set(candidate.steps))

    def _remedies(self, failure: Failure) -> Iterator[tuple[Remedy, bool]]:
        """Each with whether it is only a guess."""
        (candidate, outcome), verdict = failure
        for remedy in verdict.remedies:
            if remedy.changes and all(change.kind != "edit" for change in remedy.changes):
                yield remedy, False
        # What rules out a known remedy would rule out a date that brings it.
        is_ruled_out = any(_named(each) in self.not_tried for each in verdict.remedies)
        is_in_packages = verdict.blame == "packages" or (verdict.blame == "environment" and not is_ruled_out)
        if is_in_packages and candidate.lock and outcome.stage == Stage.RUN:
            as_of = project_settings.options(candidate.file.project).as_of
            for remedy in dates.remedies(verdict.packages, candidate.lock, as_of, self._lookup()):
                yield remedy, True

    def _new_trial(self, steps: Steps, remedy: Remedy, is_a_guess: bool) -> Trial | None:
        """None if it can't be tried, or would be no other than an earlier one."""
        self._require_round()
        messages.say(f"trying {_named(remedy)}: {remedy.reason}")
        try:
            candidate = self._trials.candidate(steps)
        except NotTried as why:
            if not is_a_guess:
                self.not_tried[_named(remedy)] = str(why)
            messages.say(f"passing over {_named(remedy)}, because {why}")
            return None
        if candidate.identity in self._outcomes:
            messages.say(f"passing over {_named(remedy)}, because it installs nothing that is still untried")
            return None
        return self._trial_of(candidate)

    def _trial_of(self, candidate: Candidate) -> Trial:
        if candidate.identity not in self._outcomes:
            self._require_round()
            self.rounds += 1
            messages.say(f"round {self.rounds} of at most {self.most_rounds}")
            self._outcomes[candidate.identity] = self._trials.outcome_of(candidate)
        trial = self._tried[frozenset(candidate.steps)] = Trial(candidate, self._outcomes[candidate.identity])
        return trial

    def _require_round(self) -> None:
        if self.rounds >= self.most_rounds:
            self.is_out_of_rounds = True
            raise _Over

    def _trim(self) -> None:
        """Leave out each step that has become needless, and put one package's bound in the place of a date."""
        for step in self._steps:
            # What the user's own code lacked stays needed, unless another change brings it.
            is_own_need = step.change.kind == "add" and not self._suspects[step]
            needed = package_name(step.change.value) if is_own_need else ""
            self._passes_with(self._without(step), f"without {step.change.value}", needed)
        for step in [each for each in self._steps if each.change.kind == "date"]:
            assert self.passed is not None
            rest, passing = self._without(step), self.passed.candidate.lock
            if (undated := self._tried.get(frozenset(rest))) and undated.candidate.lock and passing:
                found = dates.bounds(undated.candidate.lock, passing, self._suspects[step], undated.outcome.log)
                for remedy in itertools.islice(found, _MOST_BOUNDS_FOR_A_DATE):
                    bound = Step(remedy.changes[0], remedy.reason)
                    if self._passes_with((*rest, bound), f"with {_named(remedy)} in place of the date"):
                        break

    @property
    def _steps(self) -> Steps:
        assert self.passed is not None
        return self.passed.candidate.steps

    def _without(self, step: Step) -> Steps:
        return tuple(each for each in self._steps if each != step)

    def _passes_with(self, steps: Steps, described: str, needed: str = "") -> bool:
        """A lock without the `needed` package isn't worth a round."""
        if not (trial := self._tried.get(frozenset(steps))):
            messages.say(f"it has passed, and may also pass {described}")
            try:
                candidate = self._trials.candidate(steps)
            except NotTried:
                return False
            if needed and candidate.lock and needed not in candidate.lock.distributions:
                return False
            trial = self._trial_of(candidate)
        if trial.outcome.has_passed:
            self.passed = trial
        return trial.outcome.has_passed


def _named(remedy: Remedy) -> str:
    labels = {"add": "", "constrain": "", "variable": "", "python": "python", "date": "as-of "}
    return " and ".join(f"{labels.get(kind, f'{kind} ')}{value}" for kind, value in remedy.changes)
