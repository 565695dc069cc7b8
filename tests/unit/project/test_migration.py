"""A project of an earlier release becomes a current one with its first change. tests/release has the real ones."""

import pytest

from support.command import snapshot
from support.packages import add_wheel
from support.projects import PLATFORM, Project


@pytest.fixture
def project(site, tmp_path):
    made = Project(site, tmp_path / "project")
    made.init_as_released()
    add_wheel(site.index, "alpha", "1.0")
    add_wheel(site.index, "helper", "2.0")
    site.accelenv("lock", "--upgrade")  # as a new release would
    return made


def test_first_change_writes_the_new_file_and_says_so(project):
    added = project.accelenv("add", "alpha")
    assert added.stdout == "+ alpha 1.0\n"
    assert "now in accelenv.lock, and accelenv-locks/ is removed" in added.stderr
    assert sorted(path.name for path in project.folder.iterdir()) == ["accelenv.lock", "pyproject.toml"]
    assert project.settings.items() >= {"format": 2, "frameworks": ["all"]}.items()
    assert "accelenv-locks" not in project.accelenv("remove", "alpha").stderr


def test_change_that_fails_leaves_the_old_project(project):
    before = snapshot(project.folder)
    project.refuses("add", "absent", status=2)
    assert snapshot(project.folder) == before


def test_users_own_file_in_the_old_folder_stays(project):
    project.write("accelenv-locks/NOTES.md", "mine")
    assert "except for your own files" in project.accelenv("add", "alpha").stderr
    assert list(snapshot(project.folder / "accelenv-locks")) == ["NOTES.md"]


def test_old_locks_in_the_middle_of_a_merge_keep_their_versions(project):
    path = project.folder / "accelenv-locks/tiny" / PLATFORM / "requirements.lock"
    path.write_text(f"<<<<<<< HEAD\n{path.read_text()}=======\n>>>>>>> theirs\n")
    assert "`accelenv lock --repair`" in project.refuses("list", status=2)
    project.accelenv("lock", "--repair")
    assert project.pins() == ["helper==1.0", "trainer==1.0"]
