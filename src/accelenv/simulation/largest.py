"""`--largest`: the search for the largest whole number that fits in place of {n}."""

from __future__ import annotations

import math
import signal
from collections.abc import Callable, Sequence
from typing import NamedTuple

from accelenv.base import messages
from accelenv.base.errors import BadInput
from accelenv.simulation.estimate import DOES_NOT_FIT, FITS, TIGHT
from accelenv.simulation.estimate_words import binary_size
from accelenv.simulation.report import Answer, Report
from accelenv.simulation.session import Simulation

PLACEHOLDER = "{n}"
FAILED = "failed"
# The second step is the first that holds the optimizer's state throughout. The third shows the cache settled.
_STEPS = 3
# How far one run may reach beyond the last that fitted. With values, a run that is far too large takes long.
_REACH, _REACH_WITH_VALUES = 32, 8
_FLAT_SPAN = 500  # memory that is the same for numbers this many times apart doesn't depend on them
_MOST_FAILURES, _MOST_RUNS = 4, 40
_INTERRUPTED = {128 + each for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
_PARTS = {
    "parameters": "the parameters",
    "gradients": "the gradients",
    "optimizer_state": "the optimizer's state",
    "activations": "the activations",
}


class Trial(NamedTuple):
    n: int
    verdict: str
    load: float  # it is about 1 where "fits" ends, and grows nearly in a line
    tensors: int  # the bytes at the peak
    excess: float = 0  # the bytes by which it is too large


def require_searchable(arguments: Sequence[str], has_memory: bool) -> None:
    if not any(PLACEHOLDER in each for each in arguments):
        example = "accelenv simulate --shapes-only --gpu T4 --largest train.py --batch {n}"
        raise BadInput(
            "--largest found no {n} in the program's arguments.", f"Put it where the number goes: `{example}`."
        )
    if not has_memory:
        raise BadInput("--largest needs to know how much memory there is.", "Add --gpu NAME or --memory SIZE.")


def search(
    run: Callable[[Simulation, Sequence[str]], Report], simulation: Simulation, command: Sequence[str]
) -> Report:
    """Return the report of the run that decided, with the answer."""
    # Going on beyond the device's memory shows by how much a run is too large.
    simulation = simulation._replace(max_steps=simulation.max_steps or _STEPS, keep_going=True)
    reach = _REACH if simulation.shapes_only else _REACH_WITH_VALUES
    trials: list[Trial] = []
    reports: dict[int, Report] = {}
    while n := next_number(trials, reach):
        report = reports[n] = run(simulation, [each.replace(PLACEHOLDER, str(n)) for each in command])
        if report.program_status in _INTERRUPTED:
            return _answered(report, trials, None, f"The search was stopped at n = {n}.")
        trials.append(trial := _judge(n, report))
        messages.say(f"n = {n}: {trial.verdict}, with {binary_size(trial.tensors)} of tensors")
        _require_growth(trials)
    low, high = _bracket(trials)
    if low and high and high.n == low.n + 1 and high.verdict != FAILED:
        return _answered(reports[low.n], trials, low.n, _found(low, high, reports[low.n]))
    if high and high.verdict != FAILED and not low:
        return _answered(reports[high.n], trials, None, _nothing_fits(high, reports[high.n]))
    last = high or trials[-1]
    why = "failed for another reason than memory" if last.verdict == FAILED else f"was the last of {len(trials)} tried"
    so_far = f" n = {low.n} fits." if low else ""
    return _answered(reports[last.n], trials, None, f"The largest n is unknown: n = {last.n} {why}.{so_far}")


def _answered(report: Report, trials: list[Trial], largest: int | None, text: str) -> Report:
    runs = [{"n": each.n, "verdict": each.verdict, "peak_bytes": each.tensors} for each in trials]
    report.answer = Answer(largest, text, runs)
    return report


def _judge(n: int, report: Report) -> Trial:
    found, estimate, capacity = report.found, report.estimate, report.simulation.memory
    assert capacity
    tensors = max((peak["bytes"] for peak in report.memory.peaks.values()), default=0)
    verdict, needed, room = FITS, tensors, float(capacity)  # mps and xpu have only the lower bound
    if estimate:
        verdict, room = estimate.verdict or FITS, (estimate.capacity or capacity) / (1 + estimate.error)
        needed = estimate.tensors if estimate.limits_only_tensors else estimate.allocated + estimate.context
    # A real run would have ended there, whatever went wrong afterwards.
    if any(each["id"] == "out-of-memory" for each in (*found.faults, *found.caught_faults)):
        verdict = DOES_NOT_FIT
    elif report.status and report.verdict != "does-not-fit":
        verdict = FAILED
    return Trial(n, verdict, needed / room, tensors, needed - room)


def _bracket(trials: list[Trial]) -> tuple[Trial | None, Trial | None]:
    """The largest number that fits, and the next larger one that was tried."""
    low = max((each for each in trials if each.verdict == FITS), default=None)
    above = [each for each in trials if low is None or each.n > low.n]
    if low is None:
        above = [each for each in above if each.verdict != FAILED] or above
    return low, min(above, default=None)


def _require_growth(trials: list[Trial]) -> None:
    low, high = _bracket(trials)
    if low and not high:
        first = min(each.n for each in trials if each.verdict == FITS and each.tensors == low.tensors)
        if not low.tensors or low.n >= first * _FLAT_SPAN:
            same = f"it is {binary_size(low.tensors)} for n = {first} and for n = {low.n}"
            seen = same if low.tensors else "nothing reached the device"
            raise BadInput(
                f"The program's memory doesn't grow with {{n}}: {seen}.",
                "Put {n} where it sets a size on the device, such as that of a batch or a sequence.",
            )


def next_number(trials: list[Trial], reach: int) -> int | None:
    """The number to try next, or None if the search is over."""
    low, high = _bracket(trials)
    failures = sum(each.verdict == FAILED for each in trials)
    if low is None:
        # Some programs refuse the smallest numbers, as BatchNorm refuses a batch of 1.
        untried = range(1, high.n) if high and high.verdict != FAILED else (1, 2, 8)
        return next((n for n in untried if n not in {each.n for each in trials}), None)
    if (high and high.n == low.n + 1) or failures >= _MOST_FAILURES or len(trials) >= _MOST_RUNS:
        return None
    fitting = sorted(each for each in trials if each.verdict == FITS)
    other = high if high and high.verdict != FAILED else fitting[-2] if fitting[1:] else None
    guess = _where_it_is_full(low, other) if other else low.n * 4
    # Where the line has misled, the steps double.
    were_above = [each.n > low.n for each in reversed(trials)]
    misses = were_above.index(not were_above[0]) if high else sum(each.load > 0.95 for each in fitting)
    least_step = 1 << max(0, misses - 2)
    if high is None:
        return int(min(max(guess, low.n + least_step), low.n * reach))
    middle = (low.n + high.n) // 2
    if guess > high.n:  # the cache's fragments, or a failure, came before the tensors filled the memory
        return middle if high.verdict == FAILED else max(middle, high.n - least_step * max(1, high.n // 32))
    if trials[-1] is high:
        return int(max(low.n + 1, min(guess, max(middle, high.n - least_step))))
    return int(min(high.n - 1, max(guess, min(middle, low.n + least_step))))


def _where_it_is_full(one: Trial, other: Trial) -> float:
    slope = (other.load - one.load) / (other.n - one.n)
    return one.n + (1 - one.load) / slope if slope > 0 else math.inf


def _found(low: Trial, high: Trial, report: Report) -> str:
    if report.estimate is None:
        return f"The largest n is {low.n} by the lower bound, so a real device may need a smaller one."
    if high.verdict == TIGHT:
        return f"The largest n that fits is {low.n}. {high.n} is tight: it may run, but within the estimate's error."
    return f"The largest n that fits is {low.n}. {high.n} doesn't fit."


def _nothing_fits(trial: Trial, report: Report) -> str:
    heading = f"No n fits: n = {trial.n} {'is tight' if trial.verdict == TIGHT else 'is already too large'}."
    if not report.memory.peaks:
        return heading
    parts = max(report.memory.peaks.values(), key=lambda peak: peak["bytes"])["parts"]
    largest = max(_PARTS, key=lambda role: parts[role])
    lasting = sum(parts[role] for role in _PARTS) - parts["activations"]
    savings = {
        "checkpointing": (parts["activations"], "all of the activations"),
        "half precision": ((lasting + parts["activations"]) // 2, "half of everything, if all is in float32 now"),
        "sharding over 2 GPUs": (lasting // 2, "half of the parameters, gradients and optimizer state"),
        "sharding over 8 GPUs": (lasting * 7 // 8, "7/8 of those"),
    }
    rows = [[f"  {name}", binary_size(saved), what] for name, (saved, what) in savings.items()]
    must_go = f"About {binary_size(trial.excess)} must go. " if trial.excess > 0 else ""
    return "\n".join(
        [
            f"{heading} The largest part is {_PARTS[largest]}: {binary_size(parts[largest])} of "
            f"{binary_size(trial.tensors)} at the peak.",
            f"  {must_go}Each of these saves at most:",
            messages.columns(rows),
        ]
    )
