"""`accelenv test --python`, on environments with a tiny stand-in for torch."""

import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from accelenv.base import resources
from accelenv.base.errors import MachineCannot
from accelenv.conformance.foreign import choice, suite
from accelenv.conformance.foreign.inspection import FILES_FOR_AN_IMAGE
from accelenv.conformance.foreign.survey import Survey
from accelenv.conformance.runner import SuiteOptions
from accelenv.hardware import gpus
from accelenv.hardware.device import Device
from accelenv.hardware.gpus import NVIDIA, Gpus, NvidiaDriver, NvidiaGpu, PciGpu
from accelenv.project.workspace import Workspace
from support.command import Accelenv, bare_variables
from support.foreign import fingerprint, new_venv, outcome, put, put_torch, record_in_conda

A100 = Gpus([PciGpu(NVIDIA, 0x20B0)], NvidiaDriver("570.1", [NvidiaGpu("A100", "8.0", "GPU-1")]))
RECORDS = ("--static", "--json", "--", "-k", "recorded or requirements or overwrite")


@pytest.fixture
def accelenv(tmp_path):
    return Accelenv(bare_variables(tmp_path / "user"))


@pytest.fixture
def env(tmp_path):
    return tmp_path / "their [env]"


@pytest.fixture
def packages(env):
    return new_venv(env)


def test_it_passes_and_changes_nothing(accelenv, env, packages, tmp_path):
    put_torch(packages, cuda="12.6")
    put(packages, "pytest", "3.0", {"pytest.py": "raise SystemExit('their pytest')"})
    (packages / "sitecustomize.py").write_text("")
    before = fingerprint(env)
    options = (
        "--device=cpu",
        "--json",
        "--report",
        tmp_path / "out",
        "--",
        "-k",
        "foreign or honoured or resnet or lock",
    )
    finished = accelenv("test", "--python", env, *options)
    report = outcome(finished)
    assert fingerprint(env) == before
    assert (report["passed"], report["evidence"], report["lock"]) == (4, "hardware", None)
    assert (report["versions"]["torch"], report["declared_devices"]) == ("2.7.1", {"torch": "cpu"})
    for reason in ("the environment has no numpy", "the environment has no torchvision", "there is no lock"):
        assert reason in finished.stderr
        assert reason in (tmp_path / "out/report.md").read_text()
    assert ElementTree.parse(tmp_path / "out/junit.xml").find("testsuite").get("failures") == "0"


@pytest.mark.parametrize(
    ("torch", "options", "status", "words"),
    [
        (None, [], 1, "has no torch, tensorflow or jax, so nothing was checked"),
        ("2.3.1+cu121", [], 3, "has torch 2.3.1+cu121, and the suite checks torch 2.4 and later"),
        ("99.0.0a0+nv", ["--simulate"], 3, "the simulator supports torch"),
        ("2.7.1", ["--device=cuda:999"], 3, "Not run|There is no cuda:999"),
        ("2.7.1", ["--device=tpu"], 2, "is not a device"),
        ("2.7.1", ["--frameworks=jax"], 1, "has no jax"),
        ("2.7.1", ["--frameworks=keras"], 2, "is not a framework"),
        ("2.7.1", ["--simulate", "--device=cpu"], 2, "needs a kind of GPU"),
        ("2.7.1", ["cpu"], 2, "--python and TARGET exclude each other"),
    ],
)
def test_refusals(accelenv, env, packages, tmp_path, torch, options, status, words):
    if torch:
        put_torch(packages, torch)
    message = accelenv.refuses("test", "--python", env / "bin/python", *options, status=status)
    assert any(each in message for each in words.split("|"))


@pytest.mark.parametrize("path", ["", "nowhere", "/bin/true", "."])
def test_what_is_no_python_is_refused(accelenv, tmp_path, path):
    assert "Python" in accelenv.refuses("test", "--python", path, status=2, cwd=tmp_path)


def test_damage_is_named_and_what_cannot_matter_is_tolerated(accelenv, env, packages):
    needs = ["sympy", "numpy<2", "filelock==1", "absent; python_version < '3'", "also-absent; extra == 'dev'"]
    put_torch(packages, requires=needs)
    put(packages, "numpy", "2.1.0")
    put(packages, "filelock", "2")
    put(packages, "unrelated", "1", {"unrelated.py": ""}, requires=["nothing"])
    (packages / "torch/lib/libtorch_cpu.so").write_text("c0de")
    for name in ("torch/include/torch.h", "unrelated.py"):
        (packages / name).unlink()
    finished = accelenv("test", "--python", env, *RECORDS, status=1)
    report = outcome(finished)
    damaged, unmet = report["red"].values()
    assert "found 1: " in damaged
    assert "libtorch_cpu.so of torch is changed" in finished.stderr.rpartition("error: ")[2]
    assert unmet.endswith(
        "2: torch 2.7.1 needs sympy, which is absent\ntorch 2.7.1 needs numpy<2, and 2.1.0 is installed"
    )
    assert "torch.h" in report["warnings"][0]
    assert "needs filelock==1, and 2 is installed" in report["warnings"][1]


