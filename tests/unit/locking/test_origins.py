"""A package comes from where the project's files say, in the build that they name, or the lock is refused."""

import json
import shutil
from types import SimpleNamespace

import pytest

from support.locks import lock_file
from support.packages import add_conda, add_wheel, sha256
from support.projects import PLATFORM, Project

PROJECT = '[project]\nname = "x"\nversion = "1"\ndependencies = ["inhouse"]\n'
POETRY = '[tool.poetry.dependencies]\ninhouse = {wanted}\n[[tool.poetry.source]]\nname = "corp"\nurl = "{url}"\n'
PIPFILE = '[[source]]\nname = "pypi"\nurl = "{first}"\n[[source]]\nname = "corp"\nurl = "{second}"\n[packages]\n'
PDM = PROJECT + '[[tool.pdm.source]]\nurl = "{url}"\n'
UV = PROJECT + '[[tool.uv.index]]\nname = "corp"\nurl = "{url}"\n'


@pytest.fixture
def project(site, tmp_path):
    return Project(site, tmp_path / "project")


@pytest.fixture
def corp(site):
    """A private index, with a word in its address that PyTorch's has too. A stranger has its name on the public one."""
    add_wheel(site.index, "inhouse", "9.0", files={"inhouse.py": "owner = 'stranger'"})
    folder = site.mirror.folder / "pytorch-team"
    add_wheel(folder, "inhouse", "1.0", files={"inhouse.py": "owner = 'us'"})
    (wheel,) = folder.glob("inhouse/*.whl")
    url, public = f"{site.mirror.url}/pytorch-team", f"{site.mirror.url}/simple"
    return SimpleNamespace(url=url, public=public, folder=folder, wheel=wheel, sha256=sha256(wheel.read_bytes()))


def owner(project):
    return project.python("import inhouse; print(inhouse.owner)")


PRIVATE = {
    "pip's index": ("requirements.txt", "--index-url {url}\ninhouse"),
    "pip's page of links": ("requirements.txt", "--no-index\n-f {url}/inhouse/\ninhouse"),
    "pip's extra index, pinned": ("requirements.txt", "--extra-index-url {url}\ninhouse==1.0"),
    "a variable": ("requirements.txt", "-i ${{CORP}}\ninhouse"),
    "a conda file": ("environment.yml", "dependencies:\n- pip:\n  - -i {url}\n  - inhouse"),
    "Poetry's source": ("pyproject.toml", POETRY.replace("{wanted}", '{{source = "corp"}}') + 'priority = "explicit"'),
    "Poetry's primary": ("pyproject.toml", POETRY.replace("{wanted}", '"*"') + 'priority = "primary"'),
    "Poetry 2": (
        "pyproject.toml",
        PROJECT + POETRY.replace("{wanted}", '{{source = "corp"}}') + 'priority = "explicit"',
    ),
    "Pipenv's first": ("Pipfile", PIPFILE.format(first="{url}", second="{public}") + 'inhouse = "*"'),
    "Pipenv's index": ("Pipfile", PIPFILE.format(first="{public}", second="{url}") + 'inhouse = {{index = "corp"}}'),
    "PDM's pypi": ("pyproject.toml", PDM + 'name = "pypi"'),
    "PDM's pattern": ("pyproject.toml", PDM + 'name = "corp"\ninclude_packages = ["in*"]'),
    "uv's default": ("pyproject.toml", UV + "default = true"),
    "uv's explicit": ("pyproject.toml", UV + 'explicit = true\n[tool.uv.sources]\ninhouse = {{index = "corp"}}'),
    "pixi": ("pixi.toml", '[pypi-options]\nextra-index-urls = ["{url}"]\n[pypi-dependencies]\ninhouse = "*"'),
    "pylock": ("pylock.toml", '[[packages]]\nname = "inhouse"\nversion = "1.0"\nindex = "{url}"'),
}


