"""Questions to git about a working tree."""

import datetime
import os
import shutil
import subprocess

import pytest

from accelenv.tools import git


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2021-03-04T23:30:00-0200")
    (tmp_path / "locks").mkdir()
    (tmp_path / "locks/a.lock").write_bytes(b"one\r\ntwo\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "First"]):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@t", *words], cwd=tmp_path, check=True)
    return tmp_path


def test_last_commit_date_is_the_folders_own(repository):
    (repository / "new").mkdir()
    assert git.last_commit_date(repository / "locks") == datetime.date(2021, 3, 5)
    assert git.last_commit_date(repository / "new") is None


def test_deleted_folder(repository):
    assert git.described(repository) == git.head(repository)
    shutil.rmtree(repository / "locks")
    assert git.described(repository) == f"{git.head(repository)}-dirty"
    assert git.committed_text(repository / "locks/a.lock") == "one\ntwo\n"
    assert git.committed_text(repository / "locks/other.lock") == ""


def test_without_git(repository, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert (git.described(repository), git.last_commit_date(repository)) == (None, None)
    assert git.committed_text(repository / "locks/a.lock") == ""


@pytest.mark.skipif(os.geteuid() != 0, reason="not run: only root can give a folder away")
@pytest.mark.parametrize("inner", [".", "second"])
def test_a_colleagues_clone_is_read_without_running_its_programs(repository, inner):
    commit, sign = git.head(repository), repository / "ran"
    subprocess.run(["git", "worktree", "add", "second"], cwd=repository, check=True)
    program = f'"touch {sign}; cat"'
    with (repository / ".git/config").open("a") as file:
        file.write(f'[core]\nfsmonitor = {program}\n[filter "f"]\nclean = {program}\nsmudge = {program}\n')
    (repository / ".git/info").mkdir(exist_ok=True)
    (repository / ".git/info/attributes").write_text("* filter=f")
    folder = repository / inner / "locks"
    (folder / "a.lock").write_bytes(b"ONE\r\ntwo\n")
    os.chown(repository / inner, 2001, -1)
    assert (git.head(folder), git.obstacle(folder), git.differing(folder, commit)) == (commit, None, ["a.lock"])
    assert (git.tracked(folder), git.content_at(folder, commit, "a.lock")) == (["a.lock"], b"one\r\ntwo\n")
    assert not sign.exists()


def test_a_repository_that_cannot_be_read_says_why(repository, monkeypatch):
    (repository / ".git/HEAD").write_text("damaged")
    assert "can't read" in git.obstacle(repository / "locks")
    monkeypatch.setenv("PATH", "")
    assert git.obstacle(repository) == "git isn't installed"
