"""`simulate --largest`, on a training that never ends by itself."""

import json

import pytest

TRAINS = """
import sys
width, batch = map(int, sys.argv[1:])
model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)).cuda()
optimizer = torch.optim.Adam(model.parameters())
while True:
    model(torch.ones(batch, 4096, width, device="cuda")).sum().backward()
    optimizer.step()
"""
OPTIONS = "--shapes-only", "--gpu=T4", "--json"


def searched(simulate, source, *arguments, status=0):
    finished = simulate(source, *OPTIONS, "--largest", arguments=arguments, status=status)
    return json.loads(finished.stdout), finished.stderr


def test_nothing_fits(simulate):
    report, messages = searched(simulate, TRAINS, "32768", "{n}", status=1)
    assert (report["largest"], len(report["runs"])) == (None, 1)
    assert "The largest part is the optimizer's state: 16.00 GiB" in messages
    assert all(each in messages for each in ("checkpointing", "half precision", "sharding over 8 GPUs"))


@pytest.mark.slow
def test_largest_fits_and_the_next_does_not(simulate):
    report, _ = searched(simulate, TRAINS, "2048", "{n}")
    largest, verdicts = report["largest"], {each["n"]: each["verdict"] for each in report["runs"]}
    assert (verdicts[largest], verdicts[largest + 1]) == ("fits", "tight")
    alone = simulate(TRAINS, *OPTIONS, "--max-steps=3", arguments=["2048", largest])
    assert json.loads(alone.stdout)["estimate"]["bytes"] == report["estimate"]["bytes"]


@pytest.mark.slow
def test_another_failure_is_no_answer(simulate):
    source = "import sys; n = int(sys.argv[1]); torch.ones(n << 20, device='cuda'); assert n < 4"
    report, messages = searched(simulate, source, "{n}", status=1)
    assert (report["largest"], report["verdict"]) == (None, "program-failed")
    assert "n = 4 failed for another reason than memory. n = 3 fits." in messages


@pytest.mark.slow
def test_memory_that_does_not_grow(simulate):
    refused = simulate("torch.ones(9, device='cuda')", *OPTIONS, "--largest", arguments=["--seed={n}"], status=2)
    assert "doesn't grow with {n}" in refused.stderr
