"""A read-only site store, and projects' layers over it."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import accelenv
from accelenv.base import resources
from accelenv.base.textfiles import read_toml
from support import packages
from support.command import Accelenv, snapshot
from support.packages import SITE, add_conda, add_wheel
from support.projects import Project

VERSIONS = "import importlib.metadata as m; print(sorted(f'{d.name} {d.version}' for d in m.distributions()))"
TOOL = {
    "trainer/__init__.py": "import helper\ndef main(): print(helper.__version__)\n",
    "trainer/rarely_used.py": "",
    "trainer-1.1.dist-info/entry_points.txt": "[console_scripts]\ntrain = trainer:main\n",
}


def fill(site, folder):
    """As an administrator with a strict umask."""
    add_wheel(site.index, "trainer", "1.1", requires=["engine>=1", "helper"], files=TOOL)
    site.edit("environment.yml", "- trainer", "- trainer==1.1")
    site.accelenv("lock")
    prefix = Path(site.accelenv("site", "install", "tiny", "--folder", folder, umask=0o077).stdout.strip())
    site.accelenv.variables["ACCELENV_SITE"] = str(folder)
    add_wheel(site.index, "helper", "2.0")
    add_wheel(site.index, "plugin", "1.0", files={"trainer/plugin.py": "name = 'plugin'\n"})
    site.mirror.requests.clear()
    return prefix


@pytest.fixture
def offered(site, tmp_path):
    return fill(site, tmp_path / "site store")


def project_with(site, folder, *requirements):
    project = Project(site, folder)
    project.write("requirements.txt", *requirements)
    project.init()
    return project


def test_a_target_runs_from_the_store_and_nothing_of_the_users_changes_it(site, offered, tmp_path):
    before = snapshot(offered)
    assert site.python("import sys, trainer.rarely_used; print(sys.prefix)") == str(offered)
    assert site.install("--repair") == offered
    assert (site.installed(), site.mirror.requests) == ([], [])
    assert [each["path"] for each in json.loads(site.accelenv("envs", "--json").stdout)["site"]] == [str(offered)]
    assert "site's administrator" in site.accelenv.refuses("envs", "remove", "tiny", status=2)
    site.accelenv("envs", "prune", "--cache")
    assert snapshot(offered) == before  # no bytecode was missing, either
    job = site.accelenv("submit", "tiny", "--scheduler=slurm", "--dry-run", "--", "true", cwd=tmp_path).stdout
    assert str(offered) in job


def test_a_layer_has_exactly_its_locks_packages(site, offered, tmp_path):
    project = project_with(site, tmp_path / "project", "trainer", "helper==2.0", "plugin")
    before = snapshot(offered)
    site.mirror.requests.clear()
    assert project.python(VERSIONS) == "['engine 1.0', 'helper 2.0', 'plugin 1.0', 'trainer 1.1']"
    assert not site.mirror.downloads("trainer") + site.mirror.downloads("python") + site.mirror.downloads("engine")
    assert project.accelenv("run", "tiny", "--", "train").stdout == "2.0\n"  # the site's script, the layer's helper
    assert project.python("import trainer.plugin as p, trainer.rarely_used; print(p.name)") == "plugin"
    assert project.python("import os; print(os.environ['ENGINE_DATA'])") == f"{offered}/share"
    (layer,) = site.installed()
    (layer / SITE / "helper/__init__.py").unlink()
    (layer / "bin/train").unlink()
    project.accelenv("install", "tiny", "--repair")
    assert project.accelenv("run", "tiny", "--", "train").stdout == "2.0\n"
    project.accelenv("envs", "remove", layer.name)
    assert snapshot(offered) == before


def test_a_lock_that_cant_be_layered_is_installed_whole_from_the_sites_cache(site, offered, tmp_path):
    add_conda(site.channel, "tool", "1.0", {"bin/tool": "#!/bin/sh\n"})
    project = project_with(site, tmp_path / "project", "trainer")
    said = project.accelenv("add", "--conda", "tool").stderr
    project.accelenv("envs", "prune", "--cache")
    site.mirror.requests.clear()
    said += project.accelenv("install", "tiny", "-q").stderr
    assert "can't be layered" in said
    assert "tool 1.0" in said
    assert [path for path in site.mirror.downloads("") if "tool" not in path] == []
    shutil.rmtree(tmp_path / "site store")
    assert project.python("import trainer; trainer.main()") == "1.0"
    assert all(path.exists() for path in (site.home / "cache").rglob("*"))


def test_a_layer_that_loses_its_site_keeps_what_was_added_by_hand(site, offered, tmp_path):
    project = project_with(site, tmp_path / "project", "trainer")
    packages.pip_install(site, Path(project.accelenv("install").stdout.strip()), "plugin")
    shutil.rmtree(offered)
    assert "plugin 1.0" in project.accelenv("install").stderr
    assert list(site.home.glob(f"undone/*/{SITE}/trainer/plugin.py"))


def readable_by_all(folder):
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink() and entry.stat().st_mode & 0o001:
            yield from readable_by_all(entry)
        elif entry.is_file() and entry.stat().st_mode & 0o004:
            yield entry


@pytest.mark.parametrize("umask", [0, 0o077])
def test_no_token_is_readable_and_a_user_without_it_borrows_the_packages(site, tmp_path, umask):
    store = tmp_path / "store"
    (site.mirror.folder / "opensesame").symlink_to(".")  # nothing about it looks like a token
    url = f"{site.mirror.url}/opensesame"
    options = {"variables": {"CONDA_CHANNEL_ALIAS": url, "PIP_INDEX_URL": f"{url}/simple"}, "umask": umask}
    arguments = "site", "install", "tiny", "--folder", store

    def leaks():
        return [path for path in readable_by_all(store) if b"opensesame" in path.read_bytes()]

    site.mirror.drops = "pyengine"
    site.accelenv.refuses(*arguments, status=3, **options)
    assert leaks() == []
    site.mirror.drops = None
    site.accelenv(*arguments, **options)
    assert leaks() == []
    (store / "cache/uv/listing").write_text(url)
    subprocess.run(["chmod", "-R", "a+rX", store], check=True)  # as the first release left it
    site.accelenv(*arguments, **options)
    assert leaks() == []
    assert len([path for path in readable_by_all(store) if path.suffix == ".whl"]) == 2

    add_conda(site.channel, "tool", "1.0", {"bin/tool": "#!/bin/sh\n"})
    site.edit("environment.yml", "- pyengine", "- pyengine\n  - tool")
    site.accelenv("lock")
    site.mirror.requests.clear()
    site.install(variables={"ACCELENV_SITE": store})
    assert [path for path in site.mirror.requests if "tool" not in path] == []


def test_a_store_that_is_damaged_away_or_emptied(site, offered, tmp_path):
    project = project_with(site, tmp_path / "project", "trainer", "plugin")
    project.accelenv("install", "tiny")
    (offered / SITE / "trainer/rarely_used.py").unlink()
    for refuses in (site.accelenv.refuses, project.refuses):
        assert "site install tiny --repair" in refuses("install", "tiny", status=1)
    site.accelenv("site", "install", "tiny", "--repair")
    project.accelenv("install", "tiny")

    (tmp_path / "site store").rename(tmp_path / "away")
    for refuses in (site.accelenv.refuses, project.refuses):
        assert "mounted" in refuses("run", "tiny", "--", "true", status=3)
    (tmp_path / "away").rename(tmp_path / "site store")

    shutil.rmtree(offered)
    finished = project.accelenv("run", "-q", "tiny", "--", "train")
    assert finished.stdout == "1.0\n"
    assert "is gone" in finished.stderr


def copy_of_accelenv(python, folder):
    """Root's Python and checkout may be closed to others, so they get a copy that runs on the system's Python."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    source = Path(accelenv.__file__).parent
    for package in (source, source.with_name("accelenv_guest")):
        shutil.copytree(package, folder / SITE / package.name)
    waiting, copied = list(read_toml(resources.DATA / "pyproject.toml")["project"]["dependencies"]), set()
    for requirement in map(Requirement, waiting):
        if requirement.name not in copied and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            copied.add(requirement.name)
            distribution = importlib.metadata.distribution(requirement.name)
            waiting += distribution.requires or []
            for file in distribution.files:
                if file.suffix != ".pyc":
                    copy = Path(os.path.normpath(folder / SITE / file))
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file.locate(), copy)
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    return folder / "bin/python"


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root, to become another user")
def test_an_unprivileged_user_runs_from_a_store_that_is_read_only(site, monkeypatch):
    python = f"/usr/bin/python{packages.PYTHON}"
    if not os.path.exists(python):
        pytest.skip(f"there is no {python}")
    monkeypatch.setattr(sys, "_base_executable", python)
    packages.add_python(site.channel)
    for lock in site.folder.glob("*.lock"):
        lock.unlink()
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        top, home = Path(name), Path(name, "user")
        top.chmod(0o755)
        fill(site, top / "store")
        shutil.copytree(site.envs, top / "envs")
        home.mkdir()
        project_with(site, home / "project", "trainer", "helper==2.0")
        subprocess.run(["chmod", "-R", "a+rX", top / "envs"], check=True)
        subprocess.run(["chown", "-R", "65534:65534", home], check=True)
        become = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        settings = {"HOME": home, "ACCELENV_HOME": home / "own", "ACCELENV_ENVS": top / "envs", "PATH": os.defpath}
        program = [*become, copy_of_accelenv(python, top / "program"), "-m", "accelenv"]
        user = Accelenv(site.accelenv.variables | settings, program)
        site.mirror.requests.clear()

        assert user("run", "tiny", "--", "train", cwd=home).stdout == "1.0\n"
        assert len(list((home / "own").rglob("*"))) < 10
        assert not site.mirror.requests
        wrong = ["find", top / "store/envs", "!", "-readable", "-o", "-writable"]
        assert user("run", "tiny", "--", *wrong, cwd=home).stdout == ""
        assert user("run", "tiny", "--", "train", cwd=home / "project").stdout == "2.0\n"
        assert [path.rpartition("/")[2] for path in site.mirror.downloads("")] == ["helper-2.0-py3-none-any.whl"]
        assert "administrator" in user.refuses("site", "install", "tiny", status=3, cwd=home)


def test_a_layer_that_loses_its_base_gives_up_only_what_was_done_by_hand(site, offered, tmp_path):
    project = project_with(site, tmp_path / "project", "trainer", "helper==2.0", "plugin")
    layer = Path(project.accelenv("install", "tiny").stdout.strip())
    project.accelenv("install", "tiny", "--repair")
    (layer / SITE / "trainer/plugin.py").write_text("name = 'mine'\n")
    shutil.rmtree(offered)
    project.accelenv("install", "tiny")
    assert list(snapshot(site.home / "undone").values()) == [b"name = 'mine'\n"]
