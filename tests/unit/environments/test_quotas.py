"""The warning before an install that won't fit. Stand-ins print what each quota tool does."""

import math
from pathlib import Path

import pytest

from accelenv.base.mounts import MountedDisk
from accelenv.environments import preflight

HEADING = "Disk quotas for user ada (uid 1000):\n Filesystem blocks quota limit grace files quota limit grace\n"
GPFS = (
    "mmlsquota:user:HEADER:version:reserved:reserved:filesystemName:quotaType:id:name:blockUsage:blockQuota:"
    "blockLimit:blockInDoubt:blockGrace:filesUsage:filesQuota:filesLimit:filesInDoubt:filesGrace:remarks:filesetname:\n"
    "mmlsquota:user:0:1:::fs1:USR:1000:ada:1:0:0:0:none:1:0:0:0:none::scratch:\n"
    "mmlsquota:user:0:1:::fs1:USR:1000:ada:10:30:40:0:none:5:100:200:0:none::home:\n"
)


def stand_in(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:/usr/bin:/bin"}


@pytest.mark.parametrize(
    ("kind", "program", "output", "expected"),
    [
        ("nfs4", "quota", f"{HEADING}server:/home 10 30 40   5 100 200", (20 * 1024, 95)),
        ("ext4", "quota", f"{HEADING}/dev/sda1 35* 30 40 6days 5 0 200", (0, 195)),
        ("ext4", "quota", "Disk quotas for user ada (uid 1000): none", None),
        ("lustre", "lfs", f"{HEADING}/a/long/name/wraps\n [10] 0 0 - 101* 100 200 6d23h59m", (math.inf, 0)),
        ("gpfs", "mmlsquota", GPFS, (20 * 1024, 95)),
        ("gpfs", "mmlsquota", GPFS.splitlines()[0], None),
    ],
)
def test_each_tool(tmp_path, kind, program, output, expected):
    environ = stand_in(tmp_path, program, f"echo '{output}'; exit 1")
    left = preflight.quota_left(MountedDisk("fs1", Path("/home"), kind), Path("/home/ada"), environ)
    assert (left and left[:2]) == expected


def test_tool_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(preflight, "_SECONDS_TO_ANSWER", 0.1)
    assert preflight.quota_left(MountedDisk(), tmp_path, stand_in(tmp_path, "quota", "exec sleep 600")) is None


def test_install_warns_first_and_names_the_ways_out(site):
    assert "100000 files" in site.accelenv.refuses("install", "tiny", variables={"ACCELENV_QUOTA": "lots"}, status=2)
    said = site.accelenv("install", "tiny", variables={"ACCELENV_QUOTA": "1G, 5 files"}).stderr
    warning = said.partition("installing")[0]
    ways = ("won't fit in your quota", "ACCELENV_HOME", "cpu-torch", "site store", "Apptainer", "prune")
    assert [each for each in ways if each not in warning] == []
    site.accelenv("envs", "remove", "tiny")
    assert "quota" not in site.accelenv("install", "tiny", variables={"ACCELENV_QUOTA": "100,000 files"}).stderr
