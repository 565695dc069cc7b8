"""Will it fit? `--memory`, and the peak in the report."""

import json

import pytest

from accelenv.simulation.estimate import Trace
from accelenv.simulation.session import events_in

MIB = 1 << 20
SIX_TENSORS = "kept = [torch.empty(512 << 20, dtype=torch.uint8, device='cuda') for _ in range(6)]; kept[0][:9] += 1"
MODELS = {
    "mlp": "model, batch = nn.Sequential(nn.Linear(50, 70), nn.ReLU(), nn.Linear(70, 3)), torch.rand(8, 50)",
    "resnet": "import torchvision; model, batch = torchvision.models.resnet18(), torch.rand(2, 3, 32, 32)",
    "transformer": "model = nn.Sequential(nn.Embedding(99, 32), nn.TransformerEncoderLayer(32, 4, 64), "
    "nn.Linear(32, 99)); model[2].weight = model[0].weight; batch = torch.randint(99, (512, 4))",
}
TRAINING = """
model.cuda()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(4):
    optimizer.zero_grad()
    model(batch.cuda()).square().mean().backward()
    optimizer.step()
print(sum(each.numel() * 4 for each in model.parameters()), torch.cuda.max_memory_allocated())
"""


@pytest.fixture
def report(simulate, tmp_path):
    def run(source, *options, **keywords):
        finished = simulate(source, "--report=report.json", *options, **keywords)
        return finished, json.loads((tmp_path / "report.json").read_text())

    return run


def test_six_tensors(report):
    finished, fits = report(SIX_TENSORS, "--memory=4G")
    assert fits["peak_bytes"] == {"cuda:0": 3 << 30}
    assert "at least 3.00 GiB of 4.00 GiB" in finished.stderr
    assert "lower bound" in finished.stderr
    finished, too_large = report(SIX_TENSORS, "--memory=2G", status=1)
    assert "OutOfMemoryError: CUDA out of memory. Tried to allocate 512.00 MiB" in finished.stderr
    assert [fault["id"] for fault in too_large["faults"]] == ["out-of-memory"]
    _, whole = report(SIX_TENSORS, "--memory=2G", "--keep-going", status=1)
    assert (len(whole["faults"]), whole["peak_bytes"]) == (1, {"cuda:0": 3 << 30})


@pytest.mark.parametrize("model", MODELS)
def test_parts_match_their_arithmetic(report, model):
    finished, found = report(MODELS[model] + TRAINING)
    weights, seen_by_the_program = map(int, finished.stdout.split())
    (peak,) = found["memory"]["peaks"]
    assert peak["most"] == {"parameters": weights, "gradients": weights, "optimizer_state": 2 * weights}
    assert sum(peak["parts"].values()) == peak["bytes"] == seen_by_the_program
    in_the_forward_pass = model == "transformer"
    assert peak["at"]["code"].startswith("model(" if in_the_forward_pass else "optimizer.step")
    assert peak["parts"] | {"gradients": peak["parts"]["gradients"] or weights} == peak["parts"] | peak["most"]


def test_program_can_recover(simulate):
    source = """
import gc; gc.disable()
model = nn.Linear(256, 256).cuda()
for size in (1 << 40, 4096, 2048, 1024, 512):
    try:
        model(torch.ones(size, 256, device="cuda")).relu().sum().backward()
        break
    except torch.cuda.OutOfMemoryError:
        model.zero_grad()
print(size, torch.cuda.memory_allocated())
wide = nn.Linear(1024, 640).cuda()
try:
    wide(torch.ones(1024, device="cuda")).sum().backward()
except torch.cuda.OutOfMemoryError:
    print(wide.weight.grad)
column = torch.ones(1, device="cuda").expand(1 << 22, 1)
try:
    column + column.T
except torch.cuda.OutOfMemoryError as error:
    print(error.args[0].split(". ")[1])
"""
    lines = simulate(source, "--memory=4M").stdout.splitlines()
    assert lines == [f"1024 {2 * (256 * 256 + 256) * 4}", "None", "Tried to allocate 65536.00 GiB"]


def test_no_limit_unless_one_is_given(report):
    _, found = report("kept = [torch.empty(4 << 30, dtype=torch.uint8, device='cuda') for _ in range(7)]")
    assert (found["peak_bytes"], found["memory"]["limit_bytes"]) == ({"cuda:0": 28 << 30}, None)
    _, found = report("torch.ones(1 << 50, device='cuda')", status=3)
    assert "more memory than this machine has" in found["cannot_simulate"]


