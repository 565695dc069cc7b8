"""A project's .venv is a real one, and nothing that is done to it reaches the home."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from accelenv.environments.store import Environment
from accelenv.project.workspace import Workspace
from accelenv.runtimes import dot_venv
from support.command import snapshot
from support.packages import SITE, add_wheel
from support.projects import Project

TOOL = {
    "tool/__init__.py": "import engine, mine\ndef main(): print('tool', engine.origin)\n",
    "tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main\n",
}


def install(project, *arguments):
    return Path(project.accelenv("install", "tiny", *arguments).stdout.strip())


@pytest.fixture
def project(site):
    add_wheel(site.index, "tool", "1.0", files=TOOL)
    add_wheel(site.index, "late", "1.0")
    project = Project(site, site.root / "my project")
    project.write("mine.py", "")
    project.init()
    project.accelenv("add", "tool")
    install(project)
    return project


def shell(site, project, script, status=0):
    variables = {"UV": find_uv_bin(), "UV_DEFAULT_INDEX": f"{site.mirror.url}/simple", "UV_CACHE_DIR": site.root / "uv"}
    finished = subprocess.run(
        ["bash", "-ec", script],
        cwd=project.folder,
        env=site.accelenv.variables | variables,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == status, finished.stderr
    return finished.stdout


def test_activating_it_gives_the_packages_and_their_commands(site, project):
    script = ". .venv/bin/activate; cd /; tool; python -c 'import engine, mine, sys; print(sys.prefix)'; deactivate"
    assert shell(site, project, script) == f"tool conda\n{project.folder}/.venv\n"
    project.accelenv("remove", "tool")
    project.python("")
    assert not os.path.lexists(project.folder / ".venv/bin/tool")


def test_a_type_checker_finds_the_packages_without_running_anything(project):
    (path_file,) = (project.folder / ".venv" / SITE).glob("*.pth")
    folders = [Path(line) for line in path_file.read_text().splitlines() if line.startswith("/")]
    for name in ("engine/__init__.py", "tool/__init__.py", "mine.py"):
        assert any((folder / name).exists() for folder in folders), name


@pytest.mark.parametrize(
    "meddling",
    [
        "$UV sync",
        "$UV pip install late engine --no-deps; $UV pip uninstall tool helper",
        "$UV venv --clear --python python3; $UV pip install late",
        "rm -r .venv/",
    ],
)
def test_what_uv_does_to_it_harms_nothing_and_the_next_run_mends_it(site, project, meddling):
    homes = [site.home / "envs", site.home / "bases"]
    before = list(map(snapshot, homes))
    shell(site, project, meddling)
    assert list(map(snapshot, homes)) == before
    assert ("another tool" in project.accelenv("run", "--", "tool").stderr) == ("UV" in meddling)
    assert shell(site, project, ".venv/bin/tool; . .venv/bin/activate; python -c 'import engine'") == "tool conda\n"
    shell(site, project, ".venv/bin/python -c 'import late'", status=1)
    assert len(list((project.folder / ".venv").glob("set-aside/*"))) == ("UV" in meddling)
    assert "another tool" not in project.accelenv("run", "--", "true").stderr


def test_a_program_that_runs_in_it_keeps_its_packages(site, project):
    shell(site, project, "$UV pip install late")
    code = "print(flush=True); input(); import late, tool"
    command = [project.folder / ".venv/bin" / SITE.split("/")[1], "-c", code]
    with subprocess.Popen(
        command, env=site.accelenv.variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as program:
        program.stdout.readline()
        project.python("")
        assert "is needed by" in project.refuses("envs", "remove", "tiny", status=1)
        program.communicate(b"\n")
    assert program.returncode == 0
    assert "late" in project.accelenv("run", "--", "true").stderr


def test_a_uv_venv_that_was_there_first_stays(site):
    project = Project(site, site.root / "project")
    project.init()
    shell(site, project, "$UV venv --python python3")
    before = snapshot(project.folder / ".venv")
    for _ in range(2):
        install(project)
    assert snapshot(project.folder / ".venv") == before


def test_dot_venv_follows_a_relock_and_never_replaces_the_users_own(site):
    def prefix_seen_by(folder):
        command = [
            folder / ".venv/bin/python",
            "-c",
            "import mine, os, helper; print(helper.__file__.partition('/lib/')[0], os.environ['ENGINE_DATA'])",
        ]
        return subprocess.run(command, env=site.accelenv.variables, capture_output=True, text=True).stdout.strip()

    add_wheel(site.index, "late", "1.0")
    project = Project(site, site.root / "it's a $project")
    project.write("mine.py", "")
    project.init()
    first = install(project)
    assert prefix_seen_by(project.folder) == f"{first} {Environment(first).base().prefix}/share"
    project.commit("2024-01-01")
    assert b".venv" not in subprocess.check_output(["git", "ls-files"], cwd=project.folder)
    for change in ("add", "remove"):  # the second leads back to an environment that is there already
        project.accelenv(change, "late")
        prefix = project.python("import sys; print(sys.prefix)")
        assert (prefix == str(first)) == (change == "remove")
        assert prefix_seen_by(project.folder) == f"{prefix} {Environment(first).base().prefix}/share"
    assert prefix_seen_by(shutil.copytree(project.folder, site.root / "copy", symlinks=True)) == ""

    shutil.rmtree(project.folder / ".venv")
    (project.folder / ".venv").symlink_to("nowhere")
    assert ["is your own" in project.accelenv("install").stderr for _ in range(2)] == [True, False]
    assert (project.folder / ".venv").readlink() == Path("nowhere")


def test_dot_venv_stays_with_its_home_until_that_is_gone_or_install_turns_it(site):
    def home_of_dot_venv():
        command = [project.folder / ".venv/bin/python", "-c", "import os; print(os.environ['CONDA_PREFIX'])"]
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
