"""The rules about devices, on constructed machines."""

import os
import subprocess
import sys

import pytest

from accelenv.base.errors import MachineCannot
from accelenv.environments import preflight
from accelenv.hardware import device, fit, gpus
from accelenv.hardware.device import Device
from accelenv.hardware.gpus import INTEL, NVIDIA, Gpus, NvidiaDriver, PciGpu
from accelenv.hardware.system import System, require_platform, this_system
from accelenv.runtimes import isolation
from support.locks import SHIPPED, shipped_lock
from support.machines import intel, nvidia

TARGETS = SHIPPED.targets
LINUX = System("linux-64", "2.36")


@pytest.mark.parametrize(
    ("machine", "best", "why_not"),
    [
        (Gpus(), "cpu", None),
        (nvidia(), "cuda", None),
        (nvidia("7.0", "580.1"), "cuda", None),
        (nvidia("12.1", "610.43.02"), "cuda", None),
        (nvidia()._replace(pci=[], wsl=True), "cuda", None),
        (nvidia("6.1"), "cuda-pascal", None),
        (nvidia("6.0", "580.1"), "cuda-pascal", None),
        (nvidia("5.2", "535.1"), "cuda-pascal", None),
        (nvidia("6.1", "470.57"), "cpu", "too old for the CUDA 12 of cuda-pascal"),
        (nvidia("3.7", "470.57"), "cpu", "compute capability 3.7"),
        (Gpus([PciGpu(NVIDIA, 0x1D10)]), "cpu", "not the driver's libraries"),  # an MX150
        (Gpus([PciGpu(NVIDIA, 0x102D)]), "cpu", "from before Maxwell"),  # a K80
        (nvidia(driver="470.57"), "cpu", "too old"),
        (nvidia(visible=""), "cpu", "hides every GPU"),
        (nvidia(visible="NoDevFiles"), "cpu", "hides every GPU"),
        (nvidia()._replace(nvidia=None), "cpu", "not the driver's libraries"),
        (nvidia()._replace(nvidia=NvidiaDriver(failure="version mismatch")), "cpu", "version mismatch"),
        (Gpus(nvidia=NvidiaDriver(failure="Driver Not Loaded")), "cpu", None),  # a login node
        (intel(0x56A0), "xpu", None),
        (intel(0x56A0, can_open=False), "cpu", "renderD128"),
        (intel(0x56C0), "cpu", None),  # Flex 170
        (intel(0x9A49), "cpu", None),  # Iris Xe
    ],
)
def test_auto(machine, best, why_not):
    target, obstacle = fit.best_target(TARGETS.values(), LINUX, machine)
    assert target.name == best
    assert why_not in obstacle.problem if why_not else obstacle is None


def test_arm_hosts():
    arm = System("linux-aarch64", "2.36")
    assert fit.best_target(TARGETS.values(), arm, nvidia())[0].name == "cpu"  # its driver is too old for CUDA 13
    assert fit.best_target(TARGETS.values(), arm, nvidia("9.0", "580.95"))[0].name == "cuda13"
    assert fit.best_target(TARGETS.values(), System("osx-arm64", "15.1"), Gpus())[0].name == "mps"
    with pytest.raises(MachineCannot, match=r"^Not run: ipex needs linux-64"):
        require_platform(TARGETS["ipex"], arm.platform)


def test_cuda13_needs_a_newer_driver_and_gpu():
    assert "too old" in fit.device_obstacle(TARGETS["cuda13"], nvidia(driver="575.64")).problem
    assert "7.0" in fit.device_obstacle(TARGETS["cuda13"], nvidia("7.0", "580.1")).problem


@pytest.mark.parametrize(
    ("name", "enough", "too_old"), [("cpu", "2.28", "2.17"), ("cpu", "2.100", ""), ("mps", "14", "13.6.1")]
)
def test_floors(name, enough, too_old):
    lock = shipped_lock(name)
    preflight.require_floor(lock, System("", enough))
    with pytest.raises(MachineCannot, match=lock.platform.floor):
        preflight.require_floor(lock, System("", too_old))


@pytest.mark.parametrize(
    ("choice", "granted", "expected"),
    [("cuda", "2,3", None), ("cuda:1", None, "1"), ("cuda:1", "2,3", "3"), ("cuda:0", "GPU-2abc,GPU-0abc", "GPU-2abc")],
)
def test_number_counts_within_the_schedulers_grant(choice, granted, expected):
    environ = {"CUDA_VISIBLE_DEVICES": granted} if granted else {}
    chosen = device.variables(Device.parse(choice), TARGETS["cuda"], nvidia(count=4, visible=granted), environ)
    assert chosen.get("CUDA_VISIBLE_DEVICES") == expected
    assert (chosen["KERAS_TORCH_DEVICE"], chosen["JAX_PLATFORMS"]) == ("cuda", "cuda,cpu")


def test_number_beyond_the_grant_is_refused():
    with pytest.raises(MachineCannot, match="no cuda:1"):
        device.variables(Device.parse("cuda:1"), TARGETS["cuda"], nvidia(count=4, visible="2"), {})


@pytest.mark.skipif(sys.platform != "linux", reason="needs LD_LIBRARY_PATH")
def test_linker_takes_our_cuda_and_the_systems_driver(tmp_path):
    site, system = tmp_path / "env/site", tmp_path / "cuda/lib64"
    for number, path in enumerate(
        [
            site / "nvidia/cudnn/lib/libcudnn.so.9",
            system / "libcudnn.so.9",
            system / "libcuda.so.1",
            system / "stubs/libcuda.so.1",
        ]
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        source = f"int which(void) {{ return {number}; }}"
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True)
    shell = {"LD_LIBRARY_PATH": f"{system}/stubs:{system}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    code = "from ctypes import CDLL; print(CDLL('libcudnn.so.9').which(), CDLL('libcuda.so.1').which())"
    assert subprocess.check_output([sys.executable, "-c", code], env=shell) == b"1 3\n"
    isolated = isolation.isolated(tmp_path / "env", site, TARGETS["cuda"], shell)
    assert subprocess.check_output([sys.executable, "-c", code], env=isolated) == b"0 2\n"


def test_pci_scan_takes_display_controllers_only(tmp_path):
    for slot, values in {
        "01:00.0": "0x030200 0x10de 0x2330",
        "01:00.1": "0x040300 0x10de 0x2291",
        "4d:00.0": "0x038000 0x8086 0x56c0",
    }.items():
        folder = tmp_path / "sys/bus/pci/devices" / slot
        folder.mkdir(parents=True)
        for name, value in zip(("class", "vendor", "device"), values.split(), strict=True):
            (folder / name).write_text(value + "\n")
    (folder / "drm/renderD129").mkdir(parents=True)
    assert gpus.collect({}, tmp_path).pci == [
        PciGpu(NVIDIA, 0x2330),
        PciGpu(INTEL, 0x56C0, "/dev/dri/renderD129", False),
    ]


@pytest.mark.parametrize("name", ["cuda", "cuda13", "xpu", "mps"])
def test_without_the_device_test_exits_3_before_any_download(shipped, tmp_path, name):
    target = TARGETS[name]
    if this_system().platform in target.platforms and not fit.device_obstacle(target, gpus.collect(os.environ)):
        pytest.skip("this machine has the device")
    assert shipped.refuses("test", name, "--report", tmp_path / "report", status=3).startswith(f"Not run: {name} needs")
    shipped.refuses("run", "--device", target.device, "--", "true", status=3)
    assert not (tmp_path / "home").exists()
    assert not (tmp_path / "report").exists()