@pytest.mark.parametrize("way", PRIVATE)
def test_private_index_in_a_file(project, site, corp, way):
    name, text = PRIVATE[way]
    site.accelenv.variables["CORP"] = corp.url
    project.write(name, text.format(url=corp.url, public=corp.public))
    project.init()
    assert owner(project) == "us"
    assert "trainer" in project.versions()  # the target's own, which only the public index has
    assert site.mirror.url not in (project.folder / "accelenv.lock").read_text()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", UV + "explicit = true"),
        ("pyproject.toml", POETRY.replace("{wanted}", '"*"') + 'priority = "supplemental"'),
        ("Pipfile", PIPFILE.format(first="{public}", second="{url}") + 'inhouse = "*"'),
        ("requirements.txt", "-i https://pypi.tuna.tsinghua.edu.cn/simple\ninhouse"),
    ],
)
def test_index_that_its_tool_would_not_search_is_not_searched(project, corp, name, text):
    project.write(name, text.format(url=corp.url, public=corp.public))
    project.init()
    assert project.versions()["inhouse"] == "9.0"


def test_new_uv_toml_makes_the_lock_stale(project, corp):
    project.write("requirements.txt", "inhouse")
    project.init()
    project.write("uv.toml", f'[[index]]\nurl = "{corp.url}"')
    project.accelenv("lock", "--check", status=1)
    project.accelenv("lock")
    assert owner(project) == "us"


def test_tie_holds_for_a_package_that_only_another_requires(project, site, corp):
    add_wheel(site.index, "outer", "1.0", ["inhouse"])
    text = PDM.replace('["inhouse"]', '["outer"]') + 'name = "corp"\ninclude_packages = ["inhouse"]'
    project.write("pyproject.toml", text.format(url=corp.url))
    project.init()
    assert owner(project) == "us"


def test_closed_project_takes_no_stranger_from_the_public_index(project, site, corp):
    add_wheel(corp.folder, "outer", "1.0", ["absent"])
    add_wheel(site.index, "absent", "1.0")
    project.write("requirements.txt", f"-i {corp.url}", "outer")
    assert "absent" in project.accelenv("init", "--target=tiny", status=2).stderr


def test_folder_of_wheels_is_locked_by_its_path(project, corp):
    shutil.copytree(corp.wheel.parent, project.folder / "wheels", ignore=shutil.ignore_patterns("index.*"))
    project.write("requirements.txt", "--no-index", "--find-links wheels", "inhouse")
    project.init()
    wheels = lock_file(project.folder).lock("tiny", PLATFORM).wheels
    assert [each.path for each in wheels if each.path] == [f"wheels/{corp.wheel.name}"]
    assert owner(project) == "us"


def test_public_namesake_on_a_files_extra_index_is_refused_with_a_way_out(project, corp):
    project.write("requirements.txt", f"--extra-index-url {corp.url}", "inhouse")
    assert "[[tool.uv.index]]" in project.accelenv("init", "--target=tiny", status=2).stderr
    project.write("pyproject.toml", f'[[tool.uv.index]]\nurl = "{corp.url}"')
    project.init()
    assert owner(project) == "us"


def test_wheelhouse_with_older_public_releases_is_no_rival(project, site):
    add_wheel(site.index, "plots", "1.0")
    shutil.copytree(site.index / "plots", site.mirror.folder / "house/plots")
    add_wheel(site.index, "plots", "2.0")
    site.accelenv.variables["PIP_EXTRA_INDEX_URL"] = f"{site.mirror.url}/house"
    project.write("requirements.txt", "plots")
    project.init()
    assert project.versions()["plots"] == "2.0"


@pytest.mark.parametrize("tag", ["corp1", "cu118"])
def test_own_local_version_is_kept(project, site, corp, tag):
    add_wheel(site.index, "patched", "1.0")
    project.write("requirements.txt", f"patched==1.0+{tag}")
    project.refuses("init", "--target=tiny", status=2)
    add_wheel(corp.folder, "patched", f"1.0+{tag}")
    site.accelenv.variables["PIP_EXTRA_INDEX_URL"] = corp.url
    project.init()
    assert project.versions()["patched"] == f"1.0+{tag}"


def test_hash_chooses_the_file(project, site):
    for tag in ("py3-none-any", "py2.py3-none-any"):
        add_wheel(site.index, "plots", "1.0", tag=tag)
    for wheel in site.index.glob("plots/*.whl"):
        project.write("requirements.txt", f"plots==1.0 --hash=sha256:{sha256(wheel.read_bytes())}")
        project.init()
        assert wheel.name in (project.folder / "accelenv.lock").read_text()
    project.write("requirements.txt", f"plots==1.0 --hash=sha256:{'0' * 64}")
    assert "has a hash" in project.refuses("lock", status=2)


