"""An extension gets the kernels that its target needs, or the user has agreed to do without."""

import shutil
import zipfile

import pytest

from accelenv.environments import kernels
from support.packages import BACKEND, add_conda, add_wheel, source_files
from support.projects import PLATFORM, Project

pytestmark = pytest.mark.skipif(PLATFORM != "linux-64", reason="the stand-in compilers are for linux-64")
SETUP = "from setuptools import setup\nfrom torch.utils.cpp_extension import CUDAExtension\nsetup()"
# It stands for a setup.py that heeds FORCE_CUDA, unless it wants to see a GPU.
COMPILING = BACKEND.replace("import zipfile", "import os, zipfile").replace(
    '        wheel.write(f"{name}.py")\n',
    '        wheel.write(f"{name}.py")\n'
    '        on_gpu = "FORCE_CUDA" in os.environ and "SEES_NO_GPU" not in os.environ\n'
    '        wheel.writestr("ops_native.so", b"\\x7fELF" + b".nv_fatbin" * on_gpu)\n',
)
CONSENT = {kernels.VARIABLE: "other, Ops"}


@pytest.fixture
def project(site, tmp_path):
    """With a torch for CUDA 11, for which conda-forge has no nvcc."""
    for name, version in (("gcc", "12.4"), ("gxx", "12.4"), ("sysroot_linux-64", "2.28")):
        add_conda(site.mirror.folder / "conda-forge", name, version, {f"share/{name}": name})
    for name in ("setuptools", "wheel", "ninja", "cython", "packaging", "numpy"):
        add_wheel(site.index, name, "1.0")
    add_wheel(site.index, "tiny-backend", "1.0", files={"tiny_backend.py": COMPILING})
    add_wheel(site.index, "nvidia-cuda-runtime-cu11", "11.7.99")
    torch = {"torch/__init__.py": "", "torch/version.py": 'cuda = "11.7"'}
    add_wheel(site.index, "torch", "2.0.1", requires=["nvidia-cuda-runtime-cu11"], files=torch)
    site.edit("environment.yml", "- trainer", "- torch")
    targets = site.envs / "targets.toml"
    text = targets.read_text().replace('"cpu"', '"cuda"').replace(', "jax"', "")
    targets.write_text(text + 'cuda = { major = 12, architectures = ["8.0"] }\n')
    site.accelenv("lock")
    project = Project(site, tmp_path / "project")
    for name, content in (source_files("ops", "1.0") | {"setup.py": SETUP, "ops.cu": ""}).items():
        project.write(f"ops/{name}", content)
    project.write("requirements.txt", "torch==2.0.1", "./ops")
    project.init()
    return project


def has_kernels(site, folder, **variables):
    prefix = site.install(cwd=folder, variables=variables)
    return b"fatbin" in next(prefix.rglob("ops_native.so")).read_bytes()


def test_without_nvcc_each_project_and_each_pack_needs_consent(site, project, tmp_path):
    second = shutil.copytree(project.folder, tmp_path / "second")
    assert "CUDA_HOME" in project.refuses("install", "tiny", status=3, variables={"CUDA_HOME": tmp_path / "absent"})
    assert "has no CUDA kernels" in project.accelenv("install", "tiny", variables=CONSENT).stderr
    assert f"{kernels.VARIABLE}=ops" in site.accelenv.refuses("install", "tiny", status=3, cwd=second)
    assert has_kernels(site, second, CUDA_HOME=tmp_path)

    project.accelenv("pack", "tiny", "-o", tmp_path / "a.pack", variables=CONSENT)
    (tmp_path / "there").mkdir()
    install, home = ("install", "--pack", tmp_path / "a.pack"), {"ACCELENV_HOME": tmp_path / "clean"}
    assert "the pack was made without" in site.accelenv.refuses(
        *install, status=3, cwd=tmp_path / "there", variables=home
    )
    site.accelenv(*install, cwd=tmp_path / "there", variables=home | CONSENT)


def test_build_that_leaves_them_out_is_refused_and_not_reused(site, project, tmp_path):
    on_login_node = {"CUDA_HOME": tmp_path, "SEES_NO_GPU": "1"}
    assert "left them out" in project.refuses("install", "tiny", status=3, variables=on_login_node)
    assert "building" not in project.accelenv("install", "tiny", variables=on_login_node | CONSENT).stderr
    project.accelenv("envs", "remove", "tiny")
    assert has_kernels(site, project.folder, CUDA_HOME=tmp_path)


def test_layer_builds_for_the_torch_of_its_site(site, project, tmp_path):
    site.accelenv("site", "install", "tiny", "--folder", tmp_path / "store")
    assert has_kernels(site, project.folder, CUDA_HOME=tmp_path, ACCELENV_SITE=tmp_path / "store")
    assert list(site.home.glob("envs/*/site-environment"))


@pytest.mark.parametrize(("member", "is_missing"), [("ops.py", True), ("ops/compiled_on_first_use.cu", False)])
def test_wheel_with_nothing_compiled(tmp_path, member, is_missing):
    (tmp_path / "setup.py").write_text(SETUP)
    with zipfile.ZipFile(tmp_path / "ops.whl", "w") as wheel:
        wheel.writestr(member, "")
    assert kernels.are_missing(tmp_path / "ops.whl", tmp_path) == is_missing
