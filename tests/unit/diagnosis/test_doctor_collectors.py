"""The doctor's collectors, on a constructed sysfs tree, a stand-in for NVML and constructed environments."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from accelenv.diagnosis.doctor import collect
from accelenv.hardware import gpus
from accelenv.hardware.gpus import INTEL, NVIDIA, PciGpu, SchedulerJob
from support.binaries import library, write
from support.command import Accelenv, bare_variables, snapshot

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="builds ELF libraries")
SUPPORT = Path(__file__).parents[2] / "support"


@pytest.mark.parametrize(
    ("first_line", "version"),
    [
        ("NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.90.07  Fri May 31 09:35:42 UTC 2024", "550.90.07"),
        ("NVRM version: NVIDIA UNIX x86_64 Kernel Module  367.57  Mon Oct  3 20:37:01 PDT 2016", "367.57"),
        ("NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  615.71.09  Release Build  (notroot@)", "615.71.09"),
    ],
)
def test_system_files(tmp_path, first_line, version):
    for slot, values in {
        "01:00.0": "0x030200 0x10de 0x2330",
        "03:00.0": "0x030000 0x8086 0x56a0",
        "05:00.0": "0x068000 0x10de 0x22a3",
    }.items():
        for name, value in zip(("class", "vendor", "device"), values.split(), strict=True):
            write(tmp_path / "sys/bus/pci/devices" / slot / name, value + "\n")
    (tmp_path / "sys/bus/pci/devices/01:00.0/driver").symlink_to("../../drivers/nvidia")
    write(tmp_path / "proc/driver/nvidia/version", f"{first_line}\nGCC version:  gcc version 12.3.0\n")
    for path in (
        "sys/bus/pci/devices/03:00.0/drm/renderD128/dev",
        "dev/dri/renderD128",
        "dev/dxg",
        "run/.containerenv",
    ):
        write(tmp_path / path)
    for name in ("libze_intel_gpu.so.1", "libcuda.so.550.90.07", "libcuda.so.1"):
        write(tmp_path / "usr/lib/x86_64-linux-gnu" / name)

    found = gpus.collect({"PBS_JOBID": "7.head", "CUDA_VISIBLE_DEVICES": "0"}, tmp_path)
    assert found.pci == [PciGpu(NVIDIA, 0x2330, driver="nvidia"), PciGpu(INTEL, 0x56A0, "/dev/dri/renderD128", True)]
    assert (found.kernel_module, found.wsl, found.in_container) == (version, True, True)
    assert found.job == SchedulerJob("PBS", "CUDA_VISIBLE_DEVICES=0")
    host = collect.host(tmp_path, {"PATH": str(tmp_path)})
    assert (host.has_intel_runtime, host.engines, host.shared_memory) == (True, [], None)
    assert host.linux_driver_in_wsl == ["/usr/lib/x86_64-linux-gnu/libcuda.so.550.90.07"]


class Constructed:
    """A virtual environment whose packages are only their metadata and small binaries."""

    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "my env"], check=True)
        self.folder, self.site = folder, next(folder.glob("my env/lib/python3*/site-packages"))
        self.accelenv = Accelenv(bare_variables(folder / "home"))

    def package(self, name, version, files):
        record = "".join(f"{path},sha256={digest * 43},1\n" for path, digest in files.items())
        write(self.site / f"{name}-{version}.dist-info/RECORD", record)
        write(self.site / f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n\n")

    def torch(self, code="raise SystemExit('imported')"):
        write(self.site / "torch/__init__.py", code)
        write(
            self.site / "torch/version.py", "__version__ = '2.11.0+cu126'\ncuda: Optional[str] = '12.6'\nhip = None\n"
        )
        self.cudnn = library(self.site / "nvidia/cudnn/lib/libcudnn.so.9")
        self.package("nvidia_cudnn_cu12", "9.10", {"nvidia/cudnn/lib/libcudnn.so.9": "A"})
        flags = (self.cudnn, "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../../nvidia/cudnn/lib")
        source = 'const char *a = "x", *flags = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90";'
        library(self.site / "torch/lib/libtorch_python.so", *flags, source=source)

    def doctor(self, *options, status, **variables):
        finished = self.accelenv(
            "doctor", "--python", self.folder / "my env", "--json", *options, status=status, variables=variables
        )
        report = json.loads(finished.stdout)
        return report | {
            "errors": {each["id"]: each["evidence"] for each in report["findings"] if each["severity"] == "error"}
        }


@pytest.fixture
def constructed(tmp_path):
    made = Constructed(tmp_path)
    made.torch()
    return made


@pytest.fixture(scope="module")
def nvml(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    return library(folder / "libnvidia-ml.so.1", source=(SUPPORT / "nvml_stand_in.c").read_text()).parent


def test_nvml_and_the_compiled_architectures(constructed, nvml):
    before = snapshot(constructed.folder)
    healthy = constructed.doctor(status=0, LD_LIBRARY_PATH=nvml, STAND_IN_CAPABILITY=86)
    assert (healthy["verdict"][0]["device"], healthy["target"]) == ("cuda", "cuda")
    assert healthy["facts"]["gpus"]["nvidia"] == {
        "version": "610.43.02",
        "gpus": [{"name": "Stand-in GPU", "capability": "8.6", "uuid": "GPU-0a1b", "memory": 8 << 30}],
        "failure": "",
    }
    too_new = constructed.doctor(status=1, LD_LIBRARY_PATH=nvml, STAND_IN_CAPABILITY=120)
    assert "has code for 5.0, 6.0, 7.0, 7.5, 8.0, 8.6, 9.0" in too_new["errors"]["gpu-too-new"]
    broken = constructed.doctor(status=0, LD_LIBRARY_PATH=nvml, STAND_IN_STATUS=18)
    assert "version mismatch" in broken["facts"]["gpus"]["nvidia"]["failure"]
    assert snapshot(constructed.folder) == before


def test_shadowed_missing_and_overwritten_libraries(constructed, tmp_path):
    other = library(tmp_path / "cuda/libcudnn.so.9", source="char other[99999] = {1};")
    assert (
        "libcudnn.so.9"
        in constructed.doctor(status=1, LD_LIBRARY_PATH=other.parent)["errors"]["ld-library-path-shadowing"]
    )
    constructed.cudnn.unlink()
    assert "libcudnn.so.9 of nvidia-cudnn-cu12" in constructed.doctor(status=1)["errors"]["gpu-library-missing"]
    library(constructed.cudnn)
    constructed.package("nvidia_cudnn_cu13", "9.28", {"nvidia/cudnn/lib/libcudnn.so.9": "Q"})
    assert list(constructed.doctor(status=1)["errors"]) == ["overwritten-files"]


@pytest.mark.parametrize(
    ("code", "finding"),
    [
        ("import ctypes; ctypes.string_at(0)", "framework-crash"),
        ("import os; os._exit(127)", "framework-crash"),
        ("import time; time.sleep(600)", "framework-hang"),
        ("raise ImportError('undefined symbol: __nvJitLinkAddData_12_1')", "ld-library-path-shadowing"),
    ],
)
def test_deep_survives_the_framework(constructed, code, finding):
    constructed.torch(code)
    report = constructed.doctor("--deep", f"--timeout={1 if 'sleep' in code else 60}", status=1)
    assert (list(report["errors"]), report["verdict"][0]["device"]) == ([finding], "fails")


def test_saved_facts_give_the_same_diagnosis_elsewhere(constructed, nvml, tmp_path):
    here = constructed.doctor(
        "--save", tmp_path / "facts.json", status=1, LD_LIBRARY_PATH=nvml, STAND_IN_CAPABILITY=120
    )
    text = (tmp_path / "facts.json").read_text()
    (tmp_path / "facts.json").write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    there = json.loads(constructed.accelenv("doctor", "--from", tmp_path / "facts.json", "--json", status=1).stdout)
    assert (there["findings"], there["verdict"]) == (here["findings"], here["verdict"])
    assert constructed.accelenv("doctor", "--from", tmp_path / "facts.json", "--markdown", status=1).stdout.startswith(
        "###"
    )


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("a log", "accelenv explain"),
        ("[]", "no saved facts"),
        ('{"format": 2, "facts": {}}', "upgrade accelenv"),
        ('{"format": 1, "facts": {}}', "facts.system is missing"),
        (
            '{"format": 1, "facts": {"system": {"platform": 1, "version": ""}}}',
            "facts.system.platform has the wrong type",
        ),
    ],
)
def test_bad_saved_facts(tmp_path, text, advice):
    (tmp_path / "facts.json").write_text(text)
    assert advice in Accelenv(bare_variables(tmp_path)).refuses("doctor", "--from", tmp_path / "facts.json", status=2)
