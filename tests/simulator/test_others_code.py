"""Code that wasn't written with the simulator in mind."""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
OUTCOMES = HERE.parent.parent / "benchmarks/gpu_outcomes"
slow = pytest.mark.slow
LIBRARIES = [
    "transformers",
    "torchmetrics",
    *(pytest.param(n, marks=slow) for n in ("accelerate", "keras", "lightning", "timm")),
]


def outcome(finished):
    return json.loads(finished.stdout.splitlines()[-1])


@pytest.mark.parametrize("library", LIBRARIES)
def test_library_trains_as_on_the_cpu(accelenv, libraries, library, tmp_path):
    program, options = HERE / f"libraries/with_{library}.py", {"variables": libraries, "cwd": tmp_path}
    plain = outcome(accelenv("run", "cpu", "--device=cpu", "--", "python", program, **options))
    simulated = accelenv("simulate", "--target=cpu", program, **options)
    assert (plain["devices"], outcome(simulated)["devices"]) == (["cpu"], ["cuda"])
    assert outcome(simulated)["values"] == pytest.approx(plain["values"], rel=1e-5, abs=1e-6)
    assert "warning: " not in simulated.stderr
    forgotten = accelenv("simulate", "--target=cpu", "--json", program, "--forget", status=1, **options)
    assert [fault["id"] for fault in json.loads(forgotten.stdout)["faults"]] == ["device-mismatch"]


@slow
def test_keras_own_tests(accelenv, libraries, tmp_path):
    found = subprocess.check_output(
        [sys.executable, HERE.parent.parent / "scripts/condatools.py", "keras-tests"], text=True
    )
    (package,) = {path.resolve() for path in Path(found.strip()).parent.glob("lib/*/site-packages/keras")}
    (tmp_path / "keras").symlink_to(package)
    folders = "core convolutional normalization attention rnn pooling merging regularization reshaping activations"
    tests = [f"keras/src/layers/{name}" for name in folders.split()] + ["keras/src/optimizers"]
    command = ["-m", "pytest", "-q", "-rf", "--tb=line", "-W", "ignore", "-p", "no:cacheprovider", *tests]
    command.append("--continue-on-collection-errors")  # one file wants a package that isn't here

    # Some of Keras's tests hold random data to a tolerance, and miss it in about one run of a hundred.
    (tmp_path / "conftest.py").write_text(
        "import keras\ndef pytest_runtest_setup():\n    keras.utils.set_random_seed(0)\n"
    )

    def failures(*launcher):
        with accelenv.start(*launcher, *command, variables=libraries, cwd=tmp_path) as process:
            output = process.communicate()[0]
        print(output.splitlines()[-1])
        assert int(re.search(r"(\d+) passed", output)[1]) > 500
        return set(re.findall(r"^FAILED (\S+)", output, re.MULTILINE))

    assert failures("simulate", "--target=cpu") - failures("run", "cpu", "--device=cpu", "--", "python") == set()


# What the simulator says that it can't run.
LIMITS = r"jiterator|torch\.ops\.aten\._\w+_attention|torch\._scaled_mm|linalg\.lu"
# Where it differs from the GPU all the same.
KNOWN = {
    ("__rmod__", "int64", "raises"),  # ZeroDivisionError, where CUDA gives an undefined number
    ("tril_indices", "float16", "raises"),  # the CPU has no such kernel
    ("triu_indices", "float16", "raises"),
}


def peculiarities(outcomes):
    """For each operator and dtype: whether it raises, returns a tensor on the CPU, or takes an operand from there."""
    found = {}
    for name, cases in outcomes.items():
        operator, dtype = name.split()
        for case, result in cases.items() if dtype in ("float32", "float16", "int64") else ():
            if case in ("all", "samples") or case.endswith(" plain"):
                if result.startswith("!") or "cpu:" in result:
                    found[operator, dtype, "raises" if result.startswith("!") else "leaves the device"] = result
            elif re.fullmatch(r"\d+ cpu tensor \d+", case) and not result.startswith("!"):
                found[operator, dtype, "takes a CPU operand"] = result
    return found


@pytest.mark.parametrize("every", [8, pytest.param(1, marks=slow)])
def test_operator_samples(accelenv, libraries, every, tmp_path):
    """The recording is of another torch, whose samples differ, so this compares operators and not single calls."""
    program = [OUTCOMES / "outcomes.py", tmp_path / "outcomes.json", "operators", 1, every]
    accelenv("simulate", "--target=cpu", *program, variables=libraries)
    simulated = json.loads((tmp_path / "outcomes.json").read_text())
    assert sum(" cpu tensor " in case for cases in simulated.values() for case in cases) > 2000 / every
    on_a_gpu = peculiarities(json.loads(gzip.decompress((OUTCOMES / "h100-operators.json.gz").read_bytes())))
    unexpected = {
        (operator, dtype, what): result
        for (operator, dtype, what), result in peculiarities(simulated).items()
        if (operator, dtype, what) not in on_a_gpu
        and (operator, dtype, what) not in KNOWN
        and not ("CannotSimulate" in result and re.match(LIMITS, operator))
    }
    assert unexpected == {}
