"""Commands in a target that was fitted to a project, which may have any frameworks, or none."""

import ast
import json
import os

import pytest

from accelenv.base import resources
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.bench import comparing
from accelenv.conformance import runner, subject
from accelenv.environments.inspection.gpu_libraries import Library, without_plain_names
from accelenv.environments.store import Environment
from accelenv.jobs import launcher, schedulers
from accelenv.jobs.job import Job
from accelenv.jobs.records import Record
from accelenv.jobs.step import device_check, ranks
from accelenv.model import targets
from accelenv.model.packages import Wheel
from accelenv.project import lock_format
from accelenv.project.target_folder import TargetFolder
from accelenv.project.workspace import Workspace
from accelenv.runtimes import keras_backend
from accelenv.runtimes.native import NativeRuntime
from accelenv.runtimes.plan import Request
from accelenv.simulation.session import require_simulable
from support.locks import SHIPPED, shipped_lock
from support.machines import nvidia
from support.packages import add_wheel
from support.projects import PLATFORM

CUDA = SHIPPED.targets["cuda"]
# Computes as far as the basic proof needs, and always on the CPU. It has none of a newer torch's modules.
OLD_TORCH = """
from types import SimpleNamespace
__version__ = "1.6.0"
cuda, backends = SimpleNamespace(is_available=lambda: False), None
class tensor:
    device = SimpleNamespace(type="cpu")
    def __init__(self, *values, device): pass
    def __matmul__(self, other): return self
    def tolist(self): return [[7, 10], [15, 22]]
"""


def fit(site, wheels, **row):
    """Turn the tiny target into a fitted one. `wheels` gives the version and files of each direct dependency."""
    for name, (version, files) in wheels.items():
        add_wheel(site.index, name, version, files=files)
    site.edit("environment.yml", "- trainer", "\n      ".join(f"- {name}" for name in ["trainer", *wheels]))
    site.accelenv("lock")
    lock = TargetFolder(site.envs).lock("tiny", PLATFORM)
    direct = row.pop("direct", list(wheels))
    row = {"summary": "fitted", "platforms": [PLATFORM], "device": "cpu", "backends": [], "on_device": [], **row}
    target = targets.from_row("tiny", row | {"hides_gpus": row["device"] == "cpu"}, "", may_be_empty=True)
    fitted = lock._replace(target=target, fitted=True, direct=direct)
    (site.envs / "accelenv.lock").write_text(lock_format.excerpt([fitted]))  # as an image has it


def run_suite(site, *options, status):
    finished = site.accelenv("test", "tiny", "--native", "--report", site.root / "report", *options, status=status)
    report = json.loads((site.root / "report/report.json").read_text())
    return finished, report, {check["id"].partition("::test_")[2]: check for check in report["checks"]}


def lock_with(python="3.12.0", **versions):
    lock = shipped_lock("cuda")
    packages = [each._replace(version=python) if each.name == "python" else each for each in lock.conda]
    wheels = [Wheel(name, version, "0" * 64, "") for name, version in versions.items()]
    return lock._replace(conda=packages, wheels=wheels)


def test_each_direct_dependency_is_imported_on_its_own(site):
    wheels = {
        "py-good": {"good/__init__.py": "", "tests/__init__.py": "raise SystemExit('a stray')"},
        "crashes": {"crashes.py": "import ctypes; ctypes.string_at(0)"},
        "raises": {"raises/__init__.py": "import absent", "tests/__init__.py": ""},
        "subject": {"subject.py": ""},  # named like one of the suite's own files
        "stubs": {"thing-stubs/__init__.pyi": ""},
    }
    fit(site, {name: ("1.0", files) for name, files in wheels.items()}, direct=[*wheels, "pyengine", "not-locked"])
    finished, report, checks = run_suite(site, "--static", status=1)
    imports = {name[26:-1]: check for name, check in checks.items() if name.startswith("direct_dependency_imports")}
    assert {name: check["outcome"] for name, check in imports.items()} == {
        "py-good": "passed",
        "engine": "passed",
        "subject": "passed",
        "crashes": "failed",
        "raises": "failed",
        "stubs": "skipped",
    }
    assert "SIGSEGV" in imports["crashes"]["message"]
    assert "No module named 'absent'" in imports["raises"]["message"]
    assert report["failed"] == 2
    assert "--repair" not in finished.stderr
    assert "1 not run: stubs has no module to import" in finished.stderr
    assert "py-good and raises overwrite 1 shared file(s)" in finished.stderr


def test_target_without_a_framework_earns_no_hardware_evidence(site):
    fit(site, {"plots": ("1.0", None)})
    finished, report, checks = run_suite(site, status=0)
    assert report["evidence"] == "static"
    assert checks["framework_sees_the_device[jax]"]["message"] == "tiny has no jax"
    assert "Nothing was computed" in finished.stderr
    for command in (["bench"], ["simulate", "--target", "tiny", "-m", "plots"]):
        assert "no torch" in site.accelenv.refuses(*command, status=3)
    assert "It has none" in site.accelenv.refuses("run", "tiny", "--backend=torch", "--", "true", status=2)


