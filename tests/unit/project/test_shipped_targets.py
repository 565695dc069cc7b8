"""The real targets and locks, and the docs that describe them."""

import json
import re

import pytest
import yaml

from accelenv.base import resources
from accelenv.knowledge.names import package_name
from accelenv.model import targets
from accelenv.model.graph import Graph
from support.locks import SHIPPED

TARGETS = SHIPPED.targets
LOCKS = [lock for name in TARGETS for lock in SHIPPED.of_target(name)]
every_lock = pytest.mark.parametrize("lock", LOCKS, ids=str)


def release_versions(lock):
    versions = {name: version.partition("+")[0] for name, version in lock.headline_versions.items()}
    return versions | {"python": versions["python"].rpartition(".")[0]}


def test_targets_share_one_version_set():
    sharing = [lock for lock in LOCKS if lock.target.shared_versions]
    assert {lock.target.whole_name for lock in sharing} == {"cpu", "cuda", "xpu", "mps"}
    shared = release_versions(sharing[0])
    assert set(shared) == {"python", "torch", "torchvision", "tensorflow", "jax", "keras"}
    for lock in sharing:
        wanted = {"python", "keras", *lock.target.backends}
        wanted |= {"torchvision"} if "torch" in wanted else set()
        assert release_versions(lock) == {name: shared[name] for name in wanted}, str(lock)


def test_each_framework_has_a_cpu_and_a_cuda_target():
    for whole in ("cpu", "cuda"):
        for framework in targets.BACKENDS:
            part = TARGETS[f"{whole}-{framework}"]
            assert (part.whole_name, part.on_device, part.platforms) == (whole, [framework], TARGETS[whole].platforms)


@pytest.mark.parametrize("workflow", ["publish.yml", "tests.yml"])
def test_workflows_have_every_image(workflow):
    jobs = yaml.safe_load((resources.DATA / ".github/workflows" / workflow).read_text())["jobs"]
    listed = {(row["target"], "arm" in row["runner"]) for row in jobs["image"]["strategy"]["matrix"]["include"]}
    on_linux = [lock for lock in LOCKS if not lock.platform.is_mac]
    assert listed == {(each.target.name, each.platform.name == "linux-aarch64") for each in on_linux}


@every_lock
def test_lock_is_whole_and_holds_no_address(lock):
    assert {"pytest", "ipykernel", "keras"} <= set(lock.distributions)
    assert not set(lock.provided) & {wheel.name for wheel in lock.wheels}
    for path in SHIPPED.files_of(lock.target.name, lock.platform.name):
        assert "://" not in path.read_text()


@every_lock
def test_lock_tells_why_it_has_each_package(lock):
    graph, spec = Graph(lock), SHIPPED.definition(lock.target.name, lock.platform.name)
    assert lock.has_edges
    named = graph.of_conda_specs(spec.conda) | graph.of_distributions(map(package_name, spec.pip))
    assert graph.closure(named) == set(graph.nodes)
    assert "mpmath" not in graph.nodes or "sympy" in graph.required_by["mpmath"]


@every_lock
def test_only_nvidia_targets_have_cuda_packages(lock):
    names = [*lock.distributions, *(f"{package.name} {package.build}" for package in lock.conda)]
    assert any(re.search("nvidia|cuda|rocm", name) for name in names) == (lock.target.device == "cuda")


def test_readme_table_matches_the_locks():
    readme = (resources.DATA / "README.md").read_text()
    for lock in LOCKS:
        if lock.target.whole_name != lock.target.name:
            assert f"`{lock.target.name}`" in readme
            continue
        versions = release_versions(lock)
        cells = " | ".join(versions.get(name, "none") for name in ("python", "torch", "tensorflow", "jax", "keras"))
        assert re.search(rf"^\| `{lock.target.name}` \|.*\| {re.escape(cells)} \|", readme, re.MULTILINE), cells


def test_docs_name_every_unverified_wheel():
    page = (resources.DATA / "docs/how-to/intel.md").read_text()
    unverified = [wheel for lock in LOCKS for wheel in lock.wheels if wheel.unverified]
    assert ("not yet checked against a download" in page) == bool(unverified)
    assert all(f"`{wheel.pin}`" in page for wheel in unverified)


def test_targets_json(shipped):
    listed = json.loads(shipped("targets", "--json").stdout)["targets"]
    whole = [each["name"] for each in listed if not each["part_of"]]
    assert whole == ["cpu", "cuda", "xpu", "mps", "cuda13", "ipex", "cuda-pascal"]


def test_ipex_warns(shipped):
    assert "retired" in shipped("export", "ipex", "--format", "requirements").stderr
