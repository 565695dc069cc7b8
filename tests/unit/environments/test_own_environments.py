"""What is installed or edited in one project's environment reaches nobody else."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

from accelenv.environments.store import Environment
from accelenv.project.target_folder import TargetFolder
from support.packages import SITE, add_wheel, pip_install
from support.projects import PLATFORM, Project


def install(project, *arguments):
    return Path(project.accelenv("install", "tiny", *arguments).stdout.strip())


@pytest.mark.parametrize("start", ["init", "init_as_released"])
def test_equal_locks_give_each_project_its_own_environment(site, start):
    first, second = Project(site, site.root / "first"), Project(site, site.root / "second")
    getattr(first, start)()
    shutil.copytree(first.folder, second.folder, dirs_exist_ok=True)
    prefixes = [install(first), install(second), site.install()]
    assert len(set(prefixes)) == 3
    assert [Environment(each).project() for each in prefixes] == [first.folder, second.folder, None]
    (site.root / "shortcut").symlink_to(first.folder)
    assert site.install(variables={"ACCELENV_PROJECT": site.root / "shortcut"}) == prefixes[0]
    site.accelenv("envs", "prune")
    assert site.installed() == sorted(prefixes)


def test_first_project_keeps_an_environment_that_is_named_by_the_lock_alone(site):
    add_wheel(site.index, "late", "1.0")
    first, second = Project(site, site.root / "first"), Project(site, site.root / "second")
    site.edit("environment.yml", "- trainer", "- trainer\n      - late")
    site.accelenv("lock")
    first.init_as_released()
    lock = TargetFolder(site.envs).lock("tiny", PLATFORM)
    site.edit("environment.yml", "- late", "")
    site.accelenv("lock")
    shutil.copytree(first.folder, second.folder, dirs_exist_ok=True)
    prefix = install(first)
    assert prefix.name == f"tiny-{lock.digest[:12]}"
    shutil.rmtree(site.home / "owners")  # which the release didn't write
    site.mirror.requests.clear()
    assert second.python("import sys, late; print(sys.prefix)") == str(prefix)
    assert first.python("import sys, late; print(sys.prefix)") != str(prefix)
    assert site.mirror.requests == []


def test_only_large_binaries_are_shared_and_a_poisoned_cache_reaches_no_new_environment(site):
    contents = {"late/__init__.py": "", "late/words.txt": "word\n" * 100_000, "late/lib.so": "\0" * 500_000}
    add_wheel(site.index, "late", "1.0", files=contents)
    site.edit("environment.yml", "- trainer", "- trainer\n      - late")
    site.accelenv("lock")
    old = site.install()
    shared = [path for path in old.rglob("*") if path.is_file() and path.suffix != ".pyc" and path.stat().st_nlink > 1]
    assert shared in ([old / SITE / "late/lib.so"], [])  # none where the filesystem clones
    assert not any(path.stat().st_mode & 0o222 for path in shared)

    names = ["late/lib.so", "late/words.txt", "engine/__init__.py"]
    locked = [(old / SITE / name).read_bytes() for name in names]
    for name in names:
        (cached,) = (site.home / "cache").rglob(name)
        before = cached.stat()
        cached.chmod(0o644)
        with cached.open("r+") as file:
            file.write("#")
        os.utime(cached, ns=(before.st_atime_ns, before.st_mtime_ns))
    project = Project(site, site.root / "project")
    project.init_as_released()
    new = install(project, "--own-copy")
    assert [(new / SITE / name).read_bytes() for name in names] == locked


def test_package_installed_by_hand_is_listed_and_not_left_behind_in_silence(site):
    for name, version in (("extra", "1.0"), ("late", "1.0")):
        add_wheel(site.index, name, version)
    project = Project(site, site.root / "project")
    project.init()
    prefix = install(project)
    add_wheel(site.index, "helper", "2.0")
    pip_install(site, prefix, "extra", "helper==2.0")
    listed = json.loads(project.accelenv("list", "--json").stdout)
    assert listed["unlocked"] == [
        {"name": "extra", "version": "1.0", "locked_version": None},
        {"name": "helper", "version": "2.0", "locked_version": "1.0"},
    ]
    assert listed["add_command"] == "accelenv add extra==1.0 helper==2.0"
    assert "unlocked, in place of 1.0" in project.accelenv("list").stdout
    assert listed["add_command"] in project.accelenv("add", "late").stderr
    assert "by hand" not in project.accelenv(*shlex.split(listed["add_command"])[1:]).stderr
    assert project.python("import extra, helper; print(helper.__version__)") == "2.0"
    assert json.loads(project.accelenv("list", "--json").stdout)["unlocked"] == []
