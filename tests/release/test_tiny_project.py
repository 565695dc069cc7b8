"""What 581313c stored still works: a project, its environments and jobs, a pack and a site store.

These tests look at what users see, and not at which files hold the locks.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import snapshot

pytestmark = pytest.mark.tiny_environment

PLATFORMS = ("linux-64", "linux-aarch64")
DEV = {"debugger", "linter", "rules"}
TINY = {"python": "3.11.1"} | dict.fromkeys(("engine", "trainer", "helper", "plugin", "codec", *DEV), "1.0")
VERSIONS = {"tiny": TINY, "own": TINY | {"helper": "0.9", "extra": "1.0"}}
# For each target and platform: each package's version, and whether it is only for development.
LOCKED = {
    (target, platform): {name: (version, name in DEV) for name, version in versions.items()}
    for target, versions in VERSIONS.items()
    for platform in PLATFORMS
}
PREFIX = ("--", "python", "-c", "import sys, trainer; print(sys.prefix)")


def printed(accelenv, *arguments):
    return json.loads(accelenv(*arguments, "--json").stdout)


def packages(accelenv, target, platform="linux-64"):
    listed = printed(accelenv, "list", target, "--platform", platform)["packages"]
    return {each["name"]: (each["version"], each["dev"]) for each in listed}


def locked(accelenv):
    return {variant: packages(accelenv, *variant) for variant in LOCKED}


def files_of(project):
    """Those that a user commits."""
    return {name: content for name, content in snapshot(project).items() if not name.startswith(".venv/")}


def environments(home):
    return sorted(home.glob("envs/*"))


def path_from(finished):
    return Path(finished.stdout.strip())


def needs_of(accelenv, job):
    """A job's environment, saved lock and snapshot, if it has one."""
    (found,) = (each for each in printed(accelenv, "jobs")["jobs"] if each["id"] == job)
    paths = found["environment"]["prefix"], found["environment"]["saved_lock"], found["code"]["snapshot"]
    return [Path(each) for each in paths if each]


@pytest.fixture
def run_submitted(accelenv, tmp_path):
    """Runs the script that the stand-in for sbatch was last given, and returns what it prints."""

    def run_submitted():
        script = (tmp_path / "bin/sbatch.script").read_text().strip()
        node = accelenv.variables | {"SLURM_CPUS_ON_NODE": "1", "SLURM_JOB_ID": "4243"}
        finished = subprocess.run(["bash", script], env=node, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    return run_submitted


def change(accelenv, project):
    """New code, and a new version of a package that the jobs use."""
    (project / "train.py").write_text((project / "train.py").read_text().replace("old code", "new code"))
    accelenv("lock", "--upgrade-package", "plugin")
    assert packages(accelenv, "tiny")["plugin"] == ("2.0", False)


def test_project_keeps_its_targets_versions_and_dev_marks(accelenv, tiny_project):
    assert locked(accelenv) == LOCKED
    targets = {each["name"]: each for each in printed(accelenv, "targets")["targets"]}
    assert (list(targets), targets["own"]["summary"]) == (["tiny", "own"], "an older helper")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("run tiny -- python train.py", "old code 1.0 1.0"),
        ("install tiny", "/envs/tiny-"),
        ("install tiny --repair", "/envs/tiny-"),
        ("list own", "extra"),
        ("tree tiny", "codec"),
        ("why codec tiny", "plugin"),
        ("export own --format requirements", "helper==0.9"),
        ("export tiny --format conda-explicit --platform linux-aarch64", "/linux-aarch64/pyengine-1.0-0.tar.bz2"),
        ("export tiny --format environment-yml", "plugin==1.0"),
        ("lock", "unchanged"),
        ("lock --check", "up to date"),
        ("submit own --scheduler slurm -- python train.py", "4243"),
    ],
)
def test_using_the_project_rewrites_and_downloads_nothing(
    accelenv, tiny_project, tiny_home, tiny_mirror, command, expected
):
    before = files_of(tiny_project), environments(tiny_home)
    assert expected in accelenv(*command.split()).stdout
    assert (files_of(tiny_project), environments(tiny_home)) == before
    assert tiny_mirror.downloads("") == []


def test_export_has_the_development_packages_only_if_asked(accelenv, tiny_project):
    for form, package in (("requirements", "rules==1.0"), ("conda-explicit", "debugger-1.0")):
        assert package not in accelenv("export", "tiny", "--format", form).stdout
        assert package in accelenv("export", "tiny", "--format", form, "--dev").stdout


