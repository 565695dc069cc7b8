"""`submit --snapshot` and `rerun` on the real Slurm, with a tiny environment."""

import os
import subprocess
import time
from pathlib import Path

import pytest
from unit.conftest import locked_once, site  # noqa: F401

from support.jobs import received, ticket, wait_until
from support.packages import add_wheel
from support.projects import Project


@pytest.fixture
def project(site, tmp_path):  # noqa: F811
    if "TESTBED" not in os.environ:
        pytest.exit("These tests submit jobs, so they run only on the test bed: scripts/nox -s cluster", 2)
    site.accelenv.variables["SLURM_CONF"] = os.environ["SLURM_CONF"]
    return Project(site, tmp_path / "project")


def test_a_job_that_waits_runs_the_old_code_also_after_a_requeue(project):
    project.write("words.py", "WORD = 'old'")
    project.write(
        "train.py",
        "import json, os, words",
        "print('GOT', json.dumps(['old', words.WORD]))",
        "if os.environ['ACCELENV_RESTARTS'] == '0': raise SystemExit(75)",
        "open('finished', 'w').close()",
    )
    flags = ["--snapshot", "--directive=--hold", "--resume", "--time=20m"]
    job = ticket(project.accelenv("submit", "tiny", *flags, "--", "python", "train.py").stdout)

    def has_finished():
        # Slurm delays a requeued job by minutes. But it kills one that starts in the second of its requeue.
        subprocess.run(["scontrol", "update", f"JobId={job['job']}", "StartTime=now+2"], capture_output=True)
        time.sleep(5)
        return (project.folder / "finished").exists()

    try:
        project.write("train.py", "print('GOT [\"new\"]'); open('finished', 'w').close()")
        project.write("words.py", "WORD = 'new'")
        subprocess.run(["scontrol", "release", job["job"]], check=True)
        wait_until(has_finished)
    finally:
        subprocess.run(job["cancel"].split(), capture_output=True)
    assert received(Path(job["log"]).read_text()) == [["old", "old"]] * 2


def test_rerun_after_a_relock_and_a_prune_has_the_first_packages(project):
    command = ["--wait", "--", "python", "-c", "import extra; print('GOT', [float(extra.__version__)])"]
    add_wheel(project.site.index, "extra", "1.0")
    add_wheel(project.site.index, "extra", "2.0")
    project.init_as_released()
    project.accelenv("add", "extra==1.0")
    first = project.accelenv("submit", "tiny", *command).stdout
    [environment] = project.site.installed()

    project.accelenv("add", "extra==2.0")
    project.accelenv("envs", "prune")
    assert not environment.exists()

    again = project.accelenv("rerun", "--wait", ticket(first)["job"]).stdout
    assert received(first) == received(again) == [[1.0]]
    assert project.python("import extra; print(extra.__version__)") == "2.0"
