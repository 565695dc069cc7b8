"""Packages that are not wheels on an index: locked without being built, and built once."""

import shutil

import pytest

from support.packages import BACKEND, PYTHON, add_source, add_wheel, source_files
from support.projects import Project


@pytest.fixture
def project(site, tmp_path):
    return Project(site, tmp_path / "project")


def test_newest_release_is_taken_from_source_not_an_old_or_early_wheel(project, site, tmp_path):
    add_source(site.index, "parser", "4.9", requires=["helper"])
    add_wheel(site.index, "hydra", "0.11")
    add_wheel(site.index, "hydra", "1.3", requires=["parser==4.9"])
    add_wheel(site.index, "hydra", "1.4rc1")
    project.write("requirements.txt", "hydra")
    assert "built from source when they are installed: parser" in project.init().stderr
    assert project.versions().items() >= {"hydra": "1.3", "parser": "4.9"}.items()
    assert site.mirror.downloads("tiny_backend") == []  # so nothing was built

    assert "building parser==4.9" in project.accelenv("install").stderr
    project.accelenv("envs", "remove", "tiny")
    site.mirror.requests.clear()
    assert "building" not in project.accelenv("install").stderr
    assert site.mirror.requests == []

    copy, clean = shutil.copytree(project.folder, tmp_path / "copy"), {"ACCELENV_HOME": tmp_path / "clean"}
    assert project.python("import parser; print(parser.__version__)", cwd=copy, variables=clean) == "4.9"


def test_old_archive_is_built_with_the_tools_of_its_time(project, site):
    add_source(site.index, "parser", "4.9")
    add_wheel(site.index, "tiny-backend", "2.0", files={"tiny_backend.py": "raise SystemExit(1)"}, day="2026-12-01")
    project.write("requirements.txt", "parser")
    project.init()
    assert project.python("import parser; print(parser.__version__)") == "4.9"


def test_altered_archive_is_not_built(project, site, tmp_path):
    add_source(site.index, "parser", "4.9")
    project.write("requirements.txt", "parser")
    project.init()
    add_source(site.index, "parser", "4.9", requires=["altered"])
    assert "sha256" in project.refuses("install", status=1, variables={"ACCELENV_HOME": tmp_path / "clean"})


def test_wheel_by_its_address_and_by_its_path(project, site):
    add_wheel(site.index, "plots", "1.0")
    remote = add_wheel(site.mirror.folder / "files", "remote", "2.0", requires=["plots"])
    local = add_wheel(project.folder / "my wheels", "local", "3.0")
    address = f"{site.mirror.url}/files/remote/{remote.name}"
    project.write("requirements.txt", address)
    project.init()
    project.accelenv("add", local)
    assert project.settings["dependencies"] == [f"local @ file:my%20wheels/local/{local.name}"]
    assert project.python("import local, plots, remote; print(local.__version__, remote.__version__)") == "3.0 2.0"
    assert f"remote @ {address}" in project.accelenv("export", "tiny", "--format=requirements").stdout


def test_local_python_package_is_imported_from_where_it_is(project, site):
    add_wheel(site.index, "plots", "1.0")
    for name, text in source_files("client", "0.2", ["plots"]).items():
        project.write(f"packages/client/{name}", text)
    project.write("requirements.txt", "-e packages/client")
    project.init()
    project.write("packages/client/client.py", "state = 'edited'")
    code = "import client, plots, importlib.metadata as m; print(client.state, m.version('client'))"
    assert project.python(code) == "edited 0.2"
    project.write("packages/client/pyproject.toml", source_files("client", "0.3")["pyproject.toml"])
    assert "packages/client/pyproject.toml changed" in project.refuses("lock", "--check", status=1)


def test_local_compiled_package_is_built_and_follows_its_sources(project, site):
    add_wheel(site.index, "tiny-backend", "1.0", files={"tiny_backend.py": BACKEND})
    setup = "from setuptools import Extension, setup\nsetup(ext_modules=[Extension('op', ['op.c'])])"
    for name, text in {**source_files("op", "1.0"), "op.c": "int first;", "setup.py": setup}.items():
        project.write(f"op/{name}", text)
    project.write("requirements.txt", "./op")
    project.init()
    assert f"/lib/python{PYTHON}/site-packages/op.py" in project.python(
        "import op; print(op.__file__)", cwd="/", variables={"ACCELENV_PROJECT": project.folder}
    )
    project.write("op/op.c", "int second;")
    assert "op changed" in project.refuses("run", "--", "true", status=1)
    project.accelenv("lock")
    assert "building op==1.0" in project.accelenv("install").stderr


def test_address_with_a_login_is_refused_and_not_shown(project):
    project.write("requirements.txt", "tool @ git+https://me:hunter2@127.0.0.1:9/tool")
    refused = project.accelenv("init", "--target=tiny", status=2).stderr
    assert "requirements.txt, line 1" in refused
    assert "hunter2" not in refused
