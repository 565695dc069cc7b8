"""An install takes the very file that the lock names, whatever else the indexes offer and wherever the folders are."""

import re
import shutil

import pytest

from support.packages import SITE, add_source, add_wheel
from support.projects import Project

OTHER = {"helper/__init__.py": "__version__ = 'other'\n"}
VERSION = "import helper; print(helper.__version__)"


def without_hashes(index):
    for page in index.glob("*/index.html"):
        page.write_text(re.sub(r"#sha256=\w+", "", page.read_text()))


def use_wheelhouse(site, variable="PIP_EXTRA_INDEX_URL"):
    """`PIP_INDEX_URL` puts it first, and the lock's own index second."""
    site.accelenv.variables["PIP_EXTRA_INDEX_URL"] = f"{site.mirror.url}/simple"
    site.accelenv.variables[variable] = f"{site.mirror.url}/house"
    return site.mirror.folder / "house"


@pytest.mark.parametrize(
    ("variable", "version", "tag", "has_hashes"),
    [
        ("PIP_EXTRA_INDEX_URL", "1.0", "py3-none-any", True),
        ("PIP_INDEX_URL", "1.0", "py3-none-any", False),
        ("PIP_EXTRA_INDEX_URL", "1.0", "7-py3-none-any", False),
        ("UV_INDEX", "1.0", "py311-none-any", True),
        ("PIP_EXTRA_INDEX_URL", "1.0+site", "py3-none-any", True),
    ],
)
def test_other_build_on_another_index(site, variable, version, tag, has_hashes):
    house = use_wheelhouse(site, variable)
    add_wheel(house, "helper", version, files=OTHER, tag=tag)
    add_wheel(house, "trainer", version, files={"other.py": ""}, tag=tag)
    if not has_hashes:
        without_hashes(house)
        without_hashes(site.index)
    prefix = site.install()
    assert site.python(f"import trainer; {VERSION}") == "1.0"
    assert not list(prefix.glob(f"{SITE}/*/direct_url.json"))
    site.accelenv("envs", "remove", "tiny")
    site.mirror.requests.clear()
    assert site.python(VERSION) == "1.0"
    assert site.mirror.requests == []


def test_warm_cache_that_has_since_seen_a_better_build_installs_offline(site, tmp_path):
    site.install()
    site.accelenv("envs", "remove", "tiny")
    add_wheel(use_wheelhouse(site), "helper", "1.0", files=OTHER, tag="7-py3-none-any")
    project = Project(site, tmp_path / "project")
    project.write("requirements.txt", "helper")
    project.accelenv("init", "--target=tiny", variables={"UV_INDEX_STRATEGY": "unsafe-best-match"})
    site.mirror.requests.clear()
    assert site.python(VERSION) == "1.0"
    assert site.mirror.requests == []


def test_warm_cache_with_other_bytes_under_the_same_name(site):
    first = shutil.copytree(site.root / "envs", site.root / "first")
    kept = shutil.copytree(site.index / "helper", site.root / "kept")
    add_wheel(site.index, "helper", "1.0", files=OTHER)
    (site.folder / "requirements.lock").unlink()
    site.accelenv("lock")
    assert site.python(VERSION) == "other"
    shutil.copytree(kept, site.index / "helper", dirs_exist_ok=True)
    assert site.python(VERSION, variables={"ACCELENV_ENVS": first}) == "1.0"
    assert site.python(VERSION) == "other"


@pytest.mark.parametrize(("tag", "status"), [("py3-none-any", 1), ("7-py3-none-any", 3)])
def test_file_that_no_index_has(site, tag, status):
    shutil.rmtree(site.index / "helper")
    add_wheel(site.index, "helper", "1.0", files=OTHER, tag=tag)
    message = site.accelenv.refuses("install", "tiny", status=status)
    assert "No index has helper-1.0-py3-none-any.whl" in message
    assert f"Only other builds are: helper-1.0-{tag}.whl" in message
    assert "damaged" not in message


def test_source_archive_and_pack_pass_over_namesakes(site, tmp_path):
    add_source(site.index, "parser", "4.9")
    project = Project(site, tmp_path / "project")
    project.write("requirements.txt", "parser", "helper")
    project.init()
    house = use_wheelhouse(site, "PIP_INDEX_URL")
    add_source(house, "parser", "4.9", requires=["altered"])
    add_wheel(house, "helper", "1.0", files=OTHER)
    without_hashes(house)
    project.accelenv("pack", "-o", tmp_path / "a.pack", variables={"ACCELENV_HOME": tmp_path / "clean"})
    site.mirror.requests.clear()
    (tmp_path / "there").mkdir()
    there = {"cwd": tmp_path / "there", "variables": {"ACCELENV_HOME": tmp_path / "home #2? %41 [é]"}}
    site.accelenv("install", "--pack", tmp_path / "a.pack", **there)
    assert site.python(f"import parser; {VERSION}", **there) == "1.0"
    assert site.mirror.requests == []


def test_odd_characters_in_every_folder(site, tmp_path):
    odd = "run#2? %41 [é]"
    site.accelenv.variables["ACCELENV_HOME"] = tmp_path / f"home {odd}"
    add_source(site.index, "parser", "4.9")
    project = Project(site, tmp_path / odd)
    local = add_wheel(project.folder / odd, "local", "3.0")
    project.write("requirements.txt", "parser", f"./{local.relative_to(project.folder)}")
    project.init()
    project.accelenv("add", add_wheel(project.folder / odd, "added", "1.0"))
    assert project.python("import added, local, parser; print(local.__version__)") == "3.0"
