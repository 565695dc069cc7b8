"""A project stays an ordinary one: its lists are the standard's, and its lock can be installed without accelenv."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from accelenv.base.textfiles import read_toml
from support.packages import add_wheel, source_files
from support.projects import Project, add_target


@pytest.fixture
def project(site, tmp_path):
    for name in ("plots", "linter"):
        for version in ("1.0", "2.0"):
            add_wheel(site.index, name, version)
    return Project(site, tmp_path / "project")


def document(project):
    return read_toml(project.folder / "pyproject.toml")


def run(project, *command):
    variables = {name: str(value) for name, value in project.site.accelenv.variables.items()}
    variables |= {"UV_DEFAULT_INDEX": variables["PIP_INDEX_URL"], "UV_PYTHON": sys.executable, "UV_NO_CACHE": "1"}
    return subprocess.run(
        command, cwd=project.folder, env=variables, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def test_teammate_with_only_uv_gets_what_was_added(project):
    for name, text in source_files("tool", "1.0").items():
        project.write(f"vendor/{name}", text)
    project.init()
    project.accelenv("add", "plots<2", "./vendor")
    project.accelenv("add", "--dev", "linter")
    found = document(project)
    assert (found["project"]["dependencies"], found["dependency-groups"]) == (["plots<2", "tool"], {"dev": ["linter"]})
    assert set(project.settings) == {"format", "name", "targets", "files"}
    project.accelenv("lock", "--check")
    assert "linter" not in project.accelenv("export", "--format=requirements").stdout
    project.accelenv("remove", "tool")
    assert document(project)["tool"]["uv"]["sources"] == {}
    assert (
        run(project, find_uv_bin(), "run", "python", "-c", "import plots, linter; print(plots.__version__)") == "1.0\n"
    )


def test_an_empty_folder_names_the_targets_pytest_and_needs_no_index_for_that(project, site):
    add_wheel(site.index, "pytest", "1.0")
    site.edit("environment.yml", "- trainer", "- trainer\n      - pytest")
    site.accelenv("lock")
    site.mirror.requests.clear()
    project.init()
    assert (document(project)["dependency-groups"], site.mirror.requests) == ({"dev": ["pytest"]}, [])
    assert document(project)["tool"]["pytest"] == {"ini_options": {"pythonpath": ["src", "."]}}


def test_teammates_lines_are_edited_in_place(project):
    lines = ["[project]", 'name = "x"', 'version = "1"', "dependencies = [", '  "plots",  # for figures', "]"]
    project.write(
        "pyproject.toml", *lines, "[dependency-groups]", 'dev = [{include-group = "lint"}]', 'lint = ["linter"]'
    )
    project.init()
    assert "linter 2.0 (dev)" in project.accelenv("tree").stdout
    project.accelenv("add", "plots<2")
    assert '  "plots<2",  # for figures\n' in (project.folder / "pyproject.toml").read_text()
    assert "- plots 1.0" in project.accelenv("remove", "plots").stdout
    assert project.dependencies == []


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": '[tool.poetry]\nname = "x"\n[tool.poetry.dependencies]\nlinter = "*"'},
        {
            "setup.cfg": "[options]\ninstall_requires = linter",
            "pyproject.toml": '[project]\ndynamic = ["dependencies"]',
        },
        {"requirements.txt": "linter"},
    ],
    ids=["Poetry", "dynamic", "requirements"],
)
def test_project_without_the_standard_list_gets_none(project, files):
    for name, text in files.items():
        project.write(name, text)
    project.init()
    project.accelenv("add", "plots")
    assert (project.settings["dependencies"], document(project).get("project", {}).get("dependencies")) == (
        ["plots"],
        None,
    )
    assert {"plots", "linter"} < set(project.versions())


def test_failed_add_leaves_the_standard_tables(project):
    project.init()
    before = document(project)
    project.refuses("add", "plots", "absent", status=2)
    assert document(project) == before


def test_targets_own_line_replaces_a_shared_one_that_contradicts_it(project, site):
    add_target(site, "other", [])
    project.init("tiny", "other")
    project.accelenv("add", "plots==1.0")
    project.accelenv("add", "--target=other", "plots==2.0")
    assert [project.versions(name)["plots"] for name in ("tiny", "other")] == ["1.0", "2.0"]


def test_dry_run_shows_what_would_move(project, site):
    project.init()
    names = [f"part{number}" for number in range(15)]
    for name in names:
        add_wheel(site.index, name, "1.0")
    add_wheel(site.index, "whole", "1.0", names)
    project.accelenv("add", "whole")
    for name in names:
        add_wheel(site.index, name, "2.0")
    before = (project.folder / "accelenv.lock").read_text()
    assert project.accelenv("lock", "--upgrade", "--dry-run").stdout.count("1.0 -> 2.0") == 15
    assert (project.folder / "accelenv.lock").read_text() == before
    assert project.accelenv("lock", "--upgrade").stdout.splitlines()[1:] == ["  15 more changed"]


def test_add_repeats_no_notice(project):
    assert "`skip`" in project.accelenv("init", "--target=tiny", "--skip=helper").stderr
    assert "`skip`" not in project.accelenv("add", "plots").stderr


def test_pylock_installs_with_uv_and_has_wheels_for_what_conda_brings(project, site, tmp_path):
    add_wheel(site.index, "engine", "1.0", ["linter"])
    add_wheel(site.index, "plots", "3.0", ["engine"])
    project.init()
    project.accelenv("add", "plots")
    project.write("pylock.toml", project.accelenv("export", "--format=pylock").stdout)
    run(project, find_uv_bin(), "pip", "install", "--target", tmp_path / "there", "-r", "pylock.toml")
    installed = {path.name.removesuffix(".dist-info") for path in tmp_path.glob("there/*.dist-info")}
    assert installed == {"plots-3.0", "engine-1.0", "linter-2.0", "trainer-1.0", "helper-1.0"}


def test_pylock_gives_away_no_token(project, site):
    add_wheel(site.index, "huge-gpu-library", "1.0")
    project.init()
    variables = {"PIP_INDEX_URL": f"{site.mirror.url}/tok/sekret/simple"}
    (site.mirror.folder / "tok").mkdir(exist_ok=True)
    (site.mirror.folder / "tok/sekret").symlink_to(site.mirror.folder)
    refused = project.accelenv("export", "--format=pylock", variables=variables, status=2)
    assert ("--any-address" in refused.stderr, "sekret" in refused.stdout + refused.stderr) == (True, False)
