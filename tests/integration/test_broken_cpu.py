"""The suite can fail: each fault in a really installed environment turns its own check red."""

import os

import pytest

from accelenv.conformance.runner import run_suite
from accelenv.environments.store import Environment
from accelenv.project.workspace import Workspace
from accelenv.runtimes.native import NativeRuntime
from accelenv.runtimes.plan import Request
from support.locks import shipped_lock

INSPECTIONS = "equal_the_lock or recorded or overwrite or no_gpu_package"


def swap_a_version(broken):
    broken.remove(broken.one("rich-*.dist-info"))
    broken.install("rich", "13.0.0")


def overwrite_a_library(broken):
    library = next(broken.site.glob("h5py/h5z.*.so")).relative_to(broken.site)
    broken.install("other-h5py", "1.0", {str(library): b"another build"})


def flip_a_bit(broken):
    library = next(broken.site.glob("h5py/h5z.*.so"))
    content = library.read_bytes()
    broken.write(library, content[:-1] + bytes([content[-1] ^ 1]))


def add_a_cuda_wheel(broken):
    broken.install("nvidia-cudnn-cu12", "9.1.0.70")


def ignore_to(broken):
    broken.append(broken.site / "torch/__init__.py", "Tensor.to = lambda self, *arguments, **options: self")


def ignore_the_backend(broken):
    broken.replace(broken.site / "keras/src/backend/config.py", '"KERAS_BACKEND" in os.environ', "False")


def ignore_keras_json(broken):
    broken.replace(broken.site / "keras/src/backend/config.py", '_config.get("backend", _BACKEND)', '"torch"')


def stop_the_optimizer(broken):
    broken.append(broken.site / "torch/optim/sgd.py", "SGD.step = lambda self, closure=None: None")


def skew_the_optimizer(broken):
    """It still learns, so only the reference can tell."""
    broken.replace(broken.site / "torch/optim/sgd.py", 'lr=group["lr"]', 'lr=group["lr"] * 1.2')


def stop_the_keras_optimizer(broken):
    broken.append(broken.site / "keras/src/optimizers/sgd.py", "SGD.update_step = lambda *arguments: None")


def crash_after_jax(broken):
    crash = "import sys, ctypes\nif 'jax' in sys.modules: ctypes.string_at(0)"
    broken.append(broken.site / "torch/__init__.py", crash)


FAULTS = [
    (swap_a_version, INSPECTIONS, {"installed_packages_equal_the_lock": "rich is 13.0.0"}),
    (
        overwrite_a_library,
        INSPECTIONS,
        {
            "no_two_packages_overwrite_one_file": "h5py and other-h5py",
            "installed_packages_equal_the_lock": "other-h5py",
        },
    ),
    (flip_a_bit, INSPECTIONS, {"files_are_as_their_packages_recorded": "of h5py is changed"}),
    (add_a_cuda_wheel, "no_gpu_package or overwrite", {"has_no_gpu_package": "nvidia-cudnn-cu12"}),
    (ignore_to, "really_moves or dataloader", {"to_really_moves": "expected on meta, found on cpu"}),
    (ignore_the_backend, "variable_selects and jax", {"variable_selects_the_backend[jax]": "Keras says torch"}),
    (ignore_keras_json, "keras_json", {"keras_json_selects_the_backend": "expected the backend jax"}),
    (stop_the_optimizer, "torch_model and mlp or torch_training_state", {"torch_model[mlp]": "the accuracy"}),
    (skew_the_optimizer, "torch_model and mlp", {"torch_model[mlp]": "the losses"}),
    (stop_the_keras_optimizer, "text_classifier and jax", {"text_classifier[jax]": "the accuracy"}),
    (
        crash_after_jax,
        "jax-torch-tensorflow or torch-jax-tensorflow",
        {"frameworks_import_in_any_order[jax-torch-tensorflow]": "SIGSEGV"},
    ),
]


@pytest.mark.parametrize(("fault", "select", "expected"), FAULTS, ids=[row[0].__name__ for row in FAULTS])
def test_fault_turns_its_check_red(cpu, sabotage, run_checks, fault, select, expected):
    fault(sabotage(cpu))
    red = run_checks("cpu", select=select, status=1)["red"]
    assert set(red) == set(expected)
    for check, words in expected.items():
        assert words in red[check]


def test_undone_faults_leave_it_green(cpu, run_checks):
    report = run_checks("cpu", select=INSPECTIONS, status=0)
    assert (report["passed"], report["evidence"], report["complete"]) == (4, "static", False)


def test_cpu_builds_in_place_of_a_gpu_target_never_pass(cpu, home):
    """The silent fallback: TensorFlow, JAX and Keras all carry on without a word."""
    lock = shipped_lock("cuda")
    select = ["-k", "sees_the_device or keras_training_state and jax"]
    workspace = Workspace({**os.environ, "ACCELENV_HOME": str(home.root)})
    runtime = NativeRuntime(workspace, Request(lock.target), Environment(cpu), lock)
    result = run_suite(runtime, static=False, pytest_arguments=select)
    assert len(result.checks) == 4
    for check in result.checks:
        assert "expected on cuda, found on cpu" in check.message
    assert (result.ok, result.evidence) == (False, "static")
