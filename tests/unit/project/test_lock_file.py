"""accelenv.lock: what it holds, and how it is mended after a merge or damage."""

import os
import subprocess

import pytest

from accelenv.base.errors import BadInput, CheckFailed
from accelenv.project import lock_format
from support.command import snapshot
from support.locks import SHIPPED, lock_file
from support.packages import add_wheel
from support.projects import Project

DAMAGE = {
    "empty": lambda path: path.write_text(""),
    "cut short": lambda path: path.write_text(path.read_text()[:-45]),
    "pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "missing": lambda path: path.unlink(),
}


def written(folder, *targets):
    locks = [lock for name in targets for lock in SHIPPED.of_target(name)]
    text = lock_format.dumps([locks_of[0].target for locks_of in map(SHIPPED.of_target, targets)], locks)
    (folder / "accelenv.lock").write_text(text)
    return locks, text


def test_every_shipped_lock_comes_back_as_it_was(tmp_path):
    locks, _ = written(tmp_path, *SHIPPED.targets)
    assert lock_file(tmp_path).every() == locks


def test_package_that_targets_share_stands_once(tmp_path):
    assert written(tmp_path, "cpu", "cuda", "mps")[1].count('name = "keras"') == 1


def test_line_ends_a_byte_order_mark_and_comments_do_not_count(tmp_path):
    locks, text = written(tmp_path, "cpu-jax")
    (tmp_path / "accelenv.lock").write_bytes(f"# ours\n{text}\n\n".replace("\n", "\r\n").encode("utf-8-sig"))
    assert lock_file(tmp_path).every() == locks


@pytest.mark.parametrize(
    ("old", "new", "error", "remedy"),
    [
        ('version = "3.16.0"', 'version = "3.15.0"', CheckFailed, "--repair"),
        ('device = "cpu"', "device = []", BadInput, "--repair"),
        ("format = 1", "format = true", BadInput, "--repair"),
        ("format = 1", "format = 2", BadInput, "upgrade accelenv"),
        ("\n[[wheel]]", "\n<<<<<<< HEAD\n[[wheel]]", BadInput, "`accelenv lock`. It keeps the versions of both"),
    ],
)
def test_what_is_wrong_with_it_has_a_remedy(tmp_path, old, new, error, remedy):
    (tmp_path / "accelenv.lock").write_text(written(tmp_path, "cpu-jax")[1].replace(old, new, 1))
    with pytest.raises(error) as refused:
        lock_file(tmp_path).every()
    assert remedy in refused.value.remedy


@pytest.mark.parametrize("change", [{"name": "a\n--index-url x"}, {"file": "../a.whl"}, {"sha256": "0"}])
def test_right_checksum_does_not_make_an_entry_safe(tmp_path, change):
    lock = SHIPPED.lock("cpu-jax", "linux-64")
    text = lock_format.excerpt([lock._replace(wheels=[lock.wheels[0]._replace(**change)])])
    (tmp_path / "accelenv.lock").write_text(text)
    with pytest.raises(BadInput, match="is damaged"):
        lock_file(tmp_path).every()


def git(project, *words):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@t", *words]
    return subprocess.run(command, cwd=project.folder, env=project.site.accelenv.variables, capture_output=True)


@pytest.fixture
def project(site, tmp_path):
    """Newer versions appear after it is locked, so a version that isn't kept shows."""
    made = Project(site, tmp_path / "project")
    add_wheel(site.index, "alpha", "1.0")
    made.init()
    made.accelenv("add", "alpha")
    for name in ("alpha", "helper"):
        add_wheel(site.index, name, "2.0")
    return made


def relock(project, *options):
    """With an empty cache, so that the newer versions are seen."""
    home = project.folder.parent / f"home-{os.urandom(4).hex()}"
    return project.accelenv("lock", *options, variables={"ACCELENV_HOME": home})


def test_project_has_one_file_which_names_no_mirror(project):
    assert sorted(snapshot(project.folder)) == ["accelenv.lock", "pyproject.toml"]
    assert "127.0.0.1" not in (project.folder / "accelenv.lock").read_text()


def test_damaged_lock_comes_back_from_git_and_only_on_request(project):
    project.commit("2025-01-01")
    path = project.folder / "accelenv.lock"
    before = path.read_text()
    for name, damage in DAMAGE.items():
        damage(path)
        if name != "missing":
            assert "`accelenv lock --repair`" in project.refuses("lock", status=2)
        relock(project, "--repair")
        assert path.read_text() == before, name


def test_without_git_the_versions_that_are_left_are_kept(project):
    path = project.folder / "accelenv.lock"
    before = path.read_text()
    DAMAGE["cut short"](path)
    relock(project, "--repair")
    assert path.read_text() == before
    DAMAGE["empty"](path)
    assert "all were chosen anew" in relock(project, "--repair").stderr


def test_edit_is_noticed_by_run_and_no_edited_hash_survives(project):
    project.python("pass")
    path = project.folder / "accelenv.lock"
    before, (lock,) = path.read_text(), lock_file(project.folder).every()
    path.write_text(before.replace(lock.conda[0].sha256, "0" * 64).replace(lock.wheels[0].sha256, "1" * 64))
    assert "edited" in project.refuses("run", "--", "true", status=1)
    relock(project)
    assert path.read_text() == before


@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_after_a_merge_conflict_lock_takes_both_sides(project, site, style):
    project.commit("2025-01-01")
    git(project, "branch", "start")
    for name in ("beta", "gamma"):
        add_wheel(site.index, name, "1.0")
        git(project, "checkout", "-b", name, "start")
        project.accelenv("add", name)
        if name == "beta":
            project.accelenv("lock", "-P", "alpha")
        project.commit("2025-01-02")
        add_wheel(site.index, name, "2.0")
    add_wheel(site.index, "alpha", "3.0")
    assert git(project, "-c", f"merge.conflictStyle={style}", "merge", "beta").returncode == 1

    assert "pyproject.toml, line" in project.refuses("run", "--", "true", status=2)
    pyproject = project.folder / "pyproject.toml"
    pyproject.write_text("".join(line for line in pyproject.read_text().splitlines(True) if line[0] not in "<=|>"))
    assert "has the markers of an unfinished merge" in project.refuses("run", "--", "true", status=2)
    relock(project)
    assert project.pins() == ["alpha==2.0", "beta==1.0", "gamma==1.0", "helper==1.0", "trainer==1.0"]
    project.accelenv("lock", "--check")


def test_project_relocks_without_the_target_that_it_adopted(project, site, tmp_path):
    add_wheel(site.index, "beta", "1.0")
    project.accelenv("add", "beta", variables={"ACCELENV_ENVS": tmp_path / "absent"})
    assert project.pins() == ["alpha==1.0", "beta==1.0", "helper==1.0", "trainer==1.0"]


def test_newer_definition_of_the_target_waits_for_an_upgrade(project, site):
    add_wheel(site.index, "beta", "1.0")
    site.edit("environment.yml", "- trainer", "- trainer\n      - helper==2.0")
    site.accelenv("lock")
    project.accelenv("add", "beta")
    assert "helper==1.0" in project.pins()
    project.accelenv("lock", "--upgrade")
    assert "helper==2.0" in project.pins()
