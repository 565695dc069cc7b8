"""What was done by hand in an environment is named when a project leaves it, and saved before it is deleted."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from accelenv.base.errors import MachineCannot
from accelenv.base.home import Home
from accelenv.environments import hand_changes
from accelenv.environments.store import Environment
from support.command import snapshot
from support.packages import SITE, add_wheel, pip_install
from support.projects import Project

EDITS = {
    f"{SITE}/helper/__init__.py": "__version__ = '9.9'\n",  # of the same size
    f"{SITE}/trainer/__init__.py": "origin = 'my fix'\n",
    f"{SITE}/helper/added.py": "mine = True\n",
}


@pytest.fixture
def project(site):
    for name in ("extra", "late"):
        add_wheel(site.index, name, "1.0")
    project = Project(site, site.root / "project")
    project.init()
    return project


def install(project):
    return Path(project.accelenv("install", "tiny").stdout.strip())


def work_in(prefix, site):
    for path, text in EDITS.items():
        before = (prefix / path).stat() if (prefix / path).exists() else None
        (prefix / path).write_text(text)
        if before:  # as `cp -p` does
            os.utime(prefix / path, ns=(before.st_atime_ns, before.st_mtime_ns))
    pip_install(site, prefix, "extra")
    return prefix


def names_the_work(said):
    return all(each in said for each in (*EDITS, "accelenv add extra==1.0"))


def assert_saved(home, said):
    (folder,) = home.glob("undone/*")
    assert str(folder) in said
    assert names_the_work(said)
    saved = {path: text.decode() for path, text in snapshot(folder).items() if ".dist-info/" not in path}
    assert saved == {**EDITS, f"{SITE}/extra/__init__.py": "__version__ = '1.0'\n"}


def run_in(folder, site, **options):
    return site.accelenv("run", "-q", "tiny", "--", "true", cwd=folder, **options).stderr


def test_mere_use_and_a_repair_are_no_changes(site, project):
    prefix = install(project)
    project.python("import trainer, helper, engine")
    (prefix / SITE / "helper/__init__.py").unlink()
    (prefix / SITE / "trainer-1.0.dist-info/RECORD").unlink()
    (prefix / SITE / "trainer/__init__.py").touch()
    assert "by hand" not in project.accelenv("install", "--repair").stderr
    assert not hand_changes.find(Environment(prefix))
    (prefix / "accelenv-wheels.json").unlink()  # which the first release didn't write
    assert "by hand" not in project.accelenv("envs", "remove", "tiny").stderr


def test_an_edit_of_a_conda_package_is_saved(site):
    prefix = site.install()
    (prefix / SITE / "engine/__init__.py").write_text("origin = 'mine'\n")
    site.accelenv("envs", "remove", "tiny")
    assert list(snapshot(site.home / "undone").values()) == [b"origin = 'mine'\n"]


def test_relock_names_the_work_and_prune_saves_it(site, project):
    old = work_in(install(project), site)
    assert names_the_work(project.accelenv("add", "late").stderr)
    said = run_in(project.folder, site)
    assert names_the_work(said)
    assert str(old) in said
    assert run_in(project.folder, site) == ""
    assert_saved(site.home, project.accelenv("envs", "prune", "-q").stderr)
    assert not old.exists()


def test_return_to_an_environment_that_is_there_already(site, project):
    install(project)
    run_in(project.folder, site)
    earlier = {path: path.read_bytes() for path in project.folder.iterdir() if path.is_file()}
    project.accelenv("add", "late")
    work_in(install(project), site)
    shutil.rmtree(project.folder / ".venv")
    for path, content in earlier.items():  # as `git switch` does
        path.write_bytes(content)
    assert names_the_work(run_in(project.folder, site))


@pytest.mark.parametrize("how", ["rename", "rename without .venv", "rename and relock", "copy"])
def test_project_in_a_new_place(site, project, how):
    work_in(install(project), site)
    there = shutil.copytree(project.folder, site.root / "there", symlinks=True)
    if how != "copy":
        shutil.rmtree(project.folder)
    if how == "rename without .venv":
        shutil.rmtree(there / ".venv")
    if how == "rename and relock":
        site.accelenv("add", "late", cwd=there)
    assert run_in(there, site).count("edited or added") == 1
    assert run_in(there, site) == ""


def test_job_without_the_development_packages(site, project):
    project.accelenv("add", "--dev", "late")
    work_in(install(project), site)
    for name, script in (("sbatch", "echo 7"), ("squeue", "")):
        project.write(f"bin/{name}", "#!/bin/sh", script)
        (project.folder / "bin" / name).chmod(0o755)
    variables = {"PATH": f"{project.folder}/bin:{site.accelenv.variables['PATH']}"}
    assert names_the_work(project.accelenv("submit", "--scheduler=slurm", "--", "true", variables=variables).stderr)
    assert run_in(project.folder, site) == ""


@pytest.mark.parametrize("how", ["remove", "as released", "lost receipt", "moved home", "repair"])
def test_every_deletion_saves_the_work(site, project, how):
    prefix, home = install(project), site.home
    if how == "as released":
        note = prefix / "accelenv-wheels.json"
        note.write_text(json.dumps({k: v for k, v in json.loads(note.read_text()).items() if k != "contents"}))
    work_in(prefix, site)
    if how == "lost receipt":
        (prefix / "accelenv.json").unlink()
        said = run_in(project.folder, site)
    elif how == "moved home":
        home = home.rename(site.root / "new home")
        said = run_in(project.folder, site, variables={"ACCELENV_HOME": home})
    elif how == "repair":
        (prefix / SITE / "extra/__init__.py").write_text("edited = True\n")
        project.accelenv("install", "--repair")
        assert b"edited = True\n" in snapshot(home / "undone").values()
        return
    else:
        said = project.accelenv("envs", "remove", "tiny").stderr
    assert_saved(home, said)


def test_fork_under_the_locked_version_and_loosened_metadata(site, project):
    prefix = install(project)
    metadata = prefix / SITE / "trainer-1.0.dist-info/METADATA"
    metadata.write_text(metadata.read_text().replace("engine>=1", "engine"))
    add_wheel(site.root / "forks", "helper", "1.0", files={"helper/__init__.py": "fork = True\n"})
    pip_install(site, prefix, "--reinstall", *site.root.glob("forks/helper/*.whl"))
    changes = hand_changes.find(Environment(prefix))
    assert (changes.files, [each.name for each in changes.packages]) == (
        [str(metadata.relative_to(prefix))],
        ["helper"],
    )
    project.accelenv("install")
    assert [each["name"] for each in json.loads(project.accelenv("list", "--json").stdout)["unlocked"]] == ["helper"]
    assert "installed helper 1.0" in project.accelenv("add", "late").stderr
    project.accelenv("remove", "late")
    project.accelenv("install", "--repair")
    assert project.python("import helper; print(helper.__version__)") == "1.0"
    assert b"fork = True\n" in snapshot(site.home / "undone").values()


def test_no_room_for_the_copy(site, project, monkeypatch):
    environment = Environment(work_in(install(project), site))
    found, keep = hand_changes.find(environment), hand_changes.keep

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(hand_changes, "keep", full)
    with pytest.raises(MachineCannot, match="so it is still there"):
        hand_changes.discard(environment, Home(site.home))
    assert hand_changes.find(environment) == found
    assert not environment.python.exists()
    monkeypatch.setattr(hand_changes, "keep", keep)
    assert_saved(site.home, project.accelenv("envs", "prune").stderr)
