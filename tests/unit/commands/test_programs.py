"""Commands without `--`, tasks, `--env-file`, `--with`, and scripts that state their own packages."""

import json
import os
import sys
from unittest.mock import Mock

import pytest

from accelenv.base.errors import BadInput
from accelenv.commands import run
from accelenv.commands.program import Program
from accelenv.project.workspace import Workspace
from accelenv.repository import script as scripts
from accelenv.runtimes.images.options import ContainerOptions
from support.command import snapshot
from support.jobs import AWKWARD, ECHO, received
from support.packages import add_wheel, source_files
from support.projects import Project

VERSIONS = """
import importlib.metadata as m
print(*sorted(f"{each.name}-{each.version}" for each in m.distributions() if each.name not in ("engine", "my-work")))
"""
HEAVY = {"click", "dataclasses", "yaml", "rich", "rattler", "packaging", "subprocess"}


def script(*metadata, code=VERSIONS):
    return "# /// script", *(f"# {line}" for line in metadata), "# ///", code


def imported_by(project, *words):
    stderr = project.accelenv(*words, variables={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    return {line.rpartition("|")[2].strip() for line in stderr.splitlines()}


def add_tasks(project, *lines):
    with (project.folder / "pyproject.toml").open("a") as file:
        file.write("\n".join(["\n[tool.accelenv.tasks]", *lines, ""]))


@pytest.fixture
def folder(site, tmp_path):
    for name in ("plots", "tables"):
        add_wheel(site.index, name, "1.0", requires=["helper"])
    made = Project(site, tmp_path / "my work")
    made.write("versions.py", VERSIONS)
    made.write("echo.py", ECHO)
    return made


@pytest.fixture
def project(folder):
    folder.init()
    return folder


def test_options_after_the_command_are_its_own(project):
    own = ["-q", "--device", "cuda", "--with", "x", "-h", "tiny"]
    for start in (["echo.py"], ["tiny", "echo.py"], ["--device", "cpu", "tiny", "-q", "python", "echo.py"]):
        assert received(project.accelenv("run", *start, *own).stdout) == [[str(project.folder), *own]]
    assert received(project.accelenv("run", "echo.py", "--", "-x").stdout)[0][1:] == ["--", "-x"]
    assert received(project.accelenv("run", "python", "echo.py", "--", "-x").stdout)[0][1:] == ["--", "-x"]
    for start in (["tinny"], ["tinny", "--native"], ["tinny", "--image", "--mount", "."]):
        assert "no target 'tinny'" in project.refuses("run", *start, "--", "python", status=2)
    assert not imported_by(project, "run", "echo.py", "--lr", "3") & HEAVY


def test_target_that_the_project_lacks_is_no_command(shipped, tmp_path):
    (folder := tmp_path / "project").mkdir()
    shipped("init", "--target=cpu", cwd=folder)
    assert "no target 'cuda'" in shipped.refuses("run", "cuda", "python", status=2, cwd=folder)


def test_tasks_start_at_the_top_and_take_arguments_as_text(project):
    lock = (project.folder / "accelenv.lock").read_text()
    add_tasks(
        project,
        "plain = \"echo.py 'a b'\"",
        'listed = ["python", "echo.py", "$HOME"]',
        'chained = "true && python echo.py $WORD"',
        'failing = "false\\npython echo.py"',
        'remarked = "python echo.py # why"',
        "broken = 3",
    )
    (below := project.folder / "below").mkdir()
    for task, first in (("plain", "a b"), ("listed", "$HOME"), ("chained", "set")):
        output = project.accelenv("run", task, *AWKWARD, cwd=below, variables={"WORD": "set"}).stdout
        assert received(output) == [[str(project.folder), first, *AWKWARD]]
    assert project.accelenv("run", "failing", status=1).stdout == ""
    assert "takes no arguments" in project.refuses("run", "remarked", "x", status=2)
    assert "is not a command" in project.refuses("run", "broken", status=2)
    assert not imported_by(project, "run", "plain") & HEAVY
    project.accelenv("lock", "--check")
    project.accelenv("lock")
    assert "echo.py" not in lock + (project.folder / "accelenv.lock").read_text()


def test_env_file_gives_way_to_the_shell_and_steers_the_run(project):
    project.write(".env", "A=file", "B=file", "KERAS_BACKEND=jax")
    words = "run", "--env-file", ".env", "sh", "-c", "echo $A $B $KERAS_BACKEND"
    assert project.accelenv(*words, variables={"B": "shell"}).stdout == "file shell jax\n"
    assert "absent" in project.refuses("run", "--env-file=absent", "true", status=2)


def test_with_keeps_the_projects_versions_and_leaves_it_alone(project, site):
    project.accelenv("add", "plots==1.0")
    usual = project.accelenv("run", "versions.py").stdout
    for name in ("helper", "plots"):
        add_wheel(site.index, name, "2.0")
    before, last_used = snapshot(project.folder), [each.readlink() for each in site.home.glob("last-used/*")]
    words = "run", "--with", "tables", "versions.py"
    assert project.accelenv(*words).stdout == "helper-1.0 plots-1.0 tables-1.0 trainer-1.0\n"
    site.mirror.requests.clear()
    assert not imported_by(project, *words) & HEAVY
    assert site.mirror.requests == []
    both = project.accelenv("run", "--with=plots>1,<3,tables", "versions.py").stdout
    assert both == "helper-1.0 plots-2.0 tables-1.0 trainer-1.0\n"
    assert snapshot(project.folder) == before
    assert [each.readlink() for each in site.home.glob("last-used/*")] == last_used
    assert project.accelenv("run", "versions.py").stdout == usual

    project.accelenv("add", "plots==2.0")
    assert "plots-2.0 tables-1.0" in project.accelenv(*words).stdout
    refusal = project.refuses("run", "--with", "absent", "true", status=2)
    assert "absent" in refusal
    assert "--skip" not in refusal
    assert "is not a requirement" in project.refuses("run", "--with", "a=1", "true", status=2)


def test_with_outside_a_project(folder, site):
    for name, text in source_files("mine", "1.0").items():
        folder.write(f"mine/{name}", text)
    before = snapshot(folder.folder)
    assert folder.accelenv("run", "--with=plots", "versions.py").stdout == "helper-1.0 plots-1.0 trainer-1.0\n"
    assert folder.accelenv("run", "versions.py").stdout == "helper-1.0 trainer-1.0\n"
    assert snapshot(folder.folder) == before
    folder.accelenv("run", "--with", "./mine", "python", "-Bc", "import mine; mine.__version__")
    assert len(site.installed()) >= 2
    folder.accelenv("envs", "prune")
    assert [each.name for each in site.installed()] == [site.install().name]
    assert not any(site.home.glob("cache/locks/*"))


def test_script_has_its_own_packages_and_ignores_the_project(project, site):
    project.accelenv("add", "tables")
    project.write("src/own.py")
    code = f"{VERSIONS}import importlib.util, os\nassert not importlib.util.find_spec('own')\n"
    code += "assert 'ACCELENV_PROJECT' not in os.environ"
    project.write("tools/plot.py", *script('dependencies = ["plots"]', code=code))
    (project.folder / "accelenv.lock").write_text("damaged")
    before = snapshot(project.folder)
    assert project.accelenv("run", "tools/plot.py").stdout == "helper-1.0 plots-1.0 trainer-1.0\n"
    assert "tables" in project.accelenv("run", "--with", "tables", "tools/plot.py").stdout
    assert snapshot(project.folder) == before

    add_wheel(site.index, "plots", "2.0")
    project.write("tools/plot.py", *script('dependencies = ["plots"]', code=f"{VERSIONS}# edited"))
    assert not imported_by(project, "run", "tools/plot.py") & HEAVY
    project.write("tools/plot.py", *script('dependencies = ["plots", "tables"]'))
    assert project.accelenv("run", "tools/plot.py").stdout == "helper-1.0 plots-1.0 tables-1.0 trainer-1.0\n"


def test_prune_keeps_a_scripts_environment_while_the_script_exists(folder, site):
    folder.write("plot.py", *script('dependencies = ["plots"]'))
    folder.accelenv("run", "plot.py")
    installed = site.installed()
    folder.accelenv("envs", "prune")
    assert site.installed() == installed
    (folder.folder / "plot.py").unlink()
    folder.accelenv("envs", "prune")
    assert site.installed() == []


def test_scripts_python_and_uv_table_count(folder, site):
    add_wheel(site.mirror.folder / "private", "plots", "0.5")
    wheel = add_wheel(folder.folder / "wheels", "tables", "0.7")
    folder.write(
        "tools/plot.py",
        *script(
            'dependencies = ["plots", "tables"]',
            "[tool.uv.sources]",
            'plots = {index = "ours"}',
            f'tables = {{path = "../wheels/tables/{wheel.name}"}}',
            "[[tool.uv.index]]",
            'name = "ours"',
            f'url = "{site.mirror.url}/private"',
            "explicit = true",
        ),
    )
    assert "plots-0.5 tables-0.7" in folder.accelenv("run", "tools/plot.py").stdout
    folder.write("old.py", "#!/usr/bin/env python", *script('requires-python = "<3"'))
    assert "\nold.py, line 3" in folder.refuses("run", "old.py", status=2)
    folder.write("typo.py", *script('dependences = ["plots"]'))
    assert "unknown key 'dependences'" in folder.refuses("run", "typo.py", status=2)


def test_script_that_names_accelenv_as_its_interpreter(folder):
    folder.write("tool", "#!/usr/bin/env -S accelenv run", *script('dependencies = ["plots"]'))
    assert "plots" in folder.accelenv("run", "./tool").stdout


def test_forms_of_a_scripts_metadata(tmp_path):
    path, text = tmp_path / "a.py", "\n".join(script("dependencies = []", "", "x = '''", "///", "'''", code="# more"))
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert scripts.metadata(path) == "[project]\ndependencies = []\n\nx = '''\n///\n'''\n"
    for bad, problem in (("# /// script\n#x\n# ///", "has no end"), (f"{text}\n\n{text}", "metadata already")):
        path.write_text(bad)
        with pytest.raises(BadInput, match=problem):
            scripts.metadata(path)
    path.write_text("print('# /// script')")
    assert scripts.metadata(path) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a[x,y]>1,<2, b", ["a[x,y]>1,<2", "b"]),
        ("git+https://example.org/a,b@main", ["git+https://example.org/a,b@main"]),
        ("a @ ./b", [f"a @ {os.path.abspath('b')}"]),
    ],
)
def test_forms_of_with(text, expected):
    assert Program.of(Workspace({}), [], [text]).packages == expected