def test_child_process_and_keras(report):
    source = """
import multiprocessing
def train():
    import keras, numpy
    model = keras.Sequential([keras.layers.Dense(100, use_bias=False)])
    model.compile("adam", "mse")
    model.fit(numpy.ones((2, 100)), numpy.ones((2, 100)), verbose=0)
child = multiprocessing.get_context("fork").Process(target=train)
child.start(); child.join()
"""
    most = report(source)[1]["memory"]["peaks"][0]["most"]
    assert most == pytest.approx({"parameters": 40_000, "gradients": 40_000, "optimizer_state": 80_000}, abs=100)


# Each case has a device of its own, so that one process serves them all.
CASES = """
from torch.nn.functional import dropout, scaled_dot_product_attention as attend
def compiled():
    model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(32, 32), nn.ReLU(), nn.Tanh()))).cuda()
    torch.compile(model)(torch.randn(8192, 32, device="cuda")).sum().backward()
def math_attention():
    query = torch.randn(1, 4, 512, 8, device="cuda", dtype=torch.float64, requires_grad=True)
    attend(query, query, query).sum().backward()
def fused_attention_with_dropout():
    query = torch.randn(1, 4, 512, 8, device="cuda", requires_grad=True)
    attend(query, query, query, dropout_p=0.1).sum().backward()
def backward():
    weight = torch.ones(1, device="cuda", requires_grad=True)
    (weight.expand(1 << 20) + 1).sum().mul(2).backward()
    weight.expand(1 << 20).max().backward()
def dropout_mask():
    dropout(torch.ones(1 << 20, device="cuda", requires_grad=True))
def inside_inference_mode():
    with torch.inference_mode():
        nn.functional.cross_entropy(torch.ones(1024, 1024, device="cuda"), torch.zeros(1024, device="cuda").long())
    ones = torch.ones(2, 3, 3, device="cuda")
    assert nn.functional.linear(ones.transpose(0, 1), ones[0], ones[0, 0].double()).dtype is torch.float32
def on_the_cpu():
    (torch.ones(1 << 20, requires_grad=True).exp().sum().cuda() * 2).backward()
for number, case in enumerate(
    [compiled, math_attention, fused_attention_with_dropout, backward, dropout_mask, inside_inference_mode, on_the_cpu]
):
    with torch.cuda.device(number):
        case()
"""


def test_what_operators_allocate(simulate, tmp_path):
    copy = "import os, json, shutil; from accelenv_guest.simulator.memory import reporting\n"
    copy += "reporting.record_peaks(); shutil.copy(json.loads(os.environ['ACCELENV_SIMULATION'])['events'], 'events')"
    found = json.loads(simulate(CASES + copy, "--devices=7", "--json").stdout)
    events = [each for each in events_in((tmp_path / "events").read_bytes()) if each["event"] == "trace"]
    bounds = [found["peak_bytes"][f"cuda:{index}"] / MIB for index in range(7)]
    estimates = [
        max(sum(held.values()) - held["workspaces"] for held in Trace(index, events).by_role()) / MIB
        for index in range(7)
    ]
    assert all(bound <= estimate + 0.01 for bound, estimate in zip(bounds, estimates, strict=True))
    compiled, math, fused, backward, dropout, inference, cpu = zip(bounds, estimates, strict=True)
    assert 8 <= compiled[0] < compiled[1] < 20
    assert math[0] > 8
    assert math[1] > 24
    assert fused[1] < 1
    assert backward[1] > backward[0] + 1
    assert dropout == pytest.approx((9, 9), abs=0.01)
    assert inference == pytest.approx((4, 8), abs=0.1)
    assert cpu[1] < 0.01


def test_estimate_refuses_what_the_lower_bound_allows(report, simulate, tmp_path):
    source = "kept = torch.empty(1800 << 20, dtype=torch.uint8, device='cuda'); kept[:9] += 1"
    finished, found = report(source, "--memory=2G", "--plot=memory.svg", status=1)
    assert (found["verdict"], found["faults"], found["estimate"]["verdict"]) == ("does-not-fit", [], "doesn't fit")
    assert "no fault" not in finished.stderr
    assert "train.py:2: kept = torch.empty(1800 &lt;&lt; 20" in (tmp_path / "memory.svg").read_text()
    assert "only SVG" in simulate(source, "--plot=memory.png", status=2).stderr


def test_larger_batch_after_a_pause(report):
    source = """
model = nn.Linear(64, 64).cuda()
optimizer = torch.optim.Adam(model.parameters())
for rows in [8] * 30 + [1 << 15] + [8] * 30:
    optimizer.zero_grad()
    model(torch.ones(rows, 64, device="cuda")).square().sum().backward()
    optimizer.step()
"""
    _, found = report(source)
    parts = found["estimate"]["parts"]
    assert (parts["parameters"], parts["optimizer_state"]) == (65 * 64 * 4, 2 * 65 * 64 * 4)
    assert parts["activations"] > found["peak_bytes"]["cuda:0"] > 16 * MIB
