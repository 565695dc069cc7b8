"""`add --dev`, `add -r`, and what `add` and `remove` print."""

import json
import re
import subprocess

import pytest

from accelenv.project import projects
from accelenv.project.workspace import locks_of
from support import pbs_stand_in
from support.command import snapshot
from support.packages import add_conda, add_wheel
from support.projects import PLATFORM, Project, add_target

both_formats = pytest.mark.parametrize("begin", [Project.init, Project.init_as_released], ids=["format 2", "format 1"])


def lock_of(project):
    return locks_of(projects.at(project.folder)).lock("tiny", PLATFORM)


def job_of(project):
    job = project.accelenv("submit", "tiny", "--scheduler=slurm", "--dry-run", "--", "true")
    return re.search(r"envs/\S+/bin/python", job.stdout)[0], job.stderr


@both_formats
def test_development_packages_stay_out_of_what_is_deployed(site, begin):
    add_wheel(site.index, "plots", "1.0", requires=["shared", "viewer; extra == 'gui'"])
    add_wheel(site.index, "linter", "1.0", requires=["shared", "parser"])
    for name in ("shared", "viewer", "parser"):
        add_wheel(site.index, name, "1.0")
    add_conda(site.channel, "libtrace", "1.0", {"lib/trace": ""})
    add_conda(site.channel, "debugger", "1.0", {"bin/debugger": ""}, depends=["libtrace", "python"])
    begin(project := Project(site, site.root / "project"))
    project.accelenv("add", "plots")
    plain, (plain_python, _) = lock_of(project), job_of(project)

    project.write("dev.yml", "dependencies: [debugger, {pip: [linter, 'plots[gui]']}]")
    assert "+ linter 1.0 (dev)" in project.accelenv("add", "--dev", "-r", "dev.yml").stdout
    listed = json.loads(project.accelenv("list", "--json").stdout)["packages"]
    assert {row["name"] for row in listed if row["dev"]} == {"linter", "parser", "viewer", "debugger", "libtrace"}
    assert "└── parser 1.0 (dev)" in project.accelenv("tree").stdout.replace("├", "└")
    lock = lock_of(project)
    assert lock.without_dev().digest == plain.digest != lock.digest
    assert "linter" not in project.accelenv("export", "tiny", "--format=requirements").stdout
    assert "linter" in project.accelenv("export", "tiny", "--format=requirements", "--dev").stdout
    python, advice = job_of(project)
    assert python == plain_python
    assert "accelenv submit tiny" in advice

    assert "Add `--dev`" in project.refuses("remove", "linter", status=2)
    assert "viewer 1.0 is no longer only for development" in project.accelenv("add", "plots[gui]").stdout
    project.accelenv("remove", "--dev", "linter", "debugger", "plots")
    assert not lock_of(project).has_dev
    assert not any(key.startswith("dev") for key in project.settings)


def test_a_job_lacks_the_development_packages_and_editors_keep_them(site):
    add_wheel(site.index, "linter", "1.0")
    (project := Project(site, site.root / "project")).init()
    project.accelenv("add", "--dev", "linter")
    code = "from importlib.util import find_spec as has; print('GOT', bool(has('trainer')), bool(has('linter')))"
    assert project.python(code) == "GOT True True"
    scheduler = pbs_stand_in.install(site.root / "pbs", "pbs")
    assert (
        "GOT True False"
        in project.accelenv("submit", "tiny", "--wait", "--", "python", "-c", code, variables=scheduler).stdout
    )
    assert subprocess.check_output([project.folder / ".venv/bin/python", "-c", code], text=True) == "GOT True True\n"


@both_formats
def test_each_change_is_told_once(site, begin):
    add_wheel(site.index, "modern", "1.0", requires=["helper>=2", "one", "two"])
    for name in ("one", "two"):
        add_wheel(site.index, name, "1.0")
    add_target(site, "second", [])
    add_wheel(site.index, "helper", "2.0")
    begin(project := Project(site, site.root / "project"), "tiny", "second")
    added = project.accelenv("add", "modern").stdout.splitlines()
    assert added == ["+ modern 1.0", "2 more packages added", "also changed:", "  ~ helper 1.0 -> 2.0"]
    assert project.accelenv("add", "one", "--target=second").stdout == "= one 1.0  [second]\n"
    removed = project.accelenv("remove", "modern").stdout.splitlines()
    assert removed[:2] == ["- modern 1.0", "2 more packages removed"]


def test_a_requirements_file_is_added_whole_or_not_at_all(site):
    for version in ("1.0", "2.0"):
        add_wheel(site.index, "plots", version)
    (project := Project(site, site.root / "project")).init()
    project.write("sub/more.txt", "\ufeff# a comment\r", "-r base.txt\r", "-c limits.txt\r", "not a requirement\r")
    project.write("sub/base.txt", "plots")
    project.write("sub/limits.txt", "plots<2", "other<3")
    before = snapshot(project.folder)
    assert "sub/more.txt, line 4" in project.refuses("add", "-r", "sub/more.txt", status=2)
    assert "no file" in project.refuses("add", "-r", "absent.txt", status=2)
    assert snapshot(project.folder) == before

    project.write("sub/more.txt", "-r base.txt", "-c limits.txt")
    added = site.accelenv("add", "-r", "more.txt", cwd=project.folder / "sub")
    assert (added.stdout, project.dependencies) == ("+ plots 1.0\n", ["plots<2"])
    project.write("sub/limits.txt", "helper<1")
    assert "rules out helper 1.0" in project.refuses("add", "-r", "sub/more.txt", status=2)
