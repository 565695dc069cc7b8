"""`bench`, on stand-in devices and a fake clock."""

from xml.etree import ElementTree

import pytest

from accelenv.bench import analysis, comparing, report
from accelenv.runtimes.plan import Request
from accelenv_guest.bench import schedule, timing
from accelenv_guest.worker import ProbeFailed, ProbeTimedOut
from support.command import Accelenv, bare_variables
from support.locks import SHIPPED
from support.machines import nvidia

BATCHES = [4, 16, 64, 256, 1024, 4096]


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class StandIn:
    """A call costs the host 10 µs and returns, and the work goes into a queue, as on a GPU."""

    def __init__(self, clock, step, transfer=0.0, compilation=0.0):
        self.clock, self.busy_until = clock, clock.now
        self.costs, self.compilation = {"step": step, "transfer": transfer}, compilation

    def launch(self, seconds):
        self.clock.now += 1e-5
        self.busy_until = max(self.busy_until, self.clock.now) + seconds

    def transfer(self):
        self.launch(self.costs["transfer"])

    def step(self, batch):
        self.launch(self.costs["step"] + self.compilation)
        self.compilation = 0

    def synchronize(self):
        self.clock.now = max(self.clock.now, self.busy_until)


def run(fixed_cost=2e-3, budget=600, trouble=None):
    """The CPU takes 10 µs a row. The GPU takes `fixed_cost`, and 1 µs a row to compute and 1 µs to move."""
    clock = Clock()

    def measure(side, model, batch, seconds, timeout):
        if trouble and (side, model) == ("gpu", "a") and batch >= 1024:
            clock.now += timeout * isinstance(trouble, ProbeTimedOut)
            raise trouble
        if side == "cpu":
            return timing.measure(StandIn(clock, batch * 1e-5), seconds, clock)
        return timing.measure(StandIn(clock, fixed_cost + batch * 1e-6, batch * 1e-6, 3), seconds, clock)

    rows = schedule.sweep(["cpu", "gpu"], ["a", "b"], BATCHES, measure, deadline=budget, timeout=30, clock=clock)
    return analysis.series_of([{"comparison": "devices", **row} for row in rows]), clock.now


# They break even at fixed_cost / 8 µs rows.
@pytest.mark.parametrize(
    ("fixed_cost", "crossover"), [(1e-5, 4), (4e-4, 64), (2e-3, 256), (2.1e-3, 1024), (0.05, None)]
)
def test_crossover_of_an_asynchronous_device(fixed_cost, crossover):
    series, _ = run(fixed_cost)
    assert [each["wins_from"] for each in report.as_document(series)["series"]] == [None, crossover] * 2
    point = series[1].points[1024]
    expected = {"first": 3 + fixed_cost + 1024e-6, "transfer": 1024e-6, "step": fixed_cost + 1024e-6}
    assert {key: point[key] for key in expected} == pytest.approx(expected, rel=0.02)


def test_table_advice_and_plot_tell_the_crossover():
    series, _ = run()
    text = report.as_text(series)
    assert all(words in text for words in ("gpu wins from batch 256", "transfers take 40%", "3 s more, to compile"))
    assert "gpu wins from batch 256" in "".join(ElementTree.fromstring(report.as_svg(series, "a <test>")).itertext())


@pytest.mark.parametrize(
    ("trouble", "ending"),
    [
        (ProbeFailed("probe raised OutOfMemoryError: CUDA out of memory"), "out of memory at 1024"),
        (ProbeTimedOut("probe gave no answer"), "timed out at 1024"),
        (ProbeFailed("probe crashed with SIGSEGV"), "failed: it crashed with SIGSEGV at 1024"),
    ],
)
def test_trouble_ends_one_series(trouble, ending):
    series, _ = run(trouble=trouble)
    assert [(max(each.points), each.ended) for each in series] == [
        (4096, None),
        (256, ending),
        (4096, None),
        (4096, None),
    ]


def test_budget_goes_to_every_series_alike():
    series, spent = run(fixed_cost=0.5, budget=25)
    assert spent <= 25
    assert all(each.points for each in series)
    assert series[1].ended.startswith("out of time")


def test_sides():
    def sides(target, gpus):
        return {
            group["name"]: list(group["sides"])
            for group in comparing.groups(Request(SHIPPED.targets[target], gpus=gpus), ["mlp"])
        }

    assert sides("cuda", nvidia(count=2)) == {"devices": ["cpu", "cuda:0", "cuda:1"]}
    assert sides("cuda", nvidia(visible=""))["backends"] == ["torch", "tensorflow", "jax"]


@pytest.mark.parametrize(
    ("arguments", "variables", "advice"),
    [
        ([], {"ACCELENV_SIMULATION": "{}"}, "simulated device"),
        (["--", "accelenv", "simulate", "train.py"], {}, "simulated device"),
        (["--budget=60"], {}, "no unit"),
        (["--batches=0,x"], {}, "batch sizes"),
        (["--plot=out.png"], {}, ".svg"),
    ],
)
def test_refusals(tmp_path, arguments, variables, advice):
    assert advice in Accelenv(bare_variables(tmp_path)).refuses("bench", *arguments, variables=variables, status=2)