@pytest.mark.parametrize("shipped_target_moved_on", [False, True])
def test_adding_a_package_moves_no_other_version(accelenv, tiny_project, tmp_path, shipped_target_moved_on):
    if shipped_target_moved_on:
        accelenv("lock", "--upgrade", cwd=tmp_path)
    accelenv("add", "newcomer")
    assert locked(accelenv) == {variant: each | {"newcomer": ("2.0", False)} for variant, each in LOCKED.items()}
    accelenv("lock", "--check")


def test_project_still_follows_its_requirements_file(accelenv, tiny_project):
    with (tiny_project / "requirements.txt").open("a") as file:
        file.write("newcomer<2\n")
    accelenv("lock", "--check", status=1)
    accelenv("lock")
    assert locked(accelenv) == {variant: each | {"newcomer": ("1.0", False)} for variant, each in LOCKED.items()}


def test_fresh_checkout_installs_the_locked_versions(accelenv, tiny_project):
    before = files_of(tiny_project)
    assert accelenv("run", "own", "--", "sh", "-c", "python train.py; debugger").stdout == "old code 0.9 1.0\n1.0\n"
    assert files_of(tiny_project) == before


def test_installed_environment_is_found_under_its_name(accelenv, tiny_prefix, tiny_home, tiny_mirror):
    receipt = (tiny_prefix / "accelenv.json").read_text()
    assert path_from(accelenv("run", "tiny", *PREFIX)) == path_from(accelenv("install", "tiny")) == tiny_prefix
    assert accelenv("run", "tiny", "--", "printenv", "ENGINE_DATA").stdout == f"{tiny_prefix}/share\n"
    editors = [Path.cwd() / ".venv/bin/python", "-c", "import plugin; print(plugin.__file__)"]
    imported = path_from(subprocess.run(editors, env=accelenv.variables, capture_output=True, text=True))
    assert imported.is_relative_to(tiny_prefix)
    assert printed(accelenv, "list", "tiny")["unlocked"] == []
    assert ((tiny_prefix / "accelenv.json").read_text(), tiny_mirror.requests) == (receipt, [])


def test_install_puts_back_a_lost_file(accelenv, tiny_prefix):
    (lost,) = tiny_prefix.glob("lib/*/site-packages/plugin/__init__.py")
    lost.unlink()
    assert path_from(accelenv("install", "tiny")) == tiny_prefix
    assert lost.read_text() == "__version__ = '1.0'\n"


def test_prune_elsewhere_knows_the_project_and_spares_its_environments(accelenv, tiny_home, stand_in, tmp_path):
    before = environments(tiny_home)
    stand_in("squeue", "exit 0")
    listed = json.loads(accelenv("envs", "--json", cwd=tmp_path).stdout)["environments"]
    assert {Path(each["path"]): each["state"] for each in listed} == dict.fromkeys(before, "current")
    accelenv("envs", "prune", cwd=tmp_path)
    assert environments(tiny_home) == before


def test_prune_elsewhere_spares_the_environment_of_the_changed_project(accelenv, tiny_prefix, tmp_path):
    accelenv("add", "newcomer")
    new = path_from(accelenv("install", "tiny"))
    accelenv("envs", "prune", cwd=tmp_path)
    assert (tiny_prefix.exists(), new.exists()) == (False, True)


def test_prune_removes_the_environments_of_a_deleted_project(accelenv, tiny_project, tiny_home, stand_in, tmp_path):
    stand_in("squeue", "exit 0")
    shutil.rmtree(tiny_project)
    accelenv("envs", "prune", cwd=tmp_path)
    assert environments(tiny_home) == []


def test_jobs_are_listed(accelenv, tiny_home):
    listed = printed(accelenv, "jobs")
    found = {each["id"]: (each["name"], each["state"], each["environment"]["target"]) for each in listed["jobs"]}
    assert found == {"4241": ("ended", "completed", "own"), "4242": ("train", "pending", "tiny")}
    assert listed["damaged"] == []


def test_prune_spares_what_the_queued_job_needs(accelenv, tiny_project, tiny_home):
    ended, queued = needs_of(accelenv, "4241"), needs_of(accelenv, "4242")
    change(accelenv, tiny_project)
    accelenv("envs", "prune")
    assert environments(tiny_home) == [queued[0]]
    needed = json.loads(next(tiny_home.glob("jobs/train-*/job.json")).read_text())["needs"]
    assert [each for each in (*map(Path, needed), ended[1]) if not each.exists()] == []


