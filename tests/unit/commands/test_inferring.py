"""`init` on repositories whose files don't say all that their code needs."""

import datetime
import re

import pytest

from support.command import snapshot
from support.packages import PYTHON, add_wheel
from support.projects import Project

TODAY = datetime.date.today()


@pytest.fixture
def project(site, tmp_path):
    add_wheel(site.index, "pillow", "9.0", files={"PIL/__init__.py": "", "PIL/Image.py": "ANTIALIAS = 1"})
    add_wheel(site.index, "pillow", "10.0", files={"PIL/__init__.py": "", "PIL/Image.py": "NEW = 1"}, day="2023-07-01")
    for name in ("einops", "termcolor", "tabulate", "ldm", "stranger"):
        add_wheel(site.index, name, "1.0")
        add_wheel(site.index, name, "2.0", day="2024-01-01")
    return Project(site, tmp_path / "project")


def test_missing_import_is_locked_shown_and_can_be_changed(project):
    project.write("requirements.txt", "einops")
    project.write("train.py", "import einops, ldm", "from PIL import Image", "import stranger", "if 0: import tabulate")
    project.write("ldm/__init__.py")
    said = project.init().stderr
    assert re.search(r"\n  pillow +train.py, line 2 +imports PIL\n", said)
    assert "train.py, line 3 imports stranger, which is NOT LOCKED" in said
    assert "`accelenv add stranger`" in said
    assert project.versions().keys() & {"pillow", "ldm", "stranger", "tabulate"} == {"pillow"}
    assert '"pillow", # train.py, line 2: imports PIL' in (project.folder / "pyproject.toml").read_text()

    # An edit of the code leaves the lock fresh. `init` looks again, and keeps what the user has changed.
    project.write("train.py", "import einops, termcolor, PIL")
    project.accelenv("lock", "--check")
    settings = project.folder / "pyproject.toml"
    settings.write_text(settings.read_text().replace('"pillow"', '"pillow<10"'))
    project.init()
    assert project.settings["inferred"] == ["pillow<10", "termcolor"]
    assert project.versions()["pillow"] == "9.0"

    project.write("requirements.txt", "einops", "pillow>=10")
    project.accelenv("lock")
    assert project.versions()["pillow"] == "10.0"
    project.accelenv("remove", "termcolor")
    assert "termcolor" not in project.versions()


def test_no_infer_is_remembered(project):
    project.write("requirements.txt", "einops")
    project.write("train.py", "import PIL")
    project.commit("2021-01-01")
    project.accelenv("init", "--target=tiny", "--no-infer")
    project.init()
    assert (project.versions()["einops"], "pillow" in project.versions()) == ("2.0", False)


def test_repository_without_files_is_dated_by_its_code_and_follows_its_readme(project):
    project.write("train.py", "import PIL, einops")
    project.commit("2021-01-01")
    project.write("README.md", "Install:", "", "```sh", "pip install termcolor==1.0 einops==7.7", "```")
    project.commit(TODAY)
    project.init()
    assert project.settings["as-of"] == "2021-01-01"
    assert project.dependencies == ["pillow", "einops", "termcolor==1.0"]  # the index has no einops 7.7
    assert project.versions()["pillow"] == "9.0"


@pytest.mark.parametrize(
    ("name", "day", "line", "version"),
    [("ANTIALIAS", TODAY, "pillow<10.0", "9.0"), ("NEW", "2021-01-01", "pillow>=10.0", "10.0")],
)
def test_release_is_moved_to_one_that_has_the_names(project, name, day, line, version):
    project.write("requirements.txt", "pillow")
    project.write("train.py", "from PIL import Image", f"Image.{name}")
    project.commit(day)
    assert f"uses PIL.Image.{name}, which" in project.init().stderr
    assert (project.settings["inferred"], project.versions()["pillow"]) == ([line], version)


def test_address_that_cannot_be_fetched_costs_no_other_inference(project):
    address = f"{project.site.mirror.url}/absent-1.0-py3-none-any.whl"
    project.write("README.md", "```sh", f"conda create -n x python={PYTHON}", f"pip install {address}", "```")
    project.write("train.py", "import absent, einops")
    assert "is NOT LOCKED" in project.init().stderr
    assert (project.settings["inferred"], project.dependencies) == ([f"python=={PYTHON}.*"], ["einops"])


def test_pin_of_a_file_wins_over_a_name(project):
    project.write("requirements.txt", "pillow==10.0")
    project.write("train.py", "from PIL.Image import ANTIALIAS")
    assert "pillow 10.0 lacks it" in project.init().stderr
    assert "inferred" not in project.settings


@pytest.mark.parametrize(
    ("extra", "settings"),
    [('["termcolor<2"]', {"extras": ["all"]}), ('["termcolor<2", "tabulate"]', {"inferred": ["termcolor<2"]})],
)
def test_extra_is_taken_as_far_as_the_code_needs_it(project, extra, settings):
    project.write("setup.py", "from setuptools import setup", f'setup(name="toy", extras_require={{"all": {extra}}})')
    project.write("train.py", "import termcolor")
    project.write("report.py", "import tabulate")
    project.init()
    assert project.settings.items() >= settings.items()
    assert project.versions()["termcolor"] == "1.0"
    assert ("tabulate" in project.versions()) == ("extras" in settings)  # unless the repository calls it optional


def test_package_that_another_brings_under_another_name_is_not_doubled(project):
    add_wheel(project.site.index, "faster-pictures", "1.0", files={"PIL/__init__.py": ""})
    project.write("requirements.txt", "faster-pictures")
    project.write("train.py", "import PIL")
    project.init()
    assert "pillow" not in project.versions()


def test_package_is_not_taken_if_its_wheel_lacks_the_module(project):
    add_wheel(project.site.index, "pyyaml", "1.0", files={"something_else.py": ""})
    project.write("train.py", "import yaml")
    assert "imports yaml, which is NOT LOCKED" in project.init().stderr
    assert "pyyaml" not in project.versions()


def test_file_is_chosen_by_what_the_entry_points_import(project):
    project.write("requirements-a.txt", "tabulate")
    project.write("requirements-b.txt", "einops==1.0", "termcolor")
    project.write("train.py", "import einops, termcolor")
    project.init()
    assert project.settings["files"] == ["requirements-b.txt"]


def test_separate_projects_are_refused(project):
    for folder in ("one", "two"):
        project.write(f"{folder}/requirements.txt", "einops")
        project.write(f"{folder}/train.py", "import einops")
    assert "one/requirements.txt, two/requirements.txt" in project.refuses("init", "--target=tiny", status=2)


def test_empty_submodule_is_named_and_never_replaced_by_a_namesake(project):
    project.write(".gitmodules", '[submodule "einops"]', "path = libs/einops")
    (project.folder / "libs/einops").mkdir(parents=True)
    project.write("train.py", "import einops")
    before = snapshot(project.folder)
    message = project.refuses("init", "--target=tiny", status=2)
    assert "libs/einops is empty" in message
    assert "git submodule update --init" in message
    assert snapshot(project.folder) == before


def test_in_tree_package_is_installed_from_its_folder(project):
    project.write("requirements.txt", "tabulate")
    project.write("libs/mine/pyproject.toml", "[project]", 'name = "einops"', 'version = "0.1"')
    project.write("libs/mine/einops/__init__.py", "WHOSE = 'mine'")
    project.write("train.py", "import einops")
    project.init()
    assert project.python("import einops; print(einops.WHOSE)") == "mine"
