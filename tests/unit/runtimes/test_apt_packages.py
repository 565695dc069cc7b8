"""A project's apt packages, short of building. tests/images/test_real_work.py builds with them."""

import pytest

from accelenv.base.errors import BadInput
from accelenv.project import digests
from accelenv.project.workspace import Workspace
from accelenv.runtimes.images import build
from accelenv.runtimes.images.recipe import Recipe
from support.command import snapshot
from support.projects import Project


@pytest.fixture(params=["format 1", "format 2"])
def project(request, site, tmp_path):
    made = Project(site, tmp_path / "project")
    made.init_as_released() if request.param == "format 1" else made.init()
    return made


def all_but_settings(project):
    return snapshot(project.folder) | {"pyproject.toml": None}


def test_they_need_no_relock_and_native_commands_say_that_they_are_left_out(project, site):
    locks = all_but_settings(project)
    site.mirror.requests.clear()
    project.accelenv("add", "--apt", "g++", "g++-12", "libglib2.0-0", "libglib2-0-0", "g++")
    project.accelenv("add", "--apt", "ffmpeg", "--target=tiny")
    assert "Add `--apt`" in project.refuses("remove", "g++", status=2)
    project.accelenv("remove", "--apt", "g++", "libglib2-0-0")
    assert project.settings["apt"] == ["g++-12", "libglib2.0-0"]
    project.accelenv("lock", "--check")
    assert site.mirror.requests == []
    project.accelenv("lock")
    assert all_but_settings(project) == locks
    for command in (["install"], ["export", "tiny", "--format=requirements"]):
        assert project.accelenv(*command).stderr.count("sudo apt install ffmpeg g++-12 libglib2.0-0") == 1
    assert "apt install" not in project.accelenv("run", "--", "true").stderr


def test_bad_names_change_nothing(site, tmp_path):
    (project := Project(site, tmp_path / "project")).init()
    before = snapshot(project.folder)
    for name in ("libgl1 ffmpeg", "a;id", "-y", "python3-", "libgl1\nRUN id", "libgl1=1.7", "./a.deb", "LibGL1", ""):
        assert "not the name of an apt package" in project.refuses("add", "--apt", "--", "libgl1", name, status=2)
    assert "only one" in project.refuses("add", "--apt", "--conda", "ffmpeg", status=2)
    assert "wasn't added" in project.refuses("remove", "--apt", "ffmpeg", status=2)
    assert snapshot(project.folder) == before


def test_other_settings_still_decide_the_locks(tmp_path):
    def digest(**own):
        return digests.of_inputs(tmp_path, {"targets": ["apt"], "target": {"apt": own}}, [])

    assert digest(conda=["a"], apt=["libgl1"]) == digest(conda=["a"]) != digest(conda=["b"])


@pytest.mark.parametrize("settings_format", [1, 2])
def test_they_are_part_of_the_images_identity(shipped, tmp_path, settings_format):
    def recipe(*lines):
        head = ["[tool.accelenv]", f"format = {settings_format}", 'targets = ["cpu"]']
        (tmp_path / "pyproject.toml").write_text("\n".join([*head, *lines]))
        if not lines:
            shipped("lock", cwd=tmp_path)
        workspace = Workspace({}, tmp_path)
        made = Recipe.of(workspace, workspace.target("cpu"), "linux-64")
        assert made.tag  # which reads the settings, before the next call changes them
        return made

    plain, both = recipe(), recipe('apt = ["libgl1", "ffmpeg"]')
    assert plain.tag != both.tag == recipe('apt = ["ffmpeg"]', 'target.cpu.apt = ["libgl1"]').tag
    assert plain.tag == recipe('target.cuda.apt = ["libgl1"]').tag
    text = both.files[both.dockerfile_name].decode()
    assert text.index("AS image") < text.index("packages.sh ffmpeg libgl1\n") < text.index("source=envs,")
    assert "no apt package ffmpeg" in str(build.failure("E: Package 'ffmpeg' has no installation candidate", both))
    for line in ('apt = ["a; id"]', 'apt = "libgl1"'):
        with pytest.raises(BadInput, match="line 4"):
            recipe(line)