@pytest.mark.parametrize("is_removed", [False, True], ids=["installed", "removed"])
@pytest.mark.parametrize("is_changed", [False, True], ids=["unchanged", "changed"])
def test_rerun_has_the_jobs_code_and_packages(
    accelenv, tiny_project, tiny_home, tiny_mirror, stand_in, run_submitted, is_changed, is_removed
):
    stand_in("squeue", "exit 0")
    prefix = needs_of(accelenv, "4242")[0]
    if is_changed:
        change(accelenv, tiny_project)
    if is_removed:
        accelenv("envs", "remove", prefix.name)
    before = files_of(tiny_project)
    tiny_mirror.requests.clear()
    accelenv("rerun", "4242")
    assert run_submitted() == "old code 1.0 1.0\n"
    assert needs_of(accelenv, "4243")[0] == prefix
    assert is_removed or tiny_mirror.requests == []
    assert files_of(tiny_project) == before


def test_rerun_on_the_projects_own_target_after_a_change_and_a_prune(accelenv, tiny_home, run_submitted):
    prefix = needs_of(accelenv, "4241")[0]
    accelenv("lock", "--upgrade-package", "plugin")
    accelenv("envs", "prune")
    assert not prefix.exists()
    accelenv("rerun", "4241")
    assert run_submitted() == "old code 0.9 1.0\n"


def test_rerun_can_take_todays_packages(accelenv, tiny_project, tiny_home, run_submitted):
    change(accelenv, tiny_project)
    accelenv("rerun", "4242", "--current-environment")
    assert run_submitted() == "old code 1.0 2.0\n"


@pytest.mark.parametrize("has_checkout", [False, True])
def test_pack_installs_with_no_network(accelenv, tiny_project, tiny_pack, tiny_mirror, has_checkout):
    before = files_of(tiny_project)
    if not has_checkout:
        for path in list(tiny_project.iterdir()):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    prefix = path_from(accelenv("install", "--pack", tiny_pack))
    assert path_from(accelenv("run", "tiny", *PREFIX)) == prefix
    assert accelenv("run", "tiny", "--", "sh", "-c", "python train.py; debugger").stdout == "old code 1.0 1.0\n1.0\n"
    assert locked(accelenv) == LOCKED
    assert not has_checkout or files_of(tiny_project) == before
    assert tiny_mirror.requests == []


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="not run: `pack` would download its own dependencies")
def test_packing_the_project_rewrites_none_of_it(accelenv, tiny_project, tiny_mirror, tmp_path, monkeypatch):
    before = files_of(tiny_project)
    accelenv("pack", "own", "--include", "train.py", "--output", tmp_path / "new.pack")
    assert files_of(tiny_project) == before
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    accelenv.variables["ACCELENV_HOME"] = str(tmp_path / "another-home")
    tiny_mirror.requests.clear()
    accelenv("install", "--pack", tmp_path / "new.pack")
    assert accelenv("run", "own", "--", "python", "train.py").stdout == "old code 0.9 1.0\n"
    assert tiny_mirror.requests == []


def test_shipped_target_runs_from_the_site_store(accelenv, home, tiny_site, tiny_mirror):
    assert path_from(accelenv("run", "tiny", *PREFIX)) == path_from(accelenv("install", "tiny")) == tiny_site
    assert [each["path"] for each in printed(accelenv, "envs")["site"]] == [str(tiny_site)]
    assert (environments(home), tiny_mirror.requests) == ([], [])


@pytest.mark.parametrize("is_installed", [False, True], ids=["new-layer", "stored-layer"])
def test_project_is_layered_over_the_site_store(
    accelenv, home, tiny_layered_project, tiny_site, tiny_restore, tiny_mirror, is_installed
):
    if is_installed:
        tiny_restore("layer.json", tiny_layered_project)
    before = files_of(tiny_layered_project), snapshot(tiny_site)
    layer = path_from(accelenv("install", "tiny"))
    program = "import plugin, trainer; print(plugin.__file__); print(trainer.__file__)"
    plugin, trainer = accelenv("run", "tiny", "--", "python", "-Bc", program).stdout.splitlines()
    assert Path(plugin).is_relative_to(layer)
    assert Path(trainer).resolve().is_relative_to(tiny_site)
    assert environments(home) == [layer]
    downloaded = {Path(each).name.split("-")[0] for each in tiny_mirror.downloads("")}
    assert downloaded == (set() if is_installed else {"plugin", "codec"})
    assert (files_of(tiny_layered_project), snapshot(tiny_site)) == before


@pytest.mark.parametrize(
    "command",
    ["list tiny", "tree tiny", "why codec tiny", "outdated tiny", "targets", "envs", "jobs", "jobs 4241"],
)
def test_json_keeps_its_keys(accelenv, tiny_home, tiny_site, missing_keys, command):
    assert missing_keys(f"{command}, in the project", accelenv(*command.split(), "--json").stdout) == []