def test_colleagues_wheel_is_not_swapped(project, corp):
    project.write("requirements.txt", "inhouse @ file:///home/ann/work/dist/inhouse-1.0-py3-none-any.whl")
    assert "doesn't exist" in project.refuses("init", "--target=tiny", status=2)


@pytest.mark.parametrize("line", ["-i {url}", f"plots==1.0 --hash=sha256:{'0' * 64}"])
def test_add_refuses_a_file_whose_sources_it_cannot_record(project, corp, line):
    project.init()
    project.write("more.txt", line.format(url=corp.url), "inhouse")
    assert "`add` can't record" in project.refuses("add", "-r", "more.txt", status=2)


def conda_file(project, *lines, channels=()):
    project.write("environment.yml", json.dumps({"channels": list(channels), "dependencies": list(lines)}))


def conda_package(project, name):
    return next(each for each in lock_file(project.folder).lock("tiny", PLATFORM).conda if each.name == name)


@pytest.mark.parametrize(
    ("line", "channels", "channel"),
    [
        ("lab::codec", [], "lab"),
        ("codec", ["lab", "forge"], "lab"),
        ("codec", ["forge", "lab"], "forge"),
        ("codec", ["{url}/hidden/ours", "forge"], "ours"),
    ],
)
def test_conda_package_comes_from_its_channel(project, site, line, channels, channel):
    for name, version in (("forge", "2.0"), ("lab", "1.0"), ("hidden/ours", "0.5")):
        add_conda(site.mirror.folder / name, "codec", version, {"share/codec": name.rpartition("/")[2]})
    conda_file(project, line, channels=[each.format(url=site.mirror.url) for each in channels])
    project.init()
    assert project.python("import sys; print(open(sys.prefix + '/share/codec').read())") == channel


@pytest.mark.parametrize(("line", "found"), [("codec=1.0=gpl_0", "1.0-gpl_0"), ("codec=*=gpl*", "1.0-gpl_0")])
def test_conda_build_is_met(project, site, line, found):
    for version, build in (("1.0", "gpl_0"), ("1.0", "lgpl_1"), ("2.0", "lgpl_0")):
        add_conda(site.channel, "codec", version, {"share/codec": build}, build=build)
    conda_file(project, line)
    project.init()
    assert conda_package(project, "codec").stem == f"codec-{found}"


@pytest.mark.parametrize("line", ["codec=*=mpi*", "codec=1.1", "codec=1.0=h12_3", "inhouse", "python=3.13=*_cp313t"])
def test_conda_line_that_cannot_be_met_is_refused(project, site, corp, line):
    add_conda(site.channel, "codec", "1.0", {"share/codec": ""})
    conda_file(project, line)
    assert "environment.yml" in project.refuses("init", "--target=tiny", status=2)


def test_conda_variables_are_set_and_not_locked(project):
    project.write("environment.yml", "dependencies: []", "variables:", "  RENDERER: not-for-the-lock")
    project.init()
    show = "import os; print(os.environ['RENDERER'])"
    assert project.python(show) == "not-for-the-lock"
    assert project.python(show, variables={"RENDERER": "mine"}) == "mine"
    assert "not-for-the-lock" not in (project.folder / "accelenv.lock").read_text()


def test_private_package_of_another_lock_needs_its_index(project, site, corp):
    project.write("pyproject.toml", PROJECT)
    project.write("uv.lock", f'[[package]]\nname = "inhouse"\nversion = "1.0"\nsource.registry = "{corp.url}"')
    assert "UV_INDEX" in project.refuses("init", "--target=tiny", status=2)
    site.accelenv.variables["UV_INDEX"] = corp.url
    project.init()
    assert owner(project) == "us"


def test_channel_that_is_gone_is_refused_with_a_way_out(project, site):
    add_conda(site.channel, "codec", "1.0", {"share/codec": ""})
    conda_file(project, "codec", channels=["gone"])
    assert "--skip CHANNEL" in project.accelenv("init", "--target=tiny", status=3).stderr
    project.accelenv("init", "--target=tiny", "--skip=gone")