def test_old_torch_gets_the_basic_proof_and_no_newer_check(site):
    fit(site, {"torch": ("1.6.0", {"torch/__init__.py": OLD_TORCH})}, backends=["torch"], on_device=["torch"])
    finished, _, checks = run_suite(site, "--", "-k", "dtypes or torchvision or keras_json or cpu_is", status=0)
    assert checks["device_cpu_is_honoured"]["outcome"] == "passed"
    assert checks["supported_dtypes"]["message"] == "it needs torch>=2.3, and tiny has torch 1.6.0"
    assert "tiny has no torchvision" in finished.stderr
    assert "tiny has no keras" in finished.stderr
    assert "torch 2.0" in site.accelenv.refuses("bench", "--", "python", "train.py", status=3)
    assert "torchvision" in site.accelenv.refuses("bench", "--model=resnet", status=3)


def test_old_torch_that_lands_on_the_cpu_fails(site):
    cuda = {"major": 10, "oldest_driver": "440", "architectures": ["7.0"]}
    row = {"device": "cuda", "cuda": cuda, "backends": ["torch"], "on_device": ["torch"]}
    fit(site, {"torch": ("1.6.0", {"torch/__init__.py": OLD_TORCH})}, **row)
    assert "and this is 1.6.0" in site.accelenv.refuses("test", "tiny", "--simulate", status=3)
    assert site.installed() == []
    site.install()
    # Past the command, which would first refuse this machine for having no GPU.
    workspace = Workspace(site.accelenv.variables)
    runtime = NativeRuntime.of(workspace.locks.lock("tiny", PLATFORM), workspace)
    result = runner.run_suite(runtime, static=False, pytest_arguments=["-k", "sees_the_device or ptxas"])
    ptxas, proof = result.checks
    assert "has no ptxas" in ptxas.message
    assert "expected on cuda, found on cpu" in proof.message
    assert (result.ok, result.evidence) == (False, "static")


def test_run_says_that_no_framework_can_use_the_gpu(site):
    cuda = {"major": 12, "oldest_driver": "525", "architectures": ["7.0"]}
    fit(site, {"jax": ("0.3.0", None)}, device="cuda", cuda=cuda, backends=["jax"])
    for options in ([], ["--backend=jax"]):
        assert "expect jax on the CPU" in site.accelenv("run", "tiny", *options, "--", "true").stderr
    assert "warning" not in site.accelenv("run", "tiny", "--device=cpu", "--", "true").stderr
    refusal = site.accelenv.refuses("run", "tiny", "--device=cuda", "--backend=jax", "--", "true", status=2)
    assert "Ask for no GPU" in refusal


def test_collision_with_a_framework_still_fails(site):
    fit(site, {"numpy": ("1.0", {"numpy/data.txt": "a"}), "other": ("1.0", {"numpy/data.txt": "b"})})
    checks = run_suite(site, "--", "-k", "overwrite", status=1)[2]
    assert "numpy and other" in checks["no_two_packages_overwrite_one_file"]["message"]


@pytest.mark.parametrize(
    ("name", "files", "modules"),
    [
        ("pyyaml", ["yaml/__init__.py", "yaml/_yaml.cpython-39-x86_64-linux-gnu.so", "_yaml/__init__.py"], ["yaml"]),
        ("torch", ["torch/__init__.py", "torchgen/__init__.py"], ["torch"]),
        ("protobuf", ["google/protobuf/__init__.py", "google/protobuf/any.py"], ["google.protobuf"]),
        ("ruamel-yaml", ["ruamel/yaml/__init__.py", "other.py"], ["ruamel.yaml"]),
        ("fast", ["speed.abi3.so", "libspeed.so", "fast.libs/x.so", "docs/conf.py"], ["speed"]),
        ("private", ["_private_c.cpython-312-darwin.so"], ["_private_c"]),
        ("a-program", ["a_program-1.0.dist-info/METADATA", "tests/__init__.py"], []),
    ],
)
def test_modules_are_found_from_the_files(name, files, modules):
    assert subject.modules_of(name, files) == modules


def test_plugin_that_tensorflow_loads_is_not_imported_again():
    lock = lock_with(**{"tensorflow-io-gcs-filesystem": "0.32.0"})
    lock = lock._replace(direct=["tensorflow-io-gcs-filesystem"])
    assert "TensorFlow loads" in subject.importables(lock, [], None)["tensorflow-io-gcs-filesystem"].why_not


