import pytest

from accelenv.repository import cuda_builds, source_package

START = "import os, torch\nfrom setuptools import setup\nfrom torch.utils.cpp_extension import *\n"
START += "from torch.utils.cpp_extension import CUDA_HOME, CUDAExtension, CppExtension\n"


def package(folder, body):
    (folder / "setup.py").write_text(f"{START}{body}\nsetup(name='a', ext_modules=found)\n")
    (folder / "a.cu").touch()
    return folder


@pytest.mark.parametrize(
    ("body", "needs_cuda"),
    [
        ("found = [CUDAExtension('a', ['a.cu'])]", True),
        ("if not torch.cuda.is_available():\n raise NotImplementedError('Cuda is needed')\nfound = []", True),
        ("found = [(CUDAExtension if CUDA_HOME is not None else CppExtension)('a', [])]", False),
        ("found = [(CUDAExtension if torch.version.cuda is not None else CppExtension)('a', [])]", False),
        ("try:\n found = [CUDAExtension('a', [])]\nexcept OSError:\n found = [CppExtension('a', [])]", False),
    ],
)
def test_need_is_told_from_what_setup_does_without_cuda(tmp_path, body, needs_cuda):
    assert source_package.needs_cuda(package(tmp_path, body)) is needs_cuda


def test_kernels_that_are_built_only_with_cuda(tmp_path):
    package(tmp_path, "found = [CUDAExtension('a', [])] if torch.cuda.is_available() else []")
    assert cuda_builds.builds_nothing(tmp_path, has_cuda=False)
    assert not cuda_builds.builds_nothing(tmp_path, has_cuda=True)
