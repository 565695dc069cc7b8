"""`run` finds its environment by a digest of the lock's bytes. That must never change what it does."""

import pytest

from support.packages import add_wheel
from support.projects import Project

PREFIX = "import os; print(os.environ['CONDA_PREFIX'])"


def reads_packages(accelenv):
    stderr = accelenv("run", "tiny", "--", "true", variables={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    return "accelenv.model.packages" in stderr


def test_only_the_first_run_reads_the_packages(site, tmp_path):
    (project := Project(site, tmp_path / "project")).init()
    for accelenv in (site.accelenv, project.accelenv):
        assert reads_packages(accelenv)
        assert not reads_packages(accelenv)


def test_relock_takes_effect(site):
    first = site.python(PREFIX)
    add_wheel(site.index, "helper", "2.0")
    site.accelenv("lock", "--upgrade")
    assert first != site.python(PREFIX) == site.python(PREFIX)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("conda.lock", '"format": 1', '"format": 9'), ("../../targets.toml", "format = 1", "format = 9")],
)
def test_edit_of_the_same_length_is_seen(site, name, old, new):
    site.python("pass")
    site.edit(name, old, new)
    assert "upgrade accelenv" in site.accelenv("run", "tiny", "--", "true", status=2).stderr


def test_environment_that_lost_its_receipt_is_installed_again(site):
    prefix = site.python(PREFIX)
    (site.installed()[0] / "accelenv.json").unlink()
    assert site.python(PREFIX) == prefix
