"""The locker's decisions, on an index in memory. The other tests of this folder use the real uv and rattler."""

import datetime

import pytest

from accelenv.knowledge.cuda import Cuda
from accelenv.knowledge.platforms import PLATFORMS
from accelenv.locking import locker
from accelenv.locking.request import Refusal, Request, Upgrade, Variant
from accelenv.model.definition import Definition
from accelenv.model.requirement import Dependencies, Options, Requirement
from accelenv.model.targets import Target
from support.index import Index

BOTH = ["torch", "jax"]
CPU = Target("cpu", "", ["linux-64", "linux-aarch64"], "cpu", BOTH, BOTH)
CUDA = Target("cuda", "", ["linux-64"], "cuda", BOTH, BOTH, cuda=Cuda.of("12", ["7.0", "12.0"]))


@pytest.fixture
def index():
    made = Index()
    for version, day in (("1.13.1", "2022-12-15"), ("2.10.0", "2026-01-21"), ("2.16.0", "2026-12-01")):
        made.add("torch", version, ["numpy"], day=day)
    made.add("jax", "0.12.1", ["jaxlib", "jax-cuda12-plugin; extra == 'cuda12'"], day="2026-11-01")
    made.add("jaxlib", "0.12.1")
    made.add("jax-cuda12-plugin", "0.12.1")
    made.add("numpy", "1.26.4")
    made.add("numpy", "2.5.0", day="2026-06-01")
    made.add("plots", "1.0")
    return made


def lock(index, *lines, targets=(CUDA,), earlier=None, upgrade=Upgrade(), dev=(), last_commit=None, **options):
    kept = {str(each): each for each in earlier.locks} if earlier else {}
    variants = []
    for target in targets:
        for platform in target.platforms:
            pip = ["torch==2.10.0", "jax==0.12.1"]
            definition = Definition(target, PLATFORMS[platform], ["forge"], ["python=3.12"], pip)
            variant = Variant(definition, earlier=kept.get(str(definition)), upgrade=upgrade)
            variants.append(variant._replace(dev_requirements=[*map(Requirement.of_pip, dev)]))
    entries = [Requirement("pip", line, f"line {number}") for number, line in enumerate(lines, 1)]
    return locker.lock(Request(variants, Dependencies(entries), Options(**options), last_commit), index.tools())


def versions(resolution):
    first = resolution.locks[0]
    return {"python": first.python_version, **first.distributions}


def test_with_nothing_asked_it_locks_the_definition(index):
    found = lock(index)
    assert versions(found) == {"python": "3.12.0", "torch": "2.10.0", "numpy": "2.5.0"} | dict.fromkeys(
        ("jax", "jaxlib"), "0.12.1"
    )
    assert (found.targets["cuda"], found.locks[0].fitted) == (CUDA, False)


def test_it_prints_nothing_and_writes_nothing(index, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = lock(index, "torch==1.13.1+cu117", skip=["other"])
    assert any("+cu117" in note for note in found.notes)
    assert any("`skip`" in warning for warning in found.warnings)
    assert (capfd.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])


@pytest.mark.parametrize(
    ("lines", "options", "frameworks"),
    [
        (["torch"], {}, ["torch"]),
        (["plots"], {}, BOTH),
        (["plots"], {"frameworks": ["jax"]}, ["jax"]),
        (["torch"], {"frameworks": ["all"]}, BOTH),
    ],
)
def test_which_frameworks_a_project_gets(index, lines, options, frameworks):
    found = lock(index, *lines, **options)
    assert found.targets["cuda"].backends == frameworks
    assert [name for name in BOTH if name in versions(found)] == frameworks


@pytest.mark.parametrize(
    ("line", "options", "torch", "cuda"),
    [
        ("torch", {}, "2.10.0", 12),
        ("torch>2.10", {}, "2.16.0", 13),
        ("torch", {"latest": True}, "2.16.0", 13),
        ("torch==2.10.0", {"torch": "==1.13.*"}, "1.13.1", 11),
    ],
)
def test_torch_is_the_tested_one_unless_asked_and_the_target_follows_it(index, line, options, torch, cuda):
    found = lock(index, line, **options)
    assert (versions(found)["torch"], found.targets["cuda"].cuda.major) == (torch, cuda)


