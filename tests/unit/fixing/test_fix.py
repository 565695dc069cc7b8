"""`accelenv fix` on the tiny mirror. Where a test names the remedies, the search gets those for its diagnosis."""

import json
import signal
import sys

import pytest

from support.command import Accelenv, snapshot
from support.packages import SITE, add_conda, add_source, add_wheel, source_files
from support.projects import Project

WITH_REMEDIES = """
import json, os
from accelenv.__main__ import main
from accelenv.diagnosis import remedies
from accelenv.model.remedy import Change, Remedy

def judge(log, evidence):
    known = json.loads(os.environ["REMEDIES"])
    found = [Remedy((Change(*each.split(" ", 1)),), f"for {key}") for key in known if key in log for each in known[key]]
    packages = [name for name in ("inner", "outer") if f"/{name}/" in log]
    return remedies.Verdict(found, "packages" if packages else "environment", log.splitlines()[-1], packages)

remedies.judge = judge
main()
"""


@pytest.fixture
def project(site, tmp_path):
    for version, day, names in (("1.0", "2020-01-01", "old = 1"), ("2.0", "2022-01-01", "new = 1")):
        add_wheel(site.index, "shapes", version, files={"shapes/__init__.py": names}, day=day)
    return Project(site, tmp_path / "project")


def start(project, requirements, *code):
    project.write("requirements.txt", *requirements)
    project.accelenv("init", "--target=tiny", "--no-infer")
    project.write("main.py", *code)


def fix(project, *options, remedies=None, **more):
    accelenv = project.site.accelenv
    if remedies is not None:
        accelenv = Accelenv(
            accelenv.variables | {"REMEDIES": json.dumps(remedies)}, [sys.executable, "-c", WITH_REMEDIES]
        )
    return accelenv("fix", *options, "--", "python", "main.py", cwd=project.folder, **more)


def files(project):
    return {name: content for name, content in snapshot(project.folder).items() if not name.startswith(".venv")}


def test_two_causes_are_repaired_and_the_environment_that_passed_is_the_projects(project):
    add_wheel(project.site.index, "pyyaml", "6.0", files={"yaml/__init__.py": ""})
    start(project, ["shapes"], "import sys, yaml", "from shapes import old", "print('in', sys.prefix)")
    fixed = fix(project)
    assert "may run up to 13 times" in fixed.stderr.splitlines()[0]
    assert "pyyaml" in fixed.stdout
    assert project.settings["inferred"] == ["pyyaml", "shapes<2.0"]
    assert '"shapes<2.0", # shapes 2.0 removed' in (project.folder / "pyproject.toml").read_text()
    assert len(project.site.installed()) == 2  # the one before, and this one
    ran = project.accelenv("run", "main.py")
    assert ran.stdout in fixed.stderr
    assert "installing" not in ran.stderr
    assert "nothing to fix" in fix(project).stdout


def test_pin_is_crossed_only_when_told_to_and_a_dry_run_writes_nothing(project):
    start(project, ["shapes==2.0"], "from shapes import old")
    before = files(project)
    assert "shapes==2.0 (requirements.txt, line 1). `--cross-pins`" in fix(project, status=1).stdout
    report = json.loads(fix(project, "--cross-pins", "--dry-run", "--json").stdout)
    assert (report["verdict"], report["written"], report["evidence"]) == ("fixable", False, "hardware")
    assert files(project) == before
    fix(project, "--cross-pins")
    assert project.settings["overrides"] == ["shapes<2.0"]
    assert files(project)["requirements.txt"] == before["requirements.txt"]


def test_remedy_that_fails_earlier_is_backed_out_and_a_needless_one_is_left_out(project):
    code = "import os", "from shapes import new", "os.environ.get('B') or os.environ['A']", "os.environ['B']"
    start(project, ["shapes"], *code)
    remedies = {
        "KeyError: 'A'": ["variable A_TOKEN=x", "add absent", "constrain shapes<2", "variable A=1"],
        "KeyError: 'B'": ["variable B=$CONDA_PREFIX/b"],
    }
    assert "`--rounds` allows more" in fix(project, "--rounds=1", remedies=remedies, status=1).stdout
    told = fix(project, remedies=remedies).stderr
    assert "backing out shapes<2" in told
    assert "may be a secret" in told
    assert project.settings["variables"] == {"B": "$CONDA_PREFIX/b"}
    assert "inferred" not in project.settings
    assert project.python("import os, sys; print(os.environ['B'] == sys.prefix + '/b')") == "True"


