"""The allocator's model, the estimate and the plot, on traces that are written by hand."""

import itertools
import math
import random
from xml.etree import ElementTree

import pytest

from accelenv.hardware import cards
from accelenv.simulation import plot
from accelenv.simulation.allocator import Allocator
from accelenv.simulation.estimate import estimate
from accelenv.simulation.report import Report
from accelenv.simulation.session import Simulation

MIB, GIB = 1 << 20, 1 << 30
SITE = {"file": "train.py", "line": 3, "code": "x = a <b> c & '\x1b[0m'"}
EXPANDABLE = "expandable_segments:True"


@pytest.mark.parametrize(
    ("size", "allocated", "reserved"),
    [
        (1, 512, 2 * MIB),
        (MIB, MIB, 2 * MIB),
        (MIB + 1, MIB + 512, 20 * MIB),
        (10 * MIB + 1, 10 * MIB + 512, 12 * MIB),
        (11 * MIB, 12 * MIB, 12 * MIB),  # the rest is too small to split off
    ],
)
def test_sizes_of_blocks_and_segments(size, allocated, reserved):
    allocator = Allocator(math.inf)
    allocator.allocate(size)
    assert (allocator.allocated, allocator.reserved) == (allocated, reserved)


@pytest.mark.parametrize(
    ("limit", "settings", "reserved"), [(math.inf, "", 400), (300 * MIB, "", 200), (math.inf, EXPANDABLE, 200)]
)
def test_two_free_segments_serve_no_larger_request(limit, settings, reserved):
    allocator = Allocator(limit, settings)
    for block in [allocator.allocate(100 * MIB) for _ in range(2)]:
        allocator.free(block)
    allocator.allocate(200 * MIB)
    assert allocator.reserved == reserved * MIB


@pytest.mark.parametrize(("settings", "reserved"), [("", 100), ("max_split_size_mb:64", 20), (EXPANDABLE, 20)])
def test_small_tensor_holds_on_to_a_large_segment(settings, reserved):
    allocator = Allocator(math.inf, settings)
    allocator.free(allocator.allocate(100 * MIB))
    allocator.allocate(2 * MIB)
    allocator.empty_cache()
    assert allocator.reserved == reserved * MIB


@pytest.mark.parametrize("settings", ["", EXPANDABLE])
def test_blocks_never_overlap_and_all_come_back(settings):
    allocator, dice, held = Allocator(GIB, settings), random.Random(0), []
    for _ in range(2000):
        held.append(allocator.allocate(dice.randint(1, 1 << dice.randint(8, 26))))
        if dice.random() < 0.8:
            allocator.free(held.pop(dice.randrange(len(held))))
    assert sum(each.size for each in held) == allocator.allocated <= allocator.reserved
    for is_small in (True, False):
        spans = sorted((each.address, each.address + each.size) for each in held if each.is_small == is_small)
        assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))
    for block in held:
        allocator.free(block)
    allocator.empty_cache()
    assert (allocator.allocated, allocator.reserved) == (0, 0)


def events_of(activations):
    entries = [["allocate", 1, GIB, 0, 0], ["allocate", 2, activations, 0, 0], ["role", 1, "parameters"], ["free", 2]]
    trace = {"event": "trace", "pid": 1, "entries": entries, "sites": [SITE], "settings": ""}
    return [{"event": "worked", "pid": 1}, trace]


def on(name):
    card, _ = cards.find(name)
    return Simulation(card={"name": card.name, "memory": card.memory}, memory=card.memory)


@pytest.mark.parametrize(
    ("simulation", "gibibytes", "fit", "verdict", "status"),
    [
        (Simulation(), 14, None, "clean", 0),
        (on("T4"), 10, "fits", "clean", 0),
        (on("T4"), 13, "tight", "clean", 0),
        (on("T4"), 14, "doesn't fit", "does-not-fit", 1),  # it offers less than the 16 GiB on its box
        (on("RTX 4080"), 14, "tight", "clean", 0),
        (Simulation(memory=4 * GIB), 3, "doesn't fit", "does-not-fit", 1),  # for the context
    ],
)
def test_verdicts(simulation, gibibytes, fit, verdict, status):
    report = Report(simulation, "2.10.0", 0, events_of(gibibytes * GIB))
    found = report.estimate.as_json()
    assert (found["verdict"], report.verdict, report.status) == (fit, verdict, status)
    assert sum(found["parts"].values()) == found["bytes"] > found["reserved_bytes"] == (gibibytes + 1) * GIB
    assert ("tight" in report.as_json().partition('"summary"')[2].splitlines()[0]) == (fit == "tight")


def test_failed_run_is_not_said_to_fit():
    found = estimate(on("T4"), events_of(GIB), ran_out=False, failed=True)
    assert (found.verdict, found.smallest_cards) == (None, [])


@pytest.mark.parametrize("gibibytes", [1, 12, 20, 30, 60, 100])
def test_smallest_cards_fit_when_named(gibibytes):
    events = events_of(gibibytes * GIB)
    names = estimate(Simulation(), events, ran_out=False, failed=False).smallest_cards
    assert {estimate(on(name), events, ran_out=False, failed=False).verdict for name in names} == {"fits"}


def test_plot_keeps_code_as_text():
    page = ElementTree.fromstring(plot.as_svg(estimate(on("T4"), events_of(GIB), ran_out=False, failed=False)))
    assert {"parameters", "activations"} < {each.get("id") for each in page}
    assert any("train.py:3: x = a <b> c & ' [0m'" in text for text in page.itertext())