def test_local_package_is_imported_from_the_project(tmp_path):
    for name in ("lib/src/mine/__init__.py", "lib/src/train.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    lock = lock_with()
    lock = lock._replace(
        direct=["My_Lib"],
        wheels=[Wheel("my-lib", "1", "0" * 64, "", path="lib", build="none")],
    )
    assert subject.importables(lock, [], tmp_path, ["lib/src"]) == {"my-lib": (["mine"], ["lib/src"], "")}
    assert "isn't here" in subject.importables(lock, [], None)["my-lib"].why_not


@pytest.mark.parametrize(
    ("lock", "words"),
    [
        (lock_with(tensorflow="2.20.0"), "no torch"),
        (lock_with(torch="2.3.1"), "this is 2.3.1"),
        (lock_with("3.9.2", torch="2.8.0"), "Python 3.10 or later"),
    ],
    ids=["no torch", "old torch", "old Python"],
)
def test_simulator_refuses(lock, words):
    with pytest.raises(MachineCannot, match=words):
        require_simulable(lock, os.environ)


def test_bundled_library_serves_its_plain_name():
    bundled = Library("libcudart-80664282.so.10.2", "libtorch_cuda.so", "/env/torch/lib/it", True)
    plain, other = (Library(name, "_C.so", None, False) for name in ("libcudart.so.10.2", "libcudart.so.11.0"))
    assert without_plain_names([bundled, plain, other]) == [bundled, other]


def test_bench_compares_only_what_exists():
    request = Request(CUDA._replace(on_device=["jax"]), gpus=nvidia())
    assert [group["name"] for group in comparing.groups(request, ["mlp"], with_keras=False)] == ["threads"]


def test_keras_backend_is_one_that_works():
    assert keras_backend.default_for(CUDA._replace(backends=["torch", "jax"], on_device=["jax"])) == "jax"
    assert keras_backend.for_old_keras({"keras": "2.2.4"}) == {"KERAS_BACKEND": "tensorflow"}
    assert keras_backend.for_old_keras({"keras": "3.0.0"}) == {}
    with pytest.raises(BadInput, match="only on the CPU"):
        keras_backend.require_on_device("torch", CUDA._replace(on_device=[]))


def test_job_without_torch_runs_once_on_each_node():
    target = CUDA._replace(backends=["jax"], on_device=["jax"])
    job = Job.of(["true"], {"gpus": 4, "nodes": 2}, target, {})
    assert (job.torchrun, job.processes) == (False, 1)
    assert device_check.frameworks_to_check(target, None) == ["jax"]
    with pytest.raises(BadInput, match="has no torch"):
        Job.of(["true"], {"processes": 2}, target, {})
    with pytest.raises(BadInput, match="GPUs idle"):
        Job.of(["true"], {}, target._replace(on_device=[]), {})


@pytest.mark.parametrize(
    ("torch", "words"),
    [
        ("1.6.0", "torch.distributed.launch --use_env --nproc_per_node=2"),
        ("1.9.1+cu111", "torch.distributed.run --max_restarts=0 --nproc_per_node=2"),
        ("1.13.1", "torch.distributed.run --nproc_per_node=2"),
        ("2.0.0", "torch.distributed.run --nproc-per-node=2"),
    ],
)
def test_torchrun_fits_the_version(tmp_path, torch, words):
    variables = dict.fromkeys(("NNODES", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT"), "1") | {"PATH": os.defpath}
    assert words in " ".join(ranks.under_torchrun(["true"], 2, Environment(tmp_path), {"torch": torch}, variables))


@pytest.mark.parametrize(("python", "is_too_old"), [("3.7.12", True), ("3.10.4", True), ("3.11.0", False)])
def test_job_in_an_old_python_brings_a_newer_one(tmp_path, python, is_too_old):
    runtime = NativeRuntime.of(lock_with(python, torch="1.13.1"), Workspace({"ACCELENV_HOME": str(tmp_path)}))
    job = Job.of(["true"], {}, CUDA, {})
    start = launcher.native(job, runtime)
    script = schedulers.named("slurm").render(job, start, Record(tmp_path))
    assert (f"{runtime.python} -I" not in script) == is_too_old
    assert (f"--environment={runtime.environment.prefix}" in script) == is_too_old
    if is_too_old:
        assert start.python.environment.prefix in start.needs
        names = {package.name for package in start.python.lock.conda}
        assert {"python", "openssl"} <= names
        assert "pytorch" not in names
        assert "accelenv submit" in start.missing(job)


def test_guest_code_is_written_for_python_3_7():
    """ruff checks the syntax. This finds the newer calls, and the aliases that an old Python would evaluate."""
    newer = []
    for path in resources.GUEST_PACKAGE.rglob("*.py"):
        if path.is_relative_to(resources.GUEST_PACKAGE / "simulator") and path.name != "versions.py":
            continue
        if path.name == "record_setup.py":  # accelenv's own Python runs it
            continue
        tree = ast.parse(path.read_text(), feature_version=(3, 7))
        for node in ast.walk(tree):
            text = ast.unparse(node) if isinstance(node, (ast.Attribute, ast.keyword, ast.Assign)) else ""
            is_alias = isinstance(node, ast.Assign) and text.partition(" = ")[2].startswith(
                ("dict[", "list[", "tuple[")
            )
            is_call = text.endswith((".removeprefix", ".removesuffix", ".is_relative_to", "functools.cache"))
            if is_alias or is_call or text.startswith(("strict=", "missing_ok=")):
                newer.append(f"{path.name}: {text}")
    assert newer == []
