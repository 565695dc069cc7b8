"""Projects' environments are thin layers over bases that they share."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from accelenv.environments.store import Environment
from support.command import snapshot
from support.packages import SITE, add_conda, add_source, add_wheel
from support.projects import Project

TOOL = {
    "tool/__init__.py": "import sys\ndef main(): print(sys.prefix)\n",
    "tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main\n",
}


def install(project, *arguments):
    return Environment(Path(project.accelenv("install", "tiny", *arguments).stdout.strip()))


def project_with(site, name, *requirements):
    project = Project(site, site.root / name)
    project.write("requirements.txt", *requirements)
    project.init()
    return project


def edit(path, text):
    """As root or `sed -i` can, though the file is read-only."""
    path.chmod(0o644)
    path.write_text(text)
    os.utime(path, (time.time() + 2,) * 2)


@pytest.fixture
def pair(site):
    """Two projects. numpy is one of the packages that go into a base."""
    add_wheel(site.index, "numpy", "2.0", files={"numpy/__init__.py": "v = 'locked'\n", "numpy/rare.py": ""})
    return [project_with(site, name, "trainer", "numpy") for name in ("first", "second")]


def test_an_add_links_what_the_project_had_and_leaves_the_old_environment_whole(site):
    add_wheel(site.index, "tool", "1.0", files=TOOL)
    add_wheel(site.index, "late", "1.0")
    project = project_with(site, "project", "trainer", "tool")
    old = install(project)
    before = snapshot(old.prefix / "bin")
    project.accelenv("add", "late")
    new = install(project)
    assert (new.base(), snapshot(old.prefix / "bin")) == (old.base(), before)
    assert (new.prefix / SITE / "tool/__init__.py").samefile(old.prefix / SITE / "tool/__init__.py")
    assert not (old.prefix / SITE / "late").exists()
    project.accelenv("envs", "remove", old.name)
    assert project.accelenv("run", "--", "tool").stdout == f"{new.prefix}\n"
    assert "repair" not in project.accelenv("install", "--repair").stderr
    assert not (site.home / "undone").exists()


def test_an_edited_or_overwritten_file_isnt_taken_into_the_next_environment(site):
    for name in ("headless", "windowed"):
        add_wheel(site.index, name, "1.0", files={"cv/__init__.py": f"kind = {name!r}\n"})
    project = project_with(site, "project", "trainer")
    (install(project).prefix / SITE / "helper/__init__.py").write_text("__version__ = 'mine'\n")
    assert "helper/__init__.py" in project.accelenv("add", "headless").stderr
    assert project.python("import helper; print(helper.__version__)") == "1.0"
    project.accelenv("add", "windowed")
    project.accelenv("remove", project.python("import cv; print(cv.kind)"))
    (left,) = {"headless", "windowed"} & set(project.versions())
    assert project.python("import cv; print(cv.kind)") == left


def test_projects_share_a_read_only_base_that_goes_with_the_last_of_them(site, pair):
    first, second = map(install, pair)
    assert first.base() == second.base()
    assert not (first.base().prefix / SITE / "numpy/__init__.py").stat().st_mode & 0o222
    assert not (first.prefix / SITE / "helper/__init__.py").samefile(second.prefix / SITE / "helper/__init__.py")
    listed = json.loads(site.accelenv("envs", "--json").stdout)["environments"]
    site.accelenv("envs", "remove", first.name)
    site.accelenv("envs", "prune", "--cache")
    assert pair[1].python("import engine, numpy; print(numpy.v)") == "locked"
    (alone,) = json.loads(site.accelenv("envs", "--json").stdout)["environments"]
    assert alone["frees_files"] > max(each["frees_files"] for each in listed) + 10
    site.accelenv("envs", "remove", second.name)
    assert list(site.home.glob("bases/*")) == []


def test_another_version_of_a_bases_wheel_goes_into_the_layer_and_hides_it(site, pair):
    base = install(pair[0]).base()
    add_wheel(site.index, "numpy", "2.1", files={"numpy/__init__.py": "v = 'newer'\n"})
    pair[1].accelenv("add", "numpy==2.1")
    assert install(pair[1]).base() == base
    seen = "import importlib.util as u, numpy; print(numpy.v, bool(u.find_spec('numpy.rare')))"
    assert [each.python(seen) for each in pair] == ["locked True", "newer False"]
    pair[1].accelenv("install", "--repair")
    assert pair[0].python(seen) == "locked True"


def test_a_very_large_projects_wheels_go_into_its_base_but_never_hide_what_they_overwrote(site):
    for name in ("headless", "windowed"):
        add_wheel(site.index, name, "1.0", files={"cv/__init__.py": f"kind = {name!r}\n"})
    add_wheel(site.index, "late", "1.0")
    (site.root / "sitecustomize.py").write_text(
        "import accelenv.environments.bases as b; b._MOST_FILES_OF_A_LAYER = 20"
    )
    project = Project(site, site.root / "project")
    project.init()
    project.accelenv("add", "headless", "windowed")

    def installed():
        return Environment(Path(project.accelenv("install", variables={"PYTHONPATH": site.root}).stdout.strip()))

    base = installed().base()
    assert (base.prefix / SITE / "helper").exists()
    project.accelenv("add", "late")
    assert installed().base() == base
    project.accelenv("remove", project.python("import cv; print(cv.kind)"))
    installed()
    assert project.python("import cv; print(cv.kind)") in project.versions()


def test_a_forced_edit_of_the_base_runs_in_no_project_and_is_kept(site, pair):
    base = install(pair[0]).base()
    assert pair[1].python("import numpy; print(numpy.v)", variables={"PYTHONDONTWRITEBYTECODE": ""}) == "locked"
    os.utime(base.prefix / SITE / "numpy/__init__.py", (time.time() + 2,) * 2)  # as against a scratch disk's purge
    assert "warning" not in pair[1].accelenv("run", "--", "python", "-Bc", "import numpy").stderr
    for name in ("__init__", "rare"):
        edit(base.prefix / SITE / f"numpy/{name}.py", "v = 'edited'\n")
    finished = pair[1].accelenv("run", "--", "python", "-c", "import numpy; print(numpy.v)")
    assert (finished.stdout, "--own-copy" in finished.stderr) == ("locked\n", True)
    assert "ImportError" in pair[1].accelenv("run", "--", "python", "-c", "import numpy.rare", status=1).stderr
    pair[1].accelenv("install", "--repair")
    assert list(snapshot(site.home / "undone").values()) == [b"v = 'edited'\n"] * 2
    assert "warning" not in pair[0].accelenv("run", "--", "python", "-c", "import numpy.rare").stderr


def test_a_poisoned_cache_reaches_no_new_base(site, pair):
    site.install()
    (cached,) = (site.home / "cache").rglob("engine/__init__.py")
    cached.write_text(cached.read_text().replace("conda", "wrong"))
    assert pair[0].python("import engine; print(engine.origin)") == "conda"


def test_an_own_copy_can_be_edited(pair):
    install(pair[1])
    install(pair[0])
    own = install(pair[0], "--own-copy")
    (own.prefix / SITE / "numpy/__init__.py").write_text("v = 'edited'\n")
    assert [each.python("import numpy; print(numpy.v)") for each in pair] == ["edited", "locked"]


def test_a_base_that_was_purged_is_mended_or_made_again(site, pair):
    base = install(pair[0]).base()
    (base.prefix / SITE / "numpy/rare.py").unlink()
    assert pair[1].python("import numpy.rare; print('there')") == "there"
    base.python.unlink()
    assert pair[0].python("import numpy; print(numpy.v)") == "locked"
    shutil.rmtree(base.prefix)
    assert [each.python("import numpy; print(numpy.v)") for each in pair] == ["locked"] * 2


def test_conda_files_are_under_the_prefix_and_wheels_add_nothing_to_the_base(site):
    add_conda(site.channel, "codec", "1.0", {"lib/libcodec.so": "code", "share/man/codec.1": "conda's"})
    add_wheel(site.index, "late", "1.0", files={"late-1.0.data/data/share/man/late.1": "the wheel's"})
    project = project_with(site, "project", "trainer")
    project.accelenv("add", "--conda", "codec")
    before = snapshot(install(project).base().prefix)
    project.accelenv("add", "late")
    layer = install(project)
    paths = ("lib/libcodec.so", "share/man/codec.1", "share/man/late.1")
    assert [(layer.prefix / each).read_text() for each in paths] == ["code", "conda's", "the wheel's"]
    assert snapshot(layer.base().prefix) == before


def test_a_built_package_may_not_hide_a_frameworks_file(site):
    add_wheel(site.index, "numpy", "2.0", files={"fft.py": ""})
    add_source(site.index, "fft", "1.0")
    assert "overwrite each other" in project_with(site, "project", "numpy", "fft").refuses("install", status=1)


def test_bytecode_is_compiled_after_the_install_and_keeps_nobody_from_removing(site):
    modules = {f"large/m{number}.py": "" for number in range(600)}
    add_wheel(site.index, "large", "1.0", files=modules | {"large/__init__.py": "from . import m7\n"})
    project = project_with(site, "project", "trainer", "large")
    project.accelenv("envs", "remove", install(project).name)
    assert site.installed() == []
    cache, deadline = install(project).prefix / SITE / "large/__pycache__", time.monotonic() + 120
    while not list(cache.glob("m7.*.pyc")) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert {path.name.split(".")[0] for path in cache.iterdir()} == {"__init__", "m7"}
