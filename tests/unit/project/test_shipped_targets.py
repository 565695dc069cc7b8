"""The real targets and locks, and the docs that describe them."""

import json
import re

import pytest
import yaml

from accelenv.base import resources
from accelenv.model import definition as specs
from accelenv.model import targets
from accelenv.model.graph import Graph
from accelenv.model.lock import Lock, variants

TARGETS = targets.all_targets()
LOCKS = [Lock.load(variant) for target in TARGETS.values() for variant in variants(target)]
every_lock = pytest.mark.parametrize("lock", LOCKS, ids=lambda lock: str(lock.variant))


def release_versions(lock):
    versions = {name: version.partition("+")[0] for name, version in lock.headline_versions.items()}
    return versions | {"python": versions["python"].rpartition(".")[0]}


def test_targets_share_one_version_set():
    sharing = [lock for lock in LOCKS if lock.variant.target.shared_versions]
    assert {lock.variant.target.whole_name for lock in sharing} == {"cpu", "cuda", "xpu", "mps"}
    shared = release_versions(sharing[0])
    assert set(shared) == {"python", "torch", "torchvision", "tensorflow", "jax", "keras"}
    for lock in sharing:
        wanted = {"python", "keras", *lock.variant.target.backends}
        wanted |= {"torchvision"} if "torch" in wanted else set()
        assert release_versions(lock) == {name: shared[name] for name in wanted}, lock.variant


def test_each_framework_has_a_cpu_and_a_cuda_target():
    for whole in ("cpu", "cuda"):
        for framework in targets.BACKENDS:
            part = TARGETS[f"{whole}-{framework}"]
            assert (part.whole_name, part.on_device, part.platforms) == (whole, [framework], TARGETS[whole].platforms)


@pytest.mark.parametrize("workflow", ["publish.yml", "tests.yml"])
def test_workflows_have_every_image(workflow):
    jobs = yaml.safe_load((resources.DATA / ".github/workflows" / workflow).read_text())["jobs"]
    listed = {(row["target"], "arm" in row["runner"]) for row in jobs["image"]["strategy"]["matrix"]["include"]}
    on_linux = [lock.variant for lock in LOCKS if not lock.variant.platform.is_mac]
    assert listed == {(each.target.name, each.platform.name == "linux-aarch64") for each in on_linux}


@every_lock
def test_lock_is_whole_and_holds_no_address(lock):
    assert {"pytest", "ipykernel", "keras"} <= set(lock.distributions)
    assert not set(lock.conda.provided) & {wheel.name for wheel in lock.pip.wheels}
    for path in (lock.variant.conda_lock_path, lock.variant.wheel_lock_path):
        assert "://" not in path.read_text()


@every_lock
def test_lock_tells_why_it_has_each_package(lock):
    graph, spec = Graph(lock), specs.load(lock.variant)
    assert lock.pip.has_edges
    named = graph.of_conda_specs(spec.conda) | graph.of_distributions(each.name for each in spec.pip)
    assert graph.closure(named) == set(graph.nodes)
    assert "mpmath" not in graph.nodes or "sympy" in graph.required_by["mpmath"]


@every_lock
def test_only_nvidia_targets_have_cuda_packages(lock):
    names = [*lock.distributions, *(f"{package.name} {package.build}" for package in lock.conda.packages)]
    assert any(re.search("nvidia|cuda|rocm", name) for name in names) == (lock.variant.target.device == "cuda")


def test_readme_table_matches_the_locks():
    readme = (resources.DATA / "README.md").read_text()
    for lock in LOCKS:
        if lock.variant.target.whole_name != lock.variant.target.name:
            assert f"`{lock.variant.target.name}`" in readme
            continue
        versions = release_versions(lock)
        cells = " | ".join(versions.get(name, "none") for name in ("python", "torch", "tensorflow", "jax", "keras"))
        assert re.search(rf"^\| `{lock.variant.target.name}` \|.*\| {re.escape(cells)} \|", readme, re.MULTILINE), cells


def test_docs_name_every_unverified_wheel():
    page = (resources.DATA / "docs/how-to/intel.md").read_text()
    unverified = [wheel for lock in LOCKS for wheel in lock.pip.wheels if wheel.unverified]
    assert ("not yet checked against a download" in page) == bool(unverified)
    assert all(f"`{wheel.pin}`" in page for wheel in unverified)


def test_targets_json(shipped):
    listed = json.loads(shipped("targets", "--json").stdout)["targets"]
    whole = [each["name"] for each in listed if not each["part_of"]]
    assert whole == ["cpu", "cuda", "xpu", "mps", "cuda13", "ipex", "cuda-pascal"]


def test_ipex_warns(shipped):
    assert "retired" in shipped("export", "ipex", "--format", "requirements").stderr
