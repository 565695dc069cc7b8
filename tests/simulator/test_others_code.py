"""Code that wasn't written with the simulator in mind."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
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


# What a device allows with an operand on the CPU: only its shape is read, it is an index, or it is moved.
ALLOWED = {
    *(
        "broadcast_tensors",
        "expand_as",
        "reshape_as",
        "view_as",
        "resize_as_",
        "atleast_1d",
        "atleast_2d",
        "atleast_3d",
    ),
    *("index_put", "_unsafe_masked_index", "_unsafe_masked_index_put_accumulate", "nn.functional.ctc_loss"),
    *("as_strided_scatter", "diagonal_scatter", "select_scatter", "slice_scatter"),
}
# With these samples they fail on the plain CPU too, or on a real GPU.
NOT_PLACEMENT = {
    "sparse.mm.reduce": "SparseCsrCUDA",  # the database lists it for CUDA, which has no kernel
    "_softmax_backward_data": "Half",  # a private form that only CUDA's own backward pass uses
    "as_strided.partial_views": "out of bounds",  # the sweep's copy drops the storage around the view
    "__rmod__": "ZeroDivisionError",  # where CUDA gives an undefined number
}


@pytest.mark.parametrize("every", [8, pytest.param(1, marks=slow)])
def test_operator_samples(accelenv, libraries, every):
    found = outcome(accelenv("simulate", "--target=cpu", HERE / "sweep/sweep.py", every, variables=libraries))
    print({name: found[name] for name in ("operators", "calls", "moves")})
    assert found["moves"] > 2000 / every
    raised = {
        name: error
        for name, error in found["raised"].items()
        if "CannotSimulate" not in error and NOT_PLACEMENT.get(name, "\0") not in error
    }
    assert (raised, found["left_the_device"]) == ({}, {})
    assert set(found["allowed"]) <= ALLOWED
    limits = {name for name, error in found["raised"].items() if "CannotSimulate" in error}
    assert all(re.match(r"jiterator|torch\.ops\.aten\._\w+_attention|linalg\.lu", name) for name in limits), limits