def test_image_takes_no_other_packages(folder):
    folder.write("plot.py", *script())
    assert "python plot.py" in folder.refuses("run", "--image", "plot.py", status=2)
    assert "accelenv add" in folder.refuses("run", "--image", "--with", "plots", "true", status=2)


def test_image_gets_a_files_variables_by_name_and_the_task_as_it_was_given(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("HF_TOKEN=hunter2\nPATH=/mine")
    runtime = Mock(name="OciRuntime")
    monkeypatch.setattr("accelenv.runtimes.oci.OciRuntime", runtime)
    monkeypatch.setattr("accelenv.runtimes.images.engine.find", Mock())
    monkeypatch.setattr("accelenv.base.secrets.watch", Mock())
    run.in_image(Workspace({}), ["test", "-x"], "cpu", None, None, ContainerOptions(), None, (), [f"{tmp_path}/.env"])
    workspace, _, _, options = runtime.call_args.args
    assert (options.flags(workspace.environ), workspace.environ["HF_TOKEN"]) == (["--env=HF_TOKEN"], "hunter2")
    runtime.return_value.run.assert_called_once_with(["test", "-x"])


def test_project_can_follow_a_script(folder):
    folder.write("plot.py", *script('dependencies = ["plots"]'))
    folder.accelenv("init", "--target=tiny", "--from=plot.py")
    assert "plots==1.0" in folder.pins()


def test_simulate_takes_all_three(project, site):
    add_wheel(site.index, "torch", "2.10.0")
    code = "import os, plots; print('GOT', os.environ['A'], 'ACCELENV_SIMULATION' in os.environ)"
    project.write("train.py", code)
    project.write("alone.py", *script('dependencies = ["plots", "torch"]', code=code))
    project.write("below/.env", "A=set")
    add_tasks(project, 'train = "true && python train.py"')
    for words in (["--with=torch,plots", "train"], ["../alone.py"]):
        options = "--env-file=.env", "--report=report.json"
        assert "GOT set True" in project.accelenv("simulate", *options, *words, cwd=project.folder / "below").stdout
        assert json.loads((project.folder / "below/report.json").read_text())
        (project.folder / "below/report.json").unlink()
    assert "--with" in project.refuses("simulate", f"--python={sys.executable}", "--with=plots", "train.py", status=2)
