"""`envs`, `envs remove` and `envs prune`: what they show, what they spare, and that they need no room."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest

from accelenv.base import lease
from accelenv.base.errors import OutOfSpace
from accelenv.base.home import Home
from accelenv.jobs.records import Record
from accelenv.tools.uv import Uv
from support.command import snapshot
from support.packages import SITE, add_wheel
from support.projects import Project

HOLD = "import sys, pathlib; from accelenv.base import lease, home\n"
HOLD += "with lease.hold(home.Home(pathlib.Path(sys.argv[1]))): print(flush=True); input()"


def fill(folder):
    """Use up the blocks, and then the inodes."""
    with pytest.raises(OSError, match="No space"), (folder / "ballast").open("wb", buffering=0) as file:  # noqa: PT012
        while True:
            file.write(bytes(4096))
    for number in range(os.statvfs(folder).f_ffree):
        (folder / f"ballast-{number}").touch()


def listed(site):
    return json.loads(site.accelenv("envs", "--json").stdout)["environments"]


def test_full_disk_with_the_lease_of_a_killed_install(site, small_disk):
    small_disk("size=16m,nr_inodes=3000")
    site.install()
    with subprocess.Popen([sys.executable, "-c", HOLD, site.home], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        fill(site.home)
        pruning = site.accelenv.start("envs", "prune", "--cache")
        assert "waiting for another accelenv" in pruning.stderr.readline()
        holder.send_signal(signal.SIGKILL)
    assert pruning.communicate()[0] == "removed the cache\n"
    (site.home / "ballast").unlink()
    for path in site.home.glob("ballast-*"):
        path.unlink()
    fill(site.home)
    assert (len(listed(site)), site.python("print(1)")) == (1, "1")
    site.accelenv("envs", "remove", "tiny")
    assert site.installed() == []


def test_edit_is_saved_on_a_full_disk(site, small_disk):
    small_disk("size=16m,nr_inodes=3000")
    (site.install() / SITE / "helper/__init__.py").write_text("mine = True\n")
    fill(site.home)
    site.accelenv("envs", "remove", "tiny")
    assert (site.installed(), list(snapshot(site.home / "undone").values())) == ([], [b"mine = True\n"])


def test_holder_without_room_keeps_others_out(site, monkeypatch):
    site.install()
    home = Home(site.home)

    def over_quota(*_, **__):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(lease.filelock.SoftFileLease, "acquire", over_quota)
    with lease.hold_without_room(home):
        other = site.accelenv.start("envs", "remove", "tiny")
        assert "waiting for another accelenv" in other.stderr.readline()
    assert "removed tiny-" in other.communicate()[0]


def test_full_disk_is_not_taken_for_a_broken_python(tmp_path):
    output = "Failed to inspect Python interpreter\n cause: failed to write: No space left on device (os error 28)"
    failure = Uv(lease.Lease(Home(tmp_path), tmp_path, []), Mock())._install_failure(Mock(), [Mock()], output)
    assert isinstance(failure, OutOfSpace)


def test_lease_whose_maker_was_killed_before_writing_it(site):
    site.home.mkdir()
    (site.home / "lease").touch()
    assert site.accelenv("envs", "prune").stdout == "nothing to remove\n"


def test_what_removing_frees_is_what_the_disk_gains(site, small_disk):
    small_disk("size=32m")
    add_wheel(site.index, "big", "1.0", files={"big/core.so": "\0" * 3_000_000})
    site.edit("environment.yml", "- trainer", "- trainer\n      - big")
    site.accelenv("lock")
    site.install()
    (shown,) = listed(site)
    assert shown["frees_bytes"] < 1e6 < 3e6 < shown["frees_bytes_with_cache"]
    before = shutil.disk_usage(site.home).free
    assert "--cache` would free 3 MB more" in site.accelenv("envs", "remove", "tiny").stderr
    assert shutil.disk_usage(site.home).free - before == shown["frees_bytes"]


def test_prune_clears_only_the_kits_and_packages_that_nothing_needs(site):
    site.install()
    (kit,) = site.home.glob("kits/*")
    shutil.copytree(kit, kit.with_name("0" * 12))
    site.add_engine(site.channel, "2.0")
    add_wheel(site.index, "helper", "2.0")
    site.accelenv("lock", "--upgrade")
    site.install()
    said = site.accelenv("envs", "prune").stderr
    assert [each for each in ("1 old job kit", "2 cached packages", "freed ") if each not in said] == []
    assert list(site.home.glob("kits/*")) == [kit]
    assert list(site.home.glob("cache/**/*helper-1.0*")) == list(site.home.glob("cache/conda/pyengine-1*")) == []
    site.accelenv("envs", "remove", "tiny")
    site.accelenv("envs", "prune")
    site.mirror.requests.clear()
    site.install()
    assert site.mirror.downloads("") == []


def test_project_out_of_reach_or_damaged_keeps_its_environment(site, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    project = Project(site, disk / "project")
    project.init()
    project.accelenv("install")
    assert [each["project"] for each in listed(site)] == [str(project.folder)]

    def is_kept():
        return "keeping tiny-" in site.accelenv("envs", "prune").stderr and listed(site)[0]["state"] == "unknown"

    for damage in ("<<<<<<< HEAD\n", ""):
        path = project.folder / "accelenv.lock"
        whole = path.read_text()
        path.write_text(damage)
        assert is_kept()
        path.write_text(whole)
    project.folder.rename(tmp_path / "unmounted")
    assert is_kept()
    (disk / "another project").mkdir()  # so the disk is there, and the project was deleted
    site.accelenv("envs", "prune")
    assert site.installed() == []


@pytest.mark.parametrize("command", [["envs"], ["envs", "prune"], ["envs", "remove", "tiny"]])
def test_scheduler_is_asked_once_and_a_job_that_comes_meanwhile_keeps_its_environment(site, tmp_path, command):
    home = Home(site.home)
    prefixes = [home.environments / f"tiny-{number:012}" for number in range(5)]
    for number, prefix in enumerate(prefixes):
        prefix.mkdir(parents=True)
        record = Record.new("ended", home)
        record.write("slurm", [prefix])
        record.add_id(str(number))
    late = Record(tmp_path / "late")
    late.write("slurm", [prefixes[-1]])
    squeue = tmp_path / "bin/squeue"
    squeue.parent.mkdir()
    squeue.write_text(f"#!/bin/sh\necho >> '{tmp_path}/calls'\nmv '{late.folder}' '{home.jobs}'\n")
    squeue.chmod(0o755)
    variables = {"PATH": f"{squeue.parent}:{site.accelenv.variables['PATH']}"}
    if "remove" in command:
        assert "being submitted" in site.accelenv.refuses(*command, variables=variables, status=1)
    else:
        site.accelenv(*command, variables=variables)
    assert (tmp_path / "calls").read_text() == "\n"
    assert site.installed() == (prefixes[-1:] if "prune" in command else prefixes)
