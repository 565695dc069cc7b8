"""`tree`, `why`, `outdated`, and upgrading one package."""

import json
import re

import pytest

from support.command import snapshot
from support.packages import add_conda, add_wheel
from support.projects import Project

both_formats = pytest.mark.parametrize("begin", [Project.init, Project.init_as_released], ids=["format 2", "format 1"])


def rows(result):
    return {row["name"]: row for row in json.loads(result.stdout)["packages"]}


def forget_edges(folder):
    for path in folder.rglob("requirements.lock"):
        path.write_text(re.sub(r" +# requires:.*\n", "", path.read_text()))


@pytest.mark.parametrize("target", ["cpu", "cuda"], ids=["from conda", "from a wheel"])
def test_why_mpmath_names_sympy(shipped, target):
    lines = shipped("why", "MPMath", target, "--platform=linux-64").stdout.splitlines()
    assert lines[0].startswith("mpmath ")
    assert "── sympy " in lines[1]
    assert f"asked for by the {target} target" in lines[2]


def test_tree_reads_only_the_lock(site):
    before = snapshot(site.root)
    lines = site.accelenv("tree", "tiny", "--package=Trainer", "--depth=1").stdout.splitlines()
    assert lines == ["trainer 1.0", "├── engine 1.0 (conda's pyengine)", "└── helper 1.0"]
    assert json.loads(site.accelenv("tree", "tiny", "--json").stdout)["roots"] == ["engine", "python", "trainer"]
    assert rows(site.accelenv("why", "pyengine", "tiny", "--json"))["engine"]["required_by"] == ["trainer"]
    assert "Did you mean helper?" in site.accelenv.refuses("why", "helpr", "tiny", status=2)
    assert (snapshot(site.root), site.mirror.requests) == (before, [])


def test_cycles_end(site):
    add_wheel(site.index, "hen", "1.0", requires=["egg"])
    add_wheel(site.index, "egg", "1.0", requires=["hen", "helper", "never; python_version < '3'"])
    (project := Project(site, site.root / "project")).init()
    project.accelenv("add", "hen")
    expected = ["egg 1.0", "└── hen 1.0 (asked for by pyproject.toml, line 5)", "    └── egg 1.0 (*)"]
    assert project.accelenv("why", "egg").stdout.splitlines()[:3] == expected


@pytest.mark.parametrize("in_project", [True, False])
def test_lock_without_edges_gets_them_and_keeps_its_versions(site, in_project):
    forget_edges(site.envs)
    project = Project(site, site.root / "project")
    if in_project:
        project.init_as_released()
    add_wheel(site.index, "helper", "2.0")
    remedy = project.refuses("why", "helper", "tiny", status=1).partition("`accelenv ")[2].partition("`")[0]
    project.accelenv(*remedy.split())
    assert project.accelenv("why", "helper", "tiny").stdout.splitlines()[0] == "helper 1.0"


def test_outdated_tells_what_holds_a_package_and_writes_nothing(site):
    add_wheel(site.index, "trainer", "1.0", requires=["engine>=1", "helper<2", "helper<1.1; extra == 'old'"])
    (site.folder / "requirements.lock").unlink()
    site.accelenv("lock")
    assert site.accelenv("outdated", "tiny").stdout == "Every package is up to date.\n"
    for name, version in (("helper", "2.0"), ("helper", "3.0rc1"), ("trainer", "1.1")):
        add_wheel(site.index, name, version)
    site.add_engine(site.channel, "1.5")
    before = snapshot(site.root)
    found = {
        name: (row["newest"], row["held_by"]) for name, row in rows(site.accelenv("outdated", "tiny", "--json")).items()
    }
    assert found == {"engine": ("1.5", []), "helper": ("2.0", ["trainer needs helper<2"]), "trainer": ("1.1", [])}
    assert snapshot(site.root) == before


@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "CONDA_CHANNEL_ALIAS"])
def test_outdated_is_never_up_to_date_without_an_answer(site, variable):
    site.accelenv.refuses("outdated", "tiny", status=3, variables={variable: f"{site.mirror.url}/nothing"})


@both_formats
def test_upgrading_one_package_leaves_the_rest(site, begin):
    def publish(version):
        for name in ("plots", "tables", "pinned"):
            add_wheel(site.index, name, version)
        for name in ("some_codec", "zipper"):
            add_conda(site.channel, name, version, {f"share/{name}": version})

    publish("1.0")
    begin(project := Project(site, site.root / "project"))
    project.write("more.yml", "dependencies: [some_codec, zipper, {pip: [plots, tables, pinned<2]}]")
    project.accelenv("add", "-r", "more.yml")
    before = project.versions()
    publish("2.0")
    said = project.accelenv("lock", "-P", "Plots", "-P", "some_codec", "-P", "pinned").stdout
    assert project.versions() == before | {"plots": "2.0", "some-codec": "2.0"}
    assert said.count("is held") == 1
    assert re.search(r"pinned is held at 1.0, though 2.0 is out: .*pyproject.toml.* asks for pinned<2", said)
    assert "'nothing' is not in" in project.refuses("lock", "-P", "nothing", status=2)
