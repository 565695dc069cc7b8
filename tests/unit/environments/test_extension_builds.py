"""The project's own extensions and its in-tree packages are built."""

import json
import subprocess

import pytest

from support.extensions import MODULE, add_build_tools, needs_compiler, write_package
from support.packages import add_conda, add_wheel
from support.projects import Project, add_target

pytestmark = needs_compiler

CUDA_ONLY = """
from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension
setup(name="kernels", version="1.0", ext_modules=[CUDAExtension("kernels", ["k.cu"])])
"""
ANSWER = "from birds import fast; print(fast.answer)"


@pytest.fixture
def project(site, tmp_path):
    add_build_tools(site)
    return Project(site, tmp_path / "project")


def run(project, code, target="tiny"):
    finished = project.accelenv("run", target, "--", "python", "-c", code)
    return finished.stdout.strip(), "building the extensions" in finished.stderr


def test_own_extension_follows_its_sources_and_stays_out_of_the_checkout(site, project):
    write_package(project)
    add_target(site, "other", ["helper"])
    project.init("tiny", "other")
    assert run(project, f"{ANSWER}; import birds.generated") == ("1", True)
    project.write("birds/__init__.py", "word = 'new'")
    project.accelenv("add", "helper")
    assert run(project, f"import birds; print(birds.word, end=' '); {ANSWER}") == ("new 1", False)
    assert not list(project.folder.glob("birds/*.so"))
    assert subprocess.check_output([project.folder / ".venv/bin/python", "-c", ANSWER], text=True) == "1\n"

    project.write("csrc/fast.c", MODULE % 2)
    assert run(project, ANSWER) == ("2", True)
    where = "from birds import fast; print(fast.__file__)"
    assert run(project, where)[0] != run(project, where, "other")[0]
    next(site.home.glob(f"**/{run(project, where)[0].split('/')[-4]}/**/fast.*.so")).unlink()
    assert run(project, ANSWER)[0] == "2"


def test_failed_build_stops_the_run_until_it_is_mended_or_skipped(project):
    write_package(project)
    project.init()
    assert run(project, ANSWER)[0] == "1"
    assert "which a pack would lack" in project.refuses("pack", "tiny", status=2)
    project.write("csrc/new.c", "#error unfinished")
    failure = project.accelenv("run", "--", "python", "-c", ANSWER, status=1).stderr
    assert "The extensions of birds can't be built" in failure
    assert "unfinished" in failure
    project.accelenv("lock", "--skip", "birds")
    assert run(project, "import importlib.util as u; print(u.find_spec('birds.fast'))") == ("None", False)


def test_in_tree_package_is_also_importable_from_its_folder(project):
    write_package(project, "lib")
    project.write("requirements.txt", "birds @ file:lib")
    project.init()
    code = f"import sys; sys.path.insert(0, 'lib'); import birds; print(birds.__file__); {ANSWER}"
    file, answer = project.python(code).split("\n")
    assert (project.folder / file, answer) == (project.folder / "lib/birds/__init__.py", "1")


def test_what_needs_cuda_is_left_out_of_a_cpu_target(project):
    for folder in (".", "ops"):
        project.write(
            f"{folder}/setup.py", CUDA_ONLY.replace('name="kernels"', 'name="top"' if folder == "." else 'name="ops"')
        )
        project.write(f"{folder}/k.cu", "")
    project.write("requirements.txt", "helper", "ops @ file:ops")
    assert "LEFT OUT of tiny, which has no CUDA to build with: ops." in project.init().stderr
    assert json.loads(project.accelenv("list", "tiny", "--json").stdout)["needs_cuda"] == ["ops"]
    assert "ops" not in project.versions()
    assert "the extensions of top" in project.accelenv("run", "--", "python", "-c", "import helper").stderr

    project.write("requirements.txt", "helper")
    project.accelenv("lock")
    assert "ops needs CUDA to build" in project.refuses("add", "./ops", status=2)


def test_requirement_in_an_empty_submodule_is_refused(project):
    project.write(".gitmodules", '[submodule "x"]', "\tpath = third/party")
    (project.folder / "third/party").mkdir(parents=True)
    project.write(
        "pyproject.toml", '[project]\nname = "a"\nversion = "1"\ndependencies = ["ops @ file:third/party/ops"]'
    )
    refusal = project.refuses("init", "--target=tiny", status=2)
    assert "third/party" in refusal
    assert "git submodule update --init --recursive" in refusal


def test_wheel_gets_the_program_that_it_starts_if_the_channel_has_it(site, project):
    add_conda(site.channel, "ffmpeg", "7.1", {"bin/ffmpeg": "#!/bin/sh\necho locked\n"})
    for name in ("ffmpeg", "mpi4py"):
        add_wheel(site.index, name, "1.0")
    project.write("requirements.txt", "ffmpeg", "mpi4py")
    assert "The wheels need mpich" in project.init().stderr
    assert project.accelenv("run", "--", "ffmpeg").stdout == "locked\n"
