"""Each example, from a copy of its folder, by the commands of its README."""

import os
import re
import shutil
import signal
from functools import partial

import pytest

from accelenv.base import resources
from support.command import Accelenv

slow = pytest.mark.slow
# With the simulated device that CI checks it on.
ON_TORCH = {"text-classification": "mps", "packed-lstm": "cuda", "tabular-mlp": "mps", "resnet-intel": "xpu"}
OWN_DATA = """
import pathlib, numpy, PIL.Image
numbers = numpy.random.default_rng(0)
for label, word in enumerate(["awful", "superb"]):
    folder = pathlib.Path("my data", word)
    folder.mkdir(parents=True)
    for n in range(24):
        (folder / f"{n}.txt").write_text(f"a {word} film")
        numpy.save(folder / f"{n}.npy", numbers.normal(label * 2 - 1, 0.3, (3 + n, 2)))
        PIL.Image.new("RGB", (40 + n, 50), ["red", "blue"][label]).save(folder / f"{n}.png")
rows = (f"{numbers.normal(n % 2 * 9)},1,{n % 2 + 5}" for n in range(400))
pathlib.Path("my data/table.csv").write_text("\\r\\n".join(["a,b,class", *rows]), encoding="utf-8-sig")
"""


@pytest.fixture
def open_example(tmp_path):
    def copy(name):
        folder = shutil.copytree(
            resources.DATA / "examples" / name, tmp_path / name, ignore=shutil.ignore_patterns("accelenv.lock", "*.pt")
        )
        accelenv = Accelenv({**os.environ, "KERAS_HOME": tmp_path / "keras"})
        return partial(accelenv, cwd=folder), partial(accelenv.start, cwd=folder), folder

    return copy


def assert_learned(finished, device):
    accuracy, used = re.fullmatch(r"accuracy (\S+) on (\w+)\S*", finished.stdout.splitlines()[-1]).groups()
    assert (float(accuracy) >= 0.85, used) == (True, device), finished.stdout


@pytest.mark.parametrize("name", [*ON_TORCH, pytest.param("distilbert", marks=slow)])
def test_on_the_cpu(open_example, name):
    accelenv, _, _ = open_example(name)
    assert_learned(accelenv("run", "cpu", "--", "python", "train.py"), "cpu")


@pytest.mark.parametrize(
    ("name", "device"),
    [pytest.param(n, d, marks=[slow] * (d != usual)) for n, usual in ON_TORCH.items() for d in ("cuda", "mps", "xpu")],
)
def test_on_a_simulated_device(open_example, name, device):
    accelenv, _, _ = open_example(name)
    assert_learned(accelenv("simulate", "--device", device, "train.py"), device)


@slow
@pytest.mark.parametrize("name", [*ON_TORCH, "distilbert"])
def test_with_the_users_own_folder(open_example, name):
    accelenv, _, _ = open_example(name)
    run = partial(accelenv, "run", "cpu", "--", "python")
    run("-c", OWN_DATA)
    options = {"resnet-intel": ["--weights=none"], "text-classification": ["--epochs=60"]}.get(name, [])
    assert_learned(run("train.py", "my data", *options), "cpu")
    assert "absent has no" in run("train.py", "absent", status=2).stderr


def test_forgotten_layer_is_found_as_the_readme_shows(open_example):
    accelenv, _, folder = open_example("packed-lstm")
    shown = re.search(r"--forget-head\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    assert shown in accelenv("simulate", "train.py", "--forget-head", status=1).stderr


@slow
def test_distilbert_stops_without_its_gpu(open_example):
    accelenv, _, _ = open_example("distilbert")
    assert "TensorFlow has none" in accelenv("run", "cpu", "--", "python", "train.py", "--gpu", status=1).stderr


@slow
def test_resnet_resumes_where_it_was_stopped(open_example):
    accelenv, start, folder = open_example("resnet-intel")
    command = ["run", "cpu", "--", "python", "train.py", "--epochs=20"]
    undisturbed = accelenv(*command).stdout
    (folder / "checkpoint.pt").unlink()
    with start(*command) as process:
        first = process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        first += process.stdout.read()
    assert "accuracy" not in first
    steps = partial(re.findall, r"epoch \d+ step .*")
    assert steps(first + accelenv(*command).stdout) == steps(undisturbed)
