"""The real CUDA packages, whole and broken. No GPU is needed."""

import pytest

pytestmark = pytest.mark.gpu_packages


@pytest.fixture(scope="module")
def cuda(install):
    return install("cuda")


@pytest.mark.parametrize("target", ["cuda", "cuda13"])
def test_integrity_checks_pass(install, run_checks, target):
    install(target)
    report = run_checks(target, "--static", status=0)
    assert (report["evidence"], report["complete"]) == ("static", True)


def test_removed_cudnn(cuda, sabotage, run_checks):
    broken = sabotage(cuda)
    broken.remove(broken.site / "nvidia/cudnn/lib/libcudnn.so.9")
    red = run_checks("cuda", "--static", select="gpu_libraries or cuda_major", status=1)["red"]
    for framework in ("torch", "tensorflow", "jax"):
        assert "libcudnn.so" in red.pop(f"gpu_libraries_resolve_inside_the_environment[{framework}]")
        assert red.pop(f"framework_loads_its_gpu_libraries[{framework}]")
    assert not red


def test_tensorflows_own_test_notices_a_missing_library(cuda, sabotage, run_checks):
    broken = sabotage(cuda)
    broken.remove(broken.site / "nvidia/cusolver/lib/libcusolver.so.11")
    red = run_checks("cuda", "--static", select="loads_its and tensorflow", status=1)["red"]
    assert "can't dlopen" in red["framework_loads_its_gpu_libraries[tensorflow]"]


def test_cuda_13_wheel_on_top(cuda, sabotage, run_checks):
    sabotage(cuda).install("nvidia-nccl-cu13", "2.32.3", {"nvidia/nccl/lib/libnccl.so.2": b"for CUDA 13"})
    red = run_checks("cuda", "--static", select="cuda_major or overwrite or ptxas", status=1)["red"]
    assert set(red) == {"has_one_cuda_major", "no_two_packages_overwrite_one_file"}


def test_removed_compiler_parts(cuda, sabotage, run_checks):
    broken = sabotage(cuda)
    broken.remove(broken.site / "nvidia/cuda_nvcc/bin/ptxas")
    broken.remove(broken.site / "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc")
    red = run_checks("cuda", "--static", select="ptxas or libdevice or cuda_major", status=1)["red"]
    assert set(red) == {"ptxas_is_inside_and_serves_every_architecture", "libdevice_is_where_xla_looks"}


def test_system_cuda_on_the_library_path_is_not_loaded(cuda, accelenv, run_checks, tmp_path, monkeypatch):
    (tmp_path / "lib64").mkdir()
    for name in ("libcudnn.so.9", "libcudart.so.12", "libcublas.so.12", "libnvJitLink.so.12", "libtorch_cpu.so"):
        (tmp_path / "lib64" / name).write_bytes(b"loading this would fail")
    monkeypatch.setitem(accelenv.variables, "LD_LIBRARY_PATH", str(tmp_path / "lib64"))
    assert run_checks("cuda", "--static", select="gpu_libraries", status=0)["passed"] == 6
