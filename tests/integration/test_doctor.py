"""The doctor on real environments."""

import json
import subprocess
import sys

import pytest


def diagnosis(accelenv, *options, status):
    report = json.loads(accelenv("doctor", "--json", *options, status=status).stdout)
    return report | {
        "errors": {each["id"]: each["evidence"] for each in report["findings"] if each["severity"] == "error"}
    }


def test_cpu_target_computes_as_foreseen(accelenv, cpu):
    report = diagnosis(accelenv, "--target=cpu", "--deep", status=0)
    seen = [(each["framework"], each["device"], each["evidence"]) for each in report["verdict"]]
    assert seen == [(name, "cpu", "hardware") for name in ("torch", "tensorflow", "jax", "keras")]


@pytest.mark.gpu_packages
def test_cuda_target_whole_and_without_cudnn(accelenv, install):
    prefix = install("cuda")
    report = diagnosis(accelenv, "--python", prefix, status=0)
    builds = report["facts"]["environment"]["builds"]
    assert all(each["path"] for build in builds.values() for each in build["libraries"])
    assert "12.0" in builds["torch"]["architectures"]
    assert {each["id"] for each in report["findings"]} <= {"dataloader-shm"}
    cudnn = next(prefix.glob("lib/python3.12/site-packages/nvidia/cudnn"))
    aside = cudnn.rename(prefix / "aside")
    try:
        errors = diagnosis(accelenv, "--python", prefix, status=1)["errors"]
    finally:
        aside.rename(cudnn)
    assert list(errors) == ["gpu-library-missing"]
    assert "libcudnn.so.9" in errors["gpu-library-missing"]


@pytest.mark.gpu_packages
def test_newest_frameworks_overwrite_each_other(accelenv, cpu, home):
    folder, uv = home.root / "newest", [sys.executable, "-m", "uv", "--quiet", "--cache-dir", home.wheel_cache]
    subprocess.run([*uv, "venv", "--python", cpu / "bin/python", folder], check=True)
    newest = ["torch==2.16.0", "tensorflow[and-cuda]==2.22.0", "jax[cuda12]==0.12.1"]
    subprocess.run([*uv, "--system-certs", "pip", "install", "--python", folder, *newest], check=True)
    assert (
        "nvidia-cudnn-cu12 and nvidia-cudnn-cu13"
        in diagnosis(accelenv, "--python", folder, status=1)["errors"]["overwritten-files"]
    )
