"""GPUs as Slurm names them and as WSL2 offers them, on constructed machines."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from accelenv.base.errors import MachineCannot
from accelenv.diagnosis.doctor import saving
from accelenv.diagnosis.doctor.diagnosis import diagnose
from accelenv.hardware import fit, gpus
from accelenv.hardware.accelerators import cuda
from accelenv.hardware.container_host import ContainerHost
from accelenv.hardware.cuda_visibility import visible_cuda_devices
from accelenv.hardware.device import Device
from accelenv.hardware.gpus import Gpus, SchedulerJob
from accelenv.jobs.step import device_check
from accelenv.project.workspace import Workspace
from accelenv.runtimes import isolation, sif
from accelenv.runtimes.images.engine import Engine
from accelenv.runtimes.images.recipe import Recipe
from accelenv.runtimes.oci import device_flags
from accelenv.runtimes.plan import Request
from accelenv.runtimes.sif import ApptainerRuntime
from support.facts import CU128, XPU, card, machine
from support.locks import SHIPPED
from support.machines import nvidia

CUDA, INTEL = SHIPPED.targets["cuda"], SHIPPED.targets["xpu"]
DOCKER, PODMAN = Engine("docker", {}), Engine("podman", {"host": {"security": {"rootless": True}}})
TOOLKIT = ContainerHost(has_nvidia_hook=True, has_nvidia_cdi=True)


def flags(machine, choice=None, engine=DOCKER):
    return device_flags(Request(CUDA, choice and Device.parse(choice), gpus=machine), engine, TOOLKIT, {})


def findings(facts):
    return [f"{each.severity} {each.id}" for each in diagnose(facts, SHIPPED.targets.values()).findings]


@pytest.mark.parametrize(
    ("value", "accepted"),
    [
        ("GPU-1abc,GPU-0abc", 2),
        ("GPU-1a", 1),
        ("GPU-1abc,GPU-9abc,GPU-0abc", 1),
        ("GPU-", 0),  # which fits both
        ("GPU-1abc,GPU-1a", 0),
        ("1,1", 0),
        ("MIG-89c850dc,MIG-f2b5fbbd,MIG-GPU-0abc/1/0", 3),
    ],
)
def test_entries_that_cuda_accepts(value, accepted):
    assert visible_cuda_devices(nvidia(count=2, visible=value)) == value.split(",")[:accepted]


@pytest.mark.parametrize(
    ("value", "count", "problem"),
    [
        ("GPU-0abc,GPU-1abc", 2, None),
        ("MIG-89c850dc", 1, None),
        ("GPU-0abc,GPU-9abc", 2, "was granted 1"),
        ("GPU-9abc", 1, "GPU-9abc"),
    ],
)
def test_job_counts_only_the_uuids_that_the_node_has(value, count, problem):
    environ = {"SLURM_JOB_ID": "1", "CUDA_VISIBLE_DEVICES": value}
    found = device_check.obstacle(CUDA, nvidia(count=2, visible=value), count, environ)
    assert problem in found.problem if problem else found is None


def test_job_that_fails_on_several_slices_is_told_why():
    with pytest.raises(MachineCannot, match="Ask for one slice"):
        device_check.require_computing(CUDA, 2, sys.executable, {"CUDA_VISIBLE_DEVICES": "MIG-a,MIG-b"})


@pytest.mark.parametrize(
    ("value", "choice", "passed"),
    [("0", None, "GPU-0abc"), ("GPU-1a,GPU-0a", "cuda:0", "GPU-1abc"), ("MIG-a,MIG-b", "cuda:1", "MIG-b")],
)
def test_engine_gets_a_jobs_gpus_by_their_whole_ids(value, choice, passed):
    in_job = nvidia(count=2, visible=value)._replace(job=SchedulerJob("Slurm", "SLURM_JOB_GPUS=2,3"))
    assert flags(in_job, choice) == ["--gpus", f'"device={passed}"']
    assert flags(in_job, choice, PODMAN) == [f"--device=nvidia.com/gpu={passed}"]


@pytest.mark.parametrize(
    ("value", "expected"), [("GPU-7cd6d4d6", []), ("MIG-7cd6", []), ("GPU-deadbeef", ["error cuda-visible-devices"])]
)
def test_doctor_judges_a_uuid_alike_with_and_without_its_digits(value, expected):
    facts = machine(card("H100", cuda_visible_devices=value), torch=CU128)
    assert findings(facts) == findings(saving.anonymous(facts, {})) == expected


@pytest.fixture
def wsl(tmp_path):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/dxg").touch()
    (folder := tmp_path / "usr/lib/wsl/lib").mkdir(parents=True)
    for name in ("libdxcore.so", "libcuda.so.1"):
        (folder / name).touch()
    return folder


def test_wsl_driver_is_found_where_the_linker_doesnt_look(wsl, tmp_path):
    source, name = Path(__file__).parents[2] / "support/nvml_stand_in.c", "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", wsl / name, source], check=True)
    code = "import pathlib, sys; from accelenv.hardware import gpus"
    code += "; print(gpus.collect({}, pathlib.Path(sys.argv[1])).nvidia.gpus[0].name)"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "Stand-in GPU\n"


def test_wsl_libraries_come_before_the_systems(wsl, tmp_path, monkeypatch):
    monkeypatch.setattr(cuda, "wsl_libraries", lambda: gpus.wsl_libraries(tmp_path))

    def path():
        return isolation.isolated(tmp_path, tmp_path, CUDA, {"LD_LIBRARY_PATH": "/own"})["LD_LIBRARY_PATH"]

    assert path() == f"{wsl}:/own"
    (tmp_path / "dev/dxg").unlink()
    assert path() == "/own"


def test_wsl_container_gets_every_gpu_and_cuda_chooses():
    laptop = nvidia(count=2)._replace(pci=[], wsl=True)
    chosen = ["--env=CUDA_VISIBLE_DEVICES=1", "--env=CUDA_DEVICE_ORDER=PCI_BUS_ID"]
    assert flags(laptop) == ["--gpus", "all"]
    assert flags(laptop, "cuda:1") == ["--gpus", "all", *chosen]
    assert flags(laptop, "cuda:1", PODMAN) == ["--device=nvidia.com/gpu=all", *chosen]


@pytest.mark.parametrize(("target", "own"), [(CUDA, ["--nv"]), (INTEL, [])])
def test_apptainer_is_shown_windows_drivers(wsl, tmp_path, monkeypatch, target, own):
    monkeypatch.setattr(gpus, "wsl_libraries", lambda: wsl)
    wanted = sif.WantedSif(Recipe.of(Workspace({}), target, "linux-64"), tmp_path / "a.sif", None, None)
    for with_device, expected in ((True, [*own, "--bind=/usr/lib/wsl"]), (False, [])):
        assert (
            ApptainerRuntime(Workspace({}), wanted, [], [], with_device=with_device).wrap([]).command[2:-1] == expected
        )


def test_intel_under_wsl(wsl, tmp_path):
    def collected():
        return gpus.collect({}, tmp_path, driver=lambda: None)

    assert device_check.obstacle(INTEL, collected(), 1, {}) is None
    passed = device_flags(Request(INTEL, gpus=collected()), DOCKER, ContainerHost(), {})
    assert passed == ["--device=/dev/dxg", "--volume=/usr/lib/wsl:/usr/lib/wsl:ro"]
    facts = machine(collected(), variables={"ZE_AFFINITY_MASK": "0"}, torch=XPU)
    assert findings(facts) == []
    assert [each.device for each in diagnose(facts, SHIPPED.targets.values()).verdicts] == ["xpu"]
    (wsl / "libdxcore.so").unlink()
    assert findings(machine(collected(), torch=XPU)) == ["error wsl-gpu-unavailable"]
    (tmp_path / ".dockerenv").touch()
    assert "--volume /usr/lib/wsl" in fit.device_obstacle(INTEL, collected()).remedy


def test_wsl_job_without_the_windows_driver_isnt_sent_to_another_queue():
    assert "in Windows" in device_check.obstacle(CUDA, Gpus(wsl=True), 1, {"SLURM_JOB_ID": "1"}).remedy


def test_kernel_caches_exist_when_a_program_starts_and_no_question_makes_them(site, tmp_path):
    rows = site.envs / "targets.toml"
    rows.write_text(rows.read_text().replace('device = "cpu"', 'device = "xpu"'))
    code = "import os; print([os.path.isdir(os.environ[name]) for name in ('NEO_CACHE_DIR', 'TRITON_CACHE_DIR')])"
    assert site.python(code) == "[True, True]"
    own = {"NEO_CACHE_DIR": tmp_path / "own/kernels"}
    with site.accelenv.start("doctor", "--target=tiny", variables=own) as doctor:
        assert "Traceback" not in doctor.communicate()[1]
    assert not (tmp_path / "own").exists()
    assert site.python(code, variables=own) == "[True, True]"
    unmakeable = {"NEO_CACHE_DIR": f"{os.devnull}/kernels"}
    assert "kernels won't be kept" in site.accelenv("run", "tiny", "--", "true", variables=unmakeable).stderr
