"""Questions to git about a working tree."""

import datetime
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
