"""The environment is the one that was locked, and its parts fit together. None of this needs a GPU."""

from itertools import permutations

import pytest
from assertions import assert_close, assert_none
from subject import BACKENDS, SUBJECT, is_inside

pytestmark = pytest.mark.integrity

FOUND = SUBJECT.inspection
SQUARE = [[7, 10], [15, 22]]
MODULES = [*BACKENDS, "torchvision", "keras", *SUBJECT.extensions, "numpy", "ipykernel"]


def test_installed_packages_equal_the_lock():
    assert_none(
        "differences from the lock",
        (
            f"{each['name']} is {each['installed'] or 'absent'}, and the lock has {each['locked'] or 'no such package'}"
            for each in FOUND["differences"]
        ),
    )


def test_files_are_as_their_packages_recorded():
    assert_none(
        "damaged files (`accelenv install --repair` restores them)",
        (f"{each['path']} of {' and '.join(each['packages'])} is {each['problem']}" for each in FOUND["damaged"]),
    )


def test_no_two_packages_overwrite_one_file():
    assert_none(
        "overwritten files",
        (f"{each['path']} belongs to {' and '.join(each['packages'])}" for each in FOUND["collisions"]),
    )


@pytest.mark.without_gpu_packages
def test_has_no_gpu_package():
    assert_none("CUDA or ROCm packages", FOUND["gpu_packages"])


@pytest.mark.in_new_process("imports.versions", SUBJECT.cpu_variables, modules=MODULES)
def test_imported_packages_are_the_locked_ones(probe):
    imported = probe()
    assert_none("imports from outside", (each["file"] for each in imported.values() if not is_inside(each["file"])))
    locked = {name.removesuffix("-cpu").replace("-", "_"): version for name, version in SUBJECT.distributions.items()}
    assert_none(
        "other versions",
        (
            f"{name} says {each['version']}, and the lock has {locked[name]}"
            for name, each in imported.items()
            if each["version"].partition("+")[0] != locked[name].partition("+")[0]
        ),
    )


def importing(order):
    mark = pytest.mark.in_new_process("imports.in_order", SUBJECT.cpu_variables, frameworks=order)
    return pytest.param(order, marks=mark, id="-".join(order))


@pytest.mark.parametrize("order", [importing(order) for order in permutations(BACKENDS)])
def test_frameworks_import_in_any_order(order, probe):
    for framework in order:
        assert_close(f"a matrix product in {framework}", probe()[framework], SQUARE, 0)