def test_newer_framework_is_neither_taken_back_nor_refused_when_it_is_named(index):
    ahead = lock(index, "torch", earlier=lock(index, "torch"), upgrade=Upgrade(packages=frozenset({"torch"})))
    for upgrade in (Upgrade(), Upgrade(everything=True)):
        assert versions(lock(index, "torch", "plots", earlier=ahead, upgrade=upgrade))["torch"] == "2.16.0"


def test_lines_that_no_index_has_cost_no_solve_each(index):
    solves, resolve = [], index.resolve
    index.resolve = lambda problem: solves.append(problem) or resolve(problem)
    with pytest.raises(Refusal) as refusal:
        lock(index, "torch", *(f"absent{number}==1" for number in range(40)))
    assert (str(refusal.value).count(": absent"), len(solves) < 6) == (40, True)


def test_old_torch_gets_numpy_1(index):
    assert versions(lock(index, "torch==1.13.1"))["numpy"] == "1.26.4"


def test_python_is_the_newest_that_has_the_wheels(index):
    for python in ("cp38", "cp310"):
        index.add("frames", "1.3.5", tag=f"{python}-{python}-manylinux_2_17_x86_64")
    assert versions(lock(index, "torch", "frames"))["python"] == "3.10.0"
    assert versions(lock(index, "torch", "frames", python="<3.9"))["python"] == "3.8.0"


def test_old_repository_is_solved_as_of_its_last_commit(index):
    index.add("plots", "2.0", day="2023-02-01")
    found = lock(index, "torch==1.13.1", "plots", last_commit=datetime.date(2023, 1, 15))
    assert (str(found.date), versions(found)["plots"]) == ("2023-01-15", "1.0")


def test_earlier_versions_stay_until_they_are_upgraded(index):
    index.add("tables", "1.0")
    earlier = lock(index, "torch", "plots", "tables")
    for name in ("plots", "tables"):
        index.add(name, "2.0")

    def upgraded(upgrade):
        found = versions(lock(index, "torch", "plots", "tables", earlier=earlier, upgrade=upgrade))
        return [name for name in ("plots", "tables") if found[name] == "2.0"]

    assert upgraded(Upgrade()) == []
    assert upgraded(Upgrade(packages=frozenset(["plots"]))) == ["plots"]
    assert upgraded(Upgrade(everything=True)) == ["plots", "tables"]


def test_platform_without_a_wheel_is_unserved_and_the_others_are_locked(index):
    index.add("video", "0.6", tag="py3-none-manylinux_2_17_x86_64")
    found = lock(index, "torch", "video", targets=[CPU])
    assert [str(each) for each in found.locks] == ["cpu (linux-64)"]
    assert found.targets["cpu"].platforms == ["linux-64"]
    assert found.unserved["cpu"]["linux-aarch64"].startswith("line 2: video")


def test_wheel_for_a_newer_glibc_raises_the_floor(index):
    index.add("meshes", "0.19", tag="py3-none-manylinux_2_31_x86_64")
    assert lock(index, "torch", "meshes").locks[0].platform.floor == "2.35"


def test_no_local_build_is_taken_unasked(index):
    for build in ("cpu", "cu126"):
        index.add("plots", f"1.0+{build}")
    assert versions(lock(index, "torch", "plots"))["plots"] == "1.0"


def test_what_only_development_needs_is_marked(index):
    index.add("linter", "1.0", ["plots", "numpy"])
    (found,) = lock(index, "torch", dev=["linter"]).locks
    assert found.dev == {"linter", "plots"}
    assert found.without_dev().digest == lock(index, "torch").locks[0].digest


def test_refusal_names_every_line_at_fault(index):
    with pytest.raises(Refusal) as refused:
        lock(index, "plots==7", "torch", "absent")
    assert [number for number in (1, 2, 3) if f"line {number}:" in refused.value.problem] == [1, 3]
    assert "--skip plots --skip absent" in refused.value.remedy
