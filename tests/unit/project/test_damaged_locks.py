"""A damaged file in accelenv-locks/ gets one message, and the command in it mends the file and keeps the versions."""

import os
import subprocess

import pytest

from support.command import snapshot
from support.packages import add_wheel
from support.projects import PLATFORM, Project

VARIANT = f"tiny/{PLATFORM}"
OF_A_VARIANT = [f"{VARIANT}/{name}" for name in ("requirements.lock", "conda.lock", "environment.yml")]
FILES = [*OF_A_VARIANT, "targets.toml", "project.toml", *(f"_base/{name}" for name in (*OF_A_VARIANT, "targets.toml"))]
DAMAGE = {
    "marker": lambda path: path.write_text("<<<<<<< HEAD\n" + path.read_text()),
    "empty": lambda path: path.write_text(""),
    "cut short": lambda path: path.write_text(path.read_text()[: path.stat().st_size * 2 // 5]),
    "pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "missing": lambda path: path.unlink(),
}


def git(project, *words):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@t", *words]
    return subprocess.run(command, cwd=project.folder, env=project.site.accelenv.variables, capture_output=True)


def locked_project(site, tmp_path, settings_format=2):
    """Newer versions appear after it is locked, so a version that isn't kept shows."""
    project = Project(site, tmp_path / "project")
    add_wheel(site.index, "alpha", "1.0")
    project.write("pyproject.toml", "[tool.accelenv]", f"format = {settings_format}", 'targets = ["tiny"]')
    project.accelenv("add", "alpha")
    for name in ("alpha", "helper"):
        add_wheel(site.index, name, "2.0")
    return project


def mend(project):
    """With an empty cache, so that the newer versions are seen."""
    home = project.folder.parent / f"home-{os.urandom(4).hex()}"
    return project.accelenv("lock", "--repair", variables={"ACCELENV_HOME": home})


@pytest.mark.parametrize("settings_format", [1, 2])
def test_every_file_comes_back_as_it_was(site, tmp_path, settings_format):
    project = locked_project(site, tmp_path, settings_format)
    project.commit("2025-01-01")
    locks = project.folder / "accelenv-locks"
    before = snapshot(locks)
    for damage in DAMAGE.values():
        for name in FILES:
            damage(locks / name)
        mend(project)
        assert snapshot(locks) == before


def test_each_file_is_named_with_its_path_in_the_project(site, tmp_path):
    project = locked_project(site, tmp_path)
    before = snapshot(project.folder)
    for number, name in enumerate(FILES):
        path = project.folder / "accelenv-locks" / name
        DAMAGE[("marker", "empty")[number % 2]](path)
        for command in (["lock"],) if name.startswith("_base") else (["lock"], ["install", "tiny"]):
            message = project.refuses(*command, status=2)
            assert message.startswith(str(path))
            assert "`accelenv lock --repair`" in message
        path.write_bytes(before[f"accelenv-locks/{name}"])


def test_without_git_the_versions_that_are_left_are_kept(site, tmp_path):
    project = locked_project(site, tmp_path)
    locks = project.folder / "accelenv-locks"
    before = snapshot(locks)
    for name in FILES:
        DAMAGE["marker" if name == OF_A_VARIANT[0] else "empty"](locks / name)
    assert "conda.lock, so its versions were chosen anew" in mend(project).stderr
    assert snapshot(locks) == before


def test_lock_that_lost_its_last_package_is_not_installed(site, tmp_path):
    project = locked_project(site, tmp_path)
    path = project.folder / "accelenv-locks" / OF_A_VARIANT[0]
    path.write_text(path.read_text().partition("trainer==")[0])
    assert "--repair" in project.refuses("install", "tiny", status=1)


def test_wrong_types_and_newer_formats(site, tmp_path):
    project = locked_project(site, tmp_path)
    for name, old, new, remedy in (
        ("targets.toml", 'device = "cpu"', "device = []", "--repair"),
        ("targets.toml", "format = 2", "format = true", "--repair"),
        ("project.toml", "[files]", "files = 1\n[other]", "--repair"),
        (OF_A_VARIANT[1], '"depends": ["python"]', '"depends": 1', "--repair"),
        ("project.toml", "format = 2", "format = 3", "upgrade accelenv"),
    ):
        path = project.folder / "accelenv-locks" / name
        text = path.read_text()
        assert old in text
        path.write_text(text.replace(old, new))
        assert remedy in project.refuses("list", "tiny", status=2)
        if remedy != "--repair":
            assert remedy in project.refuses("lock", "--repair", status=2)
        path.write_text(text)


@pytest.mark.parametrize(("settings_format", "style"), [(1, "merge"), (2, "diff3")])
def test_merge_of_two_branches_that_each_added_a_package(site, tmp_path, settings_format, style):
    project = locked_project(site, tmp_path, settings_format)
    project.commit("2025-01-01")
    git(project, "branch", "start")
    for name in ("beta", "gamma"):
        add_wheel(site.index, name, "1.0")
        git(project, "checkout", "-b", name, "start")
        project.accelenv("add", name)
        project.commit("2025-01-02")
        add_wheel(site.index, name, "2.0")
    assert git(project, "-c", f"merge.conflictStyle={style}", "merge", "beta").returncode == 1

    message = project.refuses("run", "--", "true", status=2)
    assert "pyproject.toml, line" in message
    assert "`accelenv lock --repair`" in message
    pyproject = project.folder / "pyproject.toml"
    pyproject.write_text("".join(line for line in pyproject.read_text().splitlines(True) if line[0] not in "<=|>"))
    assert "has the markers of an unfinished merge" in project.refuses("run", "--", "true", status=2)
    mend(project)
    assert project.pins() == [f"{name}==1.0" for name in ("alpha", "beta", "gamma", "helper", "trainer")]
    project.accelenv("lock", "--check")


def test_own_target_keeps_its_versions_when_both_lists_of_targets_are_lost(site, tmp_path):
    project = Project(site, tmp_path / "project")
    add_wheel(site.index, "alpha", "1.0")
    settings = ["format = 2", 'targets = ["mine"]', 'dependencies = ["alpha"]', 'target.mine.from = "tiny"']
    project.write("pyproject.toml", "[tool.accelenv]", *settings)
    project.accelenv("lock")
    add_wheel(site.index, "alpha", "2.0")
    before = snapshot(project.folder)
    for name in ("targets.toml", "_base/targets.toml"):
        (project.folder / "accelenv-locks" / name).write_text("")
    mend(project)
    assert snapshot(project.folder) == before