def test_conda_is_held_to_its_own_requirements(accelenv, env, packages):
    torch = put_torch(packages, requires=["sympy==1.13.1", "triton"], installer="conda")
    record_in_conda(packages, "pytorch", torch, ["sympy >=1", "numpy", "__glibc >=2.17"])
    record_in_conda(packages, "sympy", put(packages, "sympy", "1.14", installer="conda"))
    record_in_conda(packages, "numpy", put(packages, "numpy", "1.26", {"numpy/old.py": ""}, installer="conda"))
    for name in ("numpy", "numpy-1.26.dist-info"):  # as `pip install --upgrade` does
        shutil.rmtree(packages / name)
    put(packages, "numpy", "2.1")
    assert "pip has replaced conda's numpy" in outcome(accelenv("test", "--python", env, *RECORDS))["warnings"]

    (env / "conda-meta/sympy-1-0.json").unlink()
    shutil.rmtree(packages / "sympy-1.14.dist-info")
    red = outcome(accelenv("test", "--python", env, *RECORDS, status=1))["red"]
    assert "conda's pytorch needs sympy, which is absent" in red["requirements_are_met"]


@pytest.mark.parametrize(("cuda", "failures"), [(None, 2), ("12.6", 1)], ids=["CPU build", "broken CUDA build"])
def test_beside_a_gpu_the_cpu_is_no_pass(accelenv, env, packages, monkeypatch, cuda, failures):
    put_torch(packages, cuda=cuda)
    monkeypatch.setattr(gpus, "collect", lambda environ: A100)
    result = suite.run_suite(
        Workspace(accelenv.variables | {"ACCELENV_HOME": str(env.parent / "home")}),
        SuiteOptions(python=str(env), pytest_arguments=["-k", "built_for or sees_the_device"]),
    )
    assert (result.count("failed"), result.evidence) == (failures, "static")
    assert ("torch 2.7.1 is built for cpu, not for cuda" in result.checks[0].message) == (cuda is None)
    assert "expected on cuda, found on cpu" in result.checks[1].message


@pytest.mark.parametrize(("device", "is_told"), [("cuda", True), ("cpu", False)])
def test_a_variable_that_keeps_keras_on_the_cpu_is_named(accelenv, env, packages, monkeypatch, device, is_told):
    put_torch(packages, cuda="12.6")
    put(packages, "keras", "3.16.0", {"keras/__init__.py": "__version__ = '3.16.0'"})
    monkeypatch.setattr(gpus, "collect", lambda environ: A100)
    on_the_cpu = {"KERAS_TORCH_DEVICE": "cpu", "JAX_PLATFORMS": "cpu"}
    result = suite.run_suite(
        Workspace(accelenv.variables | on_the_cpu | {"ACCELENV_HOME": str(env.parent / "home")}),
        SuiteOptions(python=str(env), device=device, pytest_arguments=["-k", "built_for"]),
    )
    overridden = [line.split()[0] for line in result.lock.unchecked if "overridden" in line]
    assert overridden == ["KERAS_TORCH_DEVICE=cpu"] * is_told  # there is no JAX


def choose(machine, asked=None, platform=("Linux", "x86_64"), static=False, cuda="12.8", **builds):
    modules = {name: {"version": "2.9", "device": kind, "cuda": cuda} for name, kind in builds.items()}
    survey = Survey("3.12.1", "python", system=platform[0], machine=platform[1], modules=modules)
    return choice.choose("it", survey, list(builds), asked and Device.parse(asked), machine, static=static)


def test_the_machine_chooses_the_device():
    assert choose(A100, torch="cpu", jax="cuda").target.on_device == ["torch", "jax"]
    assert choose(A100, "cpu", torch="cuda").device.kind == "cpu"
    assert choose(Gpus(), "cuda", static=True, torch="cuda").device.kind == "cuda"
    no_gpu = choose(Gpus(), torch="cuda")
    assert (no_gpu.device.kind, no_gpu.unchecked) == (
        "cpu",
        ["torch is built for cuda, and only its CPU code was checked"],
    )
    mac = choose(Gpus(), platform=("Darwin", "arm64"), torch="mps", jax="cpu")
    assert (mac.device.kind, mac.target.on_device) == ("mps", ["torch"])
    assert "jax was checked on the CPU" in mac.unchecked[0]


@pytest.mark.parametrize(
    ("machine", "asked", "cuda", "words"),
    [
        (Gpus(), "cuda", "12.8", "no NVIDIA GPU"),
        (Gpus(), "mps", "12.8", "a Mac's GPU"),
        (Gpus(A100.pci), None, "12.8", "not the driver's libraries"),
        (A100._replace(cuda_visible_devices=""), None, "12.8", "hides every GPU"),
        (A100, None, "13.0", "too old for the CUDA 13"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_refused(machine, asked, cuda, words):
    with pytest.raises(MachineCannot, match=words):
        choose(machine, asked, cuda=cuda, torch="cuda")


def test_files_sent_into_an_image_need_no_others(tmp_path):
    for name in FILES_FOR_AN_IMAGE:
        (tmp_path / "accelenv" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(resources.HOST_PACKAGE / name, tmp_path / "accelenv" / name)
    subprocess.run(
        [sys.executable, "-S", "-c", "import accelenv.conformance.foreign.records"], cwd=tmp_path, check=True
    )
