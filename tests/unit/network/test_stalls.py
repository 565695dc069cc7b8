"""Every kind of download ends when it stalls, is tried again, and is left alone while it moves."""

import os
import random
import shutil
import socket
import subprocess

import pytest

from accelenv.base import lease
from accelenv.base.errors import SourceUnavailable
from accelenv.base.home import Home
from accelenv.network import stalls
from accelenv.network.connection import Network
from accelenv.network.downloads import Downloads
from accelenv.network.session import Session, whole
from accelenv.network.sources import Sources
from accelenv.runtimes.publishing.registry import Registry
from accelenv.tools import cloning
from support.packages import add_conda, add_source, add_wheel
from support.projects import Project

QUICK = {stalls.VARIABLE: "1"}
ALWAYS = 50


@pytest.fixture
def held(tmp_path):
    with lease.hold(Home(tmp_path / "held")) as held:
        yield held


@pytest.mark.parametrize(
    ("command", "part", "fault", "named"),
    [
        ("install", "pyengine", "half", "pyengine from the conda channel"),
        ("install", "trainer-1.0", "half", "the Python index"),
        ("lock --upgrade", "simple/trainer", "silence", "the Python index"),
        ("lock --upgrade", "repodata", "silence", "the listings from the conda channel"),
    ],
)
def test_lasting_stall_ends_with_its_cause(site, command, part, fault, named):
    site.mirror.faults[part] = [fault] * ALWAYS
    url = site.mirror.url.replace("://", "://me:hunter2@")
    logins = {"CONDA_CHANNEL_ALIAS": url, "PIP_INDEX_URL": f"{url}/simple"}
    stderr = site.accelenv(*command.split(), "tiny", status=3, variables=QUICK | logins).stderr
    assert f"{named} {site.mirror.url}" in stderr.partition("error: ")[2]
    assert "stalled" in stderr
    assert "hunter2" not in stderr
    assert site.installed() == []


def test_faults_that_pass_are_retried(site):
    site.mirror.faults = {"pyengine": ["503", "silence"], "trainer-1.0": ["silence", "half"]}
    variables = QUICK | {"UV_HTTP_RETRIES": "3"}  # which the other tests do without
    assert site.python("import engine, trainer; print(engine.origin)", variables=variables) == "conda"
    assert not any(site.mirror.faults.values())


def test_slow_download_is_not_cut(site):
    noise = random.Random(0).randbytes(30_000).hex()
    add_conda(site.channel, "bulky", "1.0", {"share/bulky": noise})
    add_wheel(site.index, "heavy", "1.0", files={"heavy/data": noise})
    site.edit("environment.yml", "  - pyengine", "  - pyengine\n  - bulky")
    site.edit("environment.yml", "- trainer", "- trainer\n      - heavy")
    site.mirror.faults["bulky"] = ["slow"] * ALWAYS  # locking reads it too, and rattler reports no progress there
    assert "trying again" not in site.accelenv("lock", variables=QUICK).stderr
    site.mirror.faults["heavy-1.0"] = ["slow"] * ALWAYS
    assert "trying again" not in site.accelenv("install", "tiny", variables=QUICK).stderr
    assert len(site.mirror.faults["heavy-1.0"]) == ALWAYS - 1


def test_build_tool_that_is_not_served_is_the_machines_fault(site, tmp_path):
    add_source(site.index, "parser", "4.9")
    project = Project(site, tmp_path / "project")
    project.write("requirements.txt", "parser")
    project.init()
    site.mirror.faults["tiny-backend"] = ["503"] * ALWAYS
    assert "503" in project.refuses("install", status=3)


def test_own_requests_retry_and_leave_a_slow_one_alone(site):
    (site.mirror.folder / "file").write_bytes(content := bytes(16_000))
    site.mirror.faults["file"] = ["drop", "half", "slow"]
    assert Session(Network(stall_seconds=1)).request("GET", f"{site.mirror.url}/file", whole).content == content


def test_archive_that_stalls_is_named_without_its_signature(site, held):
    (site.mirror.folder / "a.tar.gz").write_bytes(bytes(500))
    site.mirror.faults["a.tar.gz"] = ["503", "drop", "silence"]
    with pytest.raises(SourceUnavailable, match=r"/a\.tar\.gz in 3 tries: it stalled"):
        Downloads(held, Sources.from_settings(QUICK | {"PIP_CONFIG_FILE": os.devnull})).file(
            f"{site.mirror.url}/a.tar.gz?sig=1"
        )


def test_git_is_tried_again(site, held, tmp_path):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-C", site.mirror.folder]
    for words in ("init -q tool", "-C tool commit -q --allow-empty -m first", "-C tool update-server-info"):
        subprocess.run([*git, *words.split()], check=True)
    site.mirror.faults["info/refs"] = ["silence", "503"]
    sources = Sources.from_settings(site.accelenv.variables | QUICK)
    assert len(cloning.checkout(held, sources, f"{site.mirror.url}/tool/.git", "")[1]) == 40
    assert site.mirror.faults["info/refs"] == []


@pytest.mark.skipif(not shutil.which("ssh"), reason="not run: needs ssh")
def test_git_gives_up_on_a_silent_ssh_server(site, held):
    sources = Sources.from_settings(site.accelenv.variables | QUICK)
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(SourceUnavailable, match="in 3 tries"):
        cloning.checkout(held, sources, f"ssh://127.0.0.1:{server.getsockname()[1]}/tool", "")


def test_registry_call_is_tried_again(site):
    (site.mirror.folder / "v2/team/manifests").mkdir(parents=True)
    (site.mirror.folder / "v2/team/manifests/tag").write_text('{"schemaVersion": 2}')
    site.mirror.faults["manifests"] = ["half", "503"]
    assert Registry(f"{site.mirror.url}/team", QUICK).manifest("tag")[1] == {"schemaVersion": 2}


@pytest.mark.parametrize("value", ["soon", "0", "nan"])
def test_bad_limit_is_refused(site, value):
    assert stalls.VARIABLE in site.accelenv.refuses("install", "tiny", status=2, variables={stalls.VARIABLE: value})
