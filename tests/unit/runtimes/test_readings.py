"""`run` remembers what it made of its files. That must never change what it does."""

import json

import pytest

from support.packages import add_wheel
from support.projects import Project

PARSERS = {"tomllib", "tomli", "accelenv.project.conda_lock", "accelenv.project.wheel_lock"}
PREFIX = "import os; print(os.environ['CONDA_PREFIX'])"


def parsers_used(accelenv, **options):
    stderr = accelenv("run", "tiny", "--", "true", variables={"PYTHONPROFILEIMPORTTIME": "1"}, **options).stderr
    return PARSERS & {line.rpartition("|")[2].strip() for line in stderr.splitlines()}


def entries(site):
    return sorted(site.home.glob("cache/readings/*"))


@pytest.fixture
def project(site, tmp_path):
    made = Project(site, tmp_path / "project")
    made.init()
    return made


def test_only_the_first_run_parses(site):
    site.install()
    assert not entries(site)
    assert parsers_used(site.accelenv)
    assert not parsers_used(site.accelenv)


def test_likewise_in_a_project(site, project):
    assert parsers_used(site.accelenv, cwd=project.folder)
    assert not parsers_used(site.accelenv, cwd=project.folder)


def test_a_relock_takes_effect_and_leaves_no_more_entries(site):
    first, before = site.python(PREFIX), entries(site)
    add_wheel(site.index, "helper", "2.0")
    site.accelenv("lock", "--upgrade")
    assert first != site.python(PREFIX) == site.python(PREFIX)
    assert entries(site) == before


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("conda.lock", '"format": 1', '"format": 9'), ("../../targets.toml", "format = 1", "format = 9")],
)
def test_an_edit_of_the_same_length_is_seen(site, name, old, new):
    site.python("pass")
    site.edit(name, old, new)
    assert "upgrade accelenv" in site.accelenv("run", "tiny", "--", "true", status=2).stderr


def test_a_removed_environment_is_installed_again(site):
    prefix = site.python(PREFIX)
    site.accelenv("envs", "remove", "tiny")
    assert site.python(PREFIX) == prefix


def with_another_reading(text):
    entry = json.loads(text)
    return json.dumps(entry | {"reading": "0" * 64 if isinstance(entry["reading"], str) else {}})


@pytest.mark.parametrize("damage", [lambda text: text[:20], lambda text: "[]", with_another_reading])
def test_a_damaged_entry_is_replaced(site, damage):
    prefix = site.python(PREFIX)
    whole = {path: path.read_text() for path in entries(site)}
    for path, text in whole.items():
        path.write_text(damage(text))
    assert site.python(PREFIX) == prefix
    assert whole == {path: path.read_text() for path in entries(site)} != {}


@pytest.mark.parametrize("line", ['index = "https://ann:s3cretPass@pkgs.example.com/simple"', "since = 2026-01-02"])
def test_what_cannot_be_kept_is_parsed_each_time(site, project, line):
    with (project.folder / "pyproject.toml").open("a") as file:
        file.write(f"\n[tool.other]\n{line}\n")
    for _ in range(2):
        assert parsers_used(site.accelenv, cwd=project.folder) & {"tomllib", "tomli"}
    assert entries(site)
    assert not any("s3cretPass" in path.read_text() for path in entries(site))


def test_a_refused_run_writes_nothing(site):
    site.accelenv("run", "tiny", "--backend", "theano", "--", "true", status=2)
    assert not site.home.exists()


def test_emptying_the_cache_removes_them(site):
    site.python("pass")
    site.accelenv("envs", "prune", "--cache")
    assert not entries(site)