def test_search_over_dates_ends_with_a_bound_on_one_package(project):
    index = project.site.index
    add_wheel(index, "outer", "1.0", ["inner"], {"outer/__init__.py": "import inner"}, day="2020-06-01")
    add_wheel(index, "inner", "1.0")
    add_wheel(index, "inner", "2.0", files={"inner/__init__.py": "raise RuntimeError"}, day="2022-01-01")
    start(project, ["outer", "shapes"], "import outer")
    fix(project, remedies={})
    assert project.settings["inferred"] == ["inner<=1.0"]
    assert "as-of" not in project.settings
    assert "shapes==2.0" in project.pins()


def test_date_gives_way_to_a_release_that_came_later(project):
    project.write("requirements.txt", "shapes")
    project.accelenv("init", "--target=tiny", "--no-infer", "--as-of=2021-01-01")
    project.write("main.py", "from shapes import new")
    fix(project, remedies={"ImportError": ["constrain shapes>=2"]})
    assert (project.settings["as-of"], project.settings["inferred"]) == ("2022-01-01", ["shapes>=2"])


def test_failed_build_and_then_a_conda_package_and_a_folder(project):
    site = project.site
    add_source(site.index, "shapes", "3.0")
    add_conda(site.channel, "tool", "1.0", {f"{SITE}/tool.py": ""})
    (site.index / "tiny-backend").rename(site.index / "hidden")  # so that it can't be built
    start(project, ["shapes"], "import tool", "import ops")
    for name, text in source_files("ops", "1.0").items():
        project.write(f"parts/{name}", text)
    remedies = {"can't be built": ["constrain shapes<3"], "'tool'": ["conda tool"], "'ops'": ["build parts"]}
    fix(project, remedies=remedies)
    assert project.settings["inferred"] == ["shapes<3", "ops @ file:parts"]
    assert project.settings["conda"] == ["tool"]


def test_max_steps_ends_the_command_before_it_saves_and_each_run_gets_the_same_input(project):
    optimizer = "class Optimizer:\n    def __init__(self): pass\n    def step(self): print('stepped')"
    project.write("torch/optim/optimizer.py", optimizer)
    project.write("input", "data")
    code = "from torch.optim.optimizer import Optimizer", "assert input() == 'data'", "from shapes import old"
    loop = "try:", "    one = Optimizer()", "    while True: one.step()", "finally:", "    open('saved', 'w')"
    start(project, ["shapes"], *code, *loop)
    with (project.folder / "input").open() as given:
        words = "fix", "--max-steps=3", "--", "sh", "-c", "python main.py && touch evaluated"
        process = project.site.accelenv.start(*words, cwd=project.folder, stdin=given)
        stdout, stderr = process.communicate()
    assert (process.returncode, stderr.count("stepped")) == (0, 3), stderr
    assert "its first 3 step(s)" in stdout
    assert not {"saved", "evaluated"} & set(files(project))


def test_ordinary_bug_interruption_and_refusals_change_nothing(project):
    assert "accelenv init" in project.refuses("fix", "--", "python", status=2)
    start(project, ["shapes"], "from shapes import old", "print(old / 0)")
    project.write("slow.py", "from shapes import old", "import time", "print('waiting')", "time.sleep(600)")
    before = files(project)
    told = fix(project, status=1).stdout
    assert all(each in told for each in ("got further", "shapes<2.0", "ZeroDivisionError"))
    with project.site.accelenv.start("fix", "slow.py", cwd=project.folder) as process:
        assert "waiting\n" in process.stderr
        process.send_signal(signal.SIGTERM)
        assert "Interrupted" in process.communicate()[0]
    assert process.returncode == 1
    assert files(project) == before
    assert len(project.site.installed()) == 1
    project.write("requirements.txt", "shapes<2")
    assert "accelenv lock" in project.refuses("fix", "main.py", status=1)
