"""What is installed or edited in one project's environment reaches nobody else."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from accelenv.environments.store import Environment
from accelenv.project.target_folder import TargetFolder
from accelenv.project.workspace import Workspace
from accelenv.runtimes import dot_venv
from support.command import snapshot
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
    new = install(project)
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


def test_dot_venv_follows_a_relock_and_never_replaces_the_users_own(site):
    def prefix_seen_by(folder):
        command = [
            folder / ".venv/bin/python",
            "-c",
            "import mine, os, sys; print(sys.prefix, os.environ['ENGINE_DATA'])",
        ]
        return subprocess.run(command, env=site.accelenv.variables, capture_output=True, text=True).stdout.strip()

    add_wheel(site.index, "late", "1.0")
    project = Project(site, site.root / "it's a $project")
    project.write("mine.py", "")
    project.init()
    first = install(project)
    assert prefix_seen_by(project.folder) == f"{first} {first}/share"
    project.commit("2024-01-01")
    assert b".venv" not in subprocess.check_output(["git", "ls-files"], cwd=project.folder)
    for change in ("add", "remove"):  # the second leads back to an environment that is there already
        project.accelenv(change, "late")
        prefix = project.python("import sys; print(sys.prefix)")
        assert (prefix == str(first)) == (change == "remove")
        assert prefix_seen_by(project.folder) == f"{prefix} {prefix}/share"
    assert prefix_seen_by(shutil.copytree(project.folder, site.root / "copy", symlinks=True)) == ""

    shutil.rmtree(project.folder / ".venv")
    (project.folder / ".venv").symlink_to("nowhere")
    assert ["is your own" in project.accelenv("install").stderr for _ in range(2)] == [True, False]
    assert (project.folder / ".venv").readlink() == Path("nowhere")


def test_dot_venv_stays_with_its_home_until_that_is_gone_or_install_turns_it(site):
    def home_of_dot_venv():
        command = [project.folder / ".venv/bin/python", "-c", "import sys; print(sys.prefix)"]
        return Path(subprocess.check_output(command, env=site.accelenv.variables, text=True).strip()).parent.parent

    add_wheel(site.index, "late", "1.0")
    project, second = Project(site, site.root / "project"), {"ACCELENV_HOME": site.root / "second"}
    project.init()
    install(project)
    for _ in range(2):  # the second takes the quick way in
        assert project.python("import sys; print(sys.prefix)", variables=second).startswith(f"{site.root}/second/")
        assert home_of_dot_venv() == site.home
    project.accelenv("add", "late", variables=second)
    project.accelenv("activate", variables=second)
    assert home_of_dot_venv() == site.home
    assert "no longer" in project.accelenv("install", "-q", variables=second).stderr
    assert home_of_dot_venv() == site.root / "second"
    shutil.rmtree(site.root / "second")
    project.python("")
    assert home_of_dot_venv() == site.home


def test_dot_venv_of_another_account_stays_even_where_its_home_cant_be_seen(site, monkeypatch, capsys):
    project = Project(site, site.root / "project")
    project.init()
    environment = Environment(install(project))
    settings = project.folder / ".venv/pyvenv.cfg"
    settings.write_text(settings.read_text().replace(str(site.home), "/on/another/machine"))
    before = snapshot(project.folder)
    workspace = Workspace({name: str(value) for name, value in site.accelenv.variables.items()}, project.folder)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    dot_venv.keep_up(workspace.targets["tiny"], environment, workspace, is_new=True, is_asked=True)
    assert "is another user's" in capsys.readouterr().err
    assert snapshot(project.folder) == before
