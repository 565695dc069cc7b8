import pytest

from accelenv.base.errors import BadInput
from accelenv.simulation.estimate import FITS, TIGHT
from accelenv.simulation.largest import FAILED, Trial, next_number, require_searchable


def searched(load, fits=None, fails=lambda n: False):
    trials = []
    while n := next_number(trials, reach=32):
        assert n not in [each.n for each in trials]
        verdict = FAILED if fails(n) else FITS if (fits(n) if fits else load(n) <= 1) else TIGHT
        trials.append(Trial(n, verdict, load(n), n))
    return {each.n: each.verdict for each in trials}


@pytest.mark.parametrize("largest", [1, 2, 3, 4, 5, 37, 300, 5000])
@pytest.mark.parametrize(
    ("shape", "most_runs"),
    [(lambda x: 0.3 + 0.7 * x, 6), (lambda x: max(0.8, 0.5 + 0.5 * x), 10), (lambda x: 0.2 + 0.8 * x * x, 16)],
    ids=["a line", "flat at first", "a square"],
)
def test_few_runs_confirm_both_sides(largest, shape, most_runs):
    verdicts = searched(lambda n: shape(n / (largest + 0.5)))
    assert (verdicts[largest], verdicts[largest + 1]) == (FITS, TIGHT)
    assert len(verdicts) <= most_runs


@pytest.mark.parametrize("largest", [10, 850, 990, 1040])
def test_the_verdict_overrules_the_line(largest):
    verdicts = searched(lambda n: n / 1000, fits=lambda n: n <= largest)
    assert (verdicts[largest], verdicts[largest + 1]) == (FITS, TIGHT)
    assert len(verdicts) <= 20


def test_failures_end_the_search_soon():
    assert list(searched(lambda n: 0, fails=lambda n: True)) == [1, 2, 8]
    assert searched(lambda n: n / 4.5, fails=lambda n: n < 3)[4] == FITS
    assert len(searched(lambda n: n / 1e6, fails=lambda n: n > 512)) <= 12
    verdicts = searched(lambda n: n / 20.5, fails=lambda n: n == 1)
    assert (verdicts[20], verdicts[21]) == (FITS, TIGHT)


@pytest.mark.parametrize(
    ("words", "has_memory", "advice"), [(["a.py"], True, "--batch {n}"), (["-b={n}"], False, "--gpu")]
)
def test_bad_use(words, has_memory, advice):
    with pytest.raises(BadInput) as refusal:
        require_searchable(words, has_memory)
    assert advice in refusal.value.remedy
