"""The environment is the one that was locked, and its parts fit together. None of this needs a GPU."""

from itertools import permutations

import pytest
from assertions import assert_close, assert_none
from subject import BACKENDS, FRAMEWORKS, KERAS_BACKENDS, SUBJECT, is_inside, lacking

pytestmark = pytest.mark.integrity

FOUND = SUBJECT.inspection
SQUARE = [[7, 10], [15, 22]]
LOCKED = {name.replace("-", "_"): version for name, version in SUBJECT.distributions.items()}
# Keras can be imported only with a backend, and for Keras 2 that is TensorFlow.
KERAS = ["keras"] if KERAS_BACKENDS or not lacking("keras<3", "tensorflow") else []
MODULES = [*BACKENDS, *["torchvision"] * ("torch" in BACKENDS or SUBJECT.fitted), *KERAS, *SUBJECT.extensions]
MODULES += ["numpy", *["ipykernel"] * ("ipykernel" in LOCKED)]  # a project has it only if it asks
if SUBJECT.fitted:
    MODULES = [name for name in MODULES if name in LOCKED]


@pytest.mark.only_ours("there is no lock to compare with")
def test_installed_packages_equal_the_lock():
    assert_none(
        "differences from the lock",
        (
            f"{each['name']} is {each['installed'] or 'absent'}, and the lock has {each['locked'] or 'no such package'}"
            for each in FOUND["differences"]
        ),
    )


@pytest.mark.only_ours(None)  # test_foreign.py has its counterpart
def test_files_are_as_their_packages_recorded():
    assert_none(
        "damaged files (`accelenv install --repair` restores them)",
        (f"{each['path']} of {' and '.join(each['packages'])} is {each['problem']}" for each in FOUND["damaged"]),
    )


@pytest.mark.not_run_if(FOUND.get("why_no_records"), FOUND.get("why_no_records"))
def test_no_two_packages_overwrite_one_file(record_property):
    overwritten, tolerated = [], {}
    for each in FOUND["collisions"]:
        owners = " and ".join(each["packages"])
        if each["tolerated"]:
            tolerated.setdefault(owners, []).append(each["path"])
        else:
            overwritten.append(f"{each['path']} belongs to {owners}")
    notes = [
        f"{owners} overwrite {len(paths)} shared file(s), such as {paths[0]}" for owners, paths in tolerated.items()
    ]
    if notes:
        record_property("note", "; ".join(notes))
    assert_none("overwritten files", overwritten)


@pytest.mark.without_gpu_packages
@pytest.mark.only_ours("only our CPU targets promise to have no GPU package")
@pytest.mark.not_run_if(
    SUBJECT.fitted and SUBJECT.locked_gpu_packages,
    f"the project's own packages bring GPU code, such as {next(iter(SUBJECT.locked_gpu_packages), '')}",
)
def test_has_no_gpu_package():
    assert_none("CUDA or ROCm packages", FOUND["gpu_packages"])


def without_tags(version):
    """A build's tag and a post-release's number are often missing from a module's own version."""
    return version.partition("+")[0].partition(".post")[0]


@pytest.mark.only_ours(None)
@pytest.mark.not_run_if(not MODULES, f"{SUBJECT.target} has neither a framework nor NumPy")
@pytest.mark.in_new_process("imports.versions", SUBJECT.cpu_variables, modules=MODULES)
def test_imported_packages_are_the_locked_ones(probe):
    imported = probe()
    assert_none("imports from outside", (each["file"] for each in imported.values() if not is_inside(each["file"])))
    assert_none(
        "other versions",
        (
            f"{name} says {each['version']}, and the lock has {LOCKED[name]}"
            for name, each in imported.items()
            if without_tags(each["version"]) != without_tags(LOCKED[name])
        ),
    )


def importing(order):
    mark = pytest.mark.in_new_process("imports.in_order", SUBJECT.cpu_variables, frameworks=order)
    return pytest.param(order, marks=[mark, pytest.mark.needs(*order)], id="-".join(order))


@pytest.mark.parametrize("order", list(map(importing, permutations(BACKENDS) if BACKENDS else [FRAMEWORKS])))
def test_frameworks_import_in_any_order(order, probe):
    for framework in order:
        assert_close(f"a matrix product in {framework}", probe()[framework], SQUARE, 0)


def dependency(name):
    """Each gets a process of its own, so that a crash fails only that one."""
    found = SUBJECT.direct[name]
    mark = pytest.mark.in_new_process("dependencies.import_all", {}, modules=found["modules"], folders=found["folders"])
    return pytest.param(name, marks=[mark, pytest.mark.not_run_if(not found["modules"], found["why_not"])])


# Only a project's target has direct dependencies.
if SUBJECT.direct:

    @pytest.mark.parametrize("name", list(map(dependency, SUBJECT.direct)))
    def test_direct_dependency_imports(name, probe, record_property):
        record_property("modules", " ".join(SUBJECT.direct[name]["modules"]))
        probe()  # it raises if an import fails, crashes or hangs


if SUBJECT.code_imports:

    @pytest.mark.in_new_process(
        "dependencies.import_as_the_code_does", {}, imports=SUBJECT.code_imports, folders=SUBJECT.code_folders
    )
    def test_code_imports(probe):
        probe()  # it raises with each line of the code that would fail
