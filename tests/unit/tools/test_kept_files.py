"""The files that git would keep, with git and without, and the digest of a local package."""

import hashlib
import os
import shutil
import subprocess

import pytest

from accelenv.model.packages import Wheel
from accelenv.tools import kept_files, local_sources
from accelenv.tools.kept_files import KeptFiles

EXT = Wheel("ext", "1", "", path="ext", build="compiler")


def write(root, *names, text="x"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def git(folder, *words):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@t", *words], cwd=folder, check=True)


def names(package, root):
    return [str(path.relative_to(root / package.path)) for path in local_sources.files(package, root)]


@pytest.mark.parametrize(
    "lines",
    [
        "*.so|!lib/keep.so",
        "build/|/top.txt",
        "lib/*|!lib/deep",
        "*|!*/|!*.c",
        "**/deep/*.c|a/**/z.c",
        "lib/**|!lib/a.so",
        "[a-b].so|[!a-y].c|to?.txt",
        r"\#x|#top.txt|sp\ ace  |[[:digit:]]|[z-a]|!",
        "/*.txt|/**/build|a**",
        "lib|!lib/keep.so",
    ],
)
def test_gitignore_files_mean_what_they_do_to_git(tmp_path, lines):
    write(tmp_path, "top.txt", "a.so", "#x", "sp ace", "7", "lib/a.so", "lib/keep.so", "lib/top.txt", "lib/build")
    write(tmp_path, "lib/deep/b.c", "lib/deep/b.so", "a/z.c", "a/b/c/z.c", "a/build/m.py", "a/b/top.txt", "a/b/a.so")
    write(tmp_path, ".gitignore", text=lines.replace("|", "\r\n"))
    write(tmp_path, "a/b/.gitignore", text="/top.txt\n!*.so")
    without_git = KeptFiles(tmp_path, tmp_path).listing
    git(tmp_path, "init")
    with_git = KeptFiles(tmp_path, tmp_path).listing
    assert (with_git.repositories, without_git.repositories) == ([""], [])
    assert sorted(without_git.names) == with_git.names


def test_a_package_has_all_that_git_keeps_and_each_copy_has_its_digest(tmp_path):
    root = tmp_path / "project"
    kept = [".flags", "build/__init__.py", "libvendor.so", "new.c", "sub/inner.so"]
    write(root / "ext", *kept, "secrets.yaml", "mine.txt", "other.so", "__pycache__/a.pyc", "ext.egg-info/PKG-INFO")
    write(root, ".gitignore", text="*.so\nsecrets.yaml")
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        git(root / "ext/sub", *words)
    git(root, "init")
    git(root, "add", "-f", "ext/libvendor.so", "ext/sub")
    write(root, ".git/info/exclude", text="mine.txt")
    package = local_sources.locked(EXT, root)
    assert (names(package, root), package.tracked) == (kept, ("libvendor.so", "sub/inner.so"))

    copy = shutil.copytree(root, tmp_path / "copy", ignore=shutil.ignore_patterns(".git", "mine.txt"))
    assert local_sources.is_as_locked(package, copy)
    write(copy, "accelenv.lock", text='[[wheel]]\npath = "ext"\ntracked = ["libvendor.so", "sub/inner.so"]')
    assert local_sources.locked(EXT, copy) == package
    write(copy, "ext/libvendor.so", text="newer")
    assert not local_sources.is_as_locked(package, copy)


@pytest.mark.parametrize("in_git", [True, False])
def test_a_package_in_an_ignored_folder_is_not_empty(tmp_path, in_git):
    write(tmp_path, "ext/a.c", "ext/secrets.yaml")
    write(tmp_path, ".gitignore", text="ext/**\nsecrets.yaml")
    if in_git:
        git(tmp_path, "init")
    assert names(EXT, tmp_path) == ["a.c"]


@pytest.mark.parametrize("in_git", [True, False])
def test_links_are_followed_or_named(tmp_path, monkeypatch, in_git):
    monkeypatch.setattr(kept_files, "LARGEST_WHOLE", 100)
    root = tmp_path / "project"
    write(root, "ext/a.c", "secrets.yaml", "headers/a.h", "headers/secrets.yaml", "../shared/m.py")
    write(tmp_path, "corpus/all", text="x" * 200)
    write(root, ".gitignore", text="secrets.yaml\ndata/")
    links = {"include": "../headers", "common": "../../shared", "data": "../../shared", "big": "../../corpus"}
    for name, target in (links | {"config": "../secrets.yaml", "up": "..", "gone": "gone", "b.c": "a.c"}).items():
        (root / "ext" / name).symlink_to(target)
    (tmp_path / "shared/back").symlink_to(root / "ext")
    if in_git:
        git(root, "init")
    assert names(EXT, root) == ["a.c", "b.c", "common/m.py", "include/a.h"]
    left_out = [each.split()[0] for each in local_sources.links_left_out(EXT, root)]
    assert left_out == ["ext/big", "ext/common/back", "ext/config", "ext/data", "ext/gone", "ext/up"]


def test_an_earlier_digest_holds_unless_it_missed_a_source(tmp_path):
    write(tmp_path, "ext/a.c", "ext/.clang-format", "ext/build/a.o")
    earlier = EXT._replace(sha256=hashlib.sha256(b"a.c\0" + hashlib.sha256(b"x").digest()).hexdigest())
    assert local_sources.is_as_locked(earlier, tmp_path)
    assert local_sources.digest(tmp_path / "ext", tmp_path, earlier.sha256[:16]) == earlier.sha256
    write(tmp_path, "ext/libvendor.so")
    assert not local_sources.is_as_locked(earlier, tmp_path)


@pytest.mark.skipif(os.geteuid() != 0, reason="not run: only root can give a folder away")
def test_a_colleagues_clone_has_the_same_digest(tmp_path):
    write(tmp_path, "ext/a.c", "ext/mine.txt")
    git(tmp_path, "init")
    write(tmp_path, ".git/info/exclude", text="mine.txt")
    package = local_sources.locked(EXT, tmp_path)
    os.chown(tmp_path / ".git", 2001, -1)
    assert local_sources.is_as_locked(package, tmp_path)
