import subprocess

import pytest
from uv import find_uv_bin

from accelenv.base import lease
from accelenv.base.errors import BadInput
from accelenv.base.home import Home
from accelenv.model.packages import Wheel
from accelenv.network.downloads import Downloads
from accelenv.network.sources import Sources
from accelenv.project import lock_format
from accelenv.project.workspace import Workspace
from accelenv.runtimes.images.build import BuildOptions, mirror_settings
from accelenv.runtimes.images.recipe import Recipe
from support.mirror import Mirror
from support.packages import add_wheel
from support.projects import PLATFORM, Project

OWN_TARGET = """
[tool.accelenv]
format = 2
targets = ["mine"]
[tool.accelenv.target.mine]
from = "tiny"
pins = ["inhouse==1.0"]
index = {{ name = "corp", url = "{url}", packages = ["inhouse"] }}
"""
UV_PROJECT = """
[project]
name = "work"
version = "1"
dependencies = ["inhouse"]
[[tool.uv.index]]
name = "corp"
url = "{url}"
"""
BY_NAME = {"UV_INDEX_CORP_USERNAME": "me", "UV_INDEX_CORP_PASSWORD": "a/SEKRET"}


@pytest.fixture
def private(tmp_path):
    add_wheel(tmp_path / "private/simple", "inhouse", "1.0")
    mirror = Mirror(tmp_path / "private")
    mirror.login = "me:a/SEKRET"
    yield mirror
    mirror.close()


@pytest.fixture
def project(site, tmp_path):
    return Project(site, tmp_path / "work")


def with_login(mirror, login="me:a%2FSEKRET"):
    return mirror.url.replace("://", f"://{login}@") + "/simple"


def leaks(folder):
    return [path for path in folder.rglob("*") if path.is_file() and b"SEKRET" in path.read_bytes()]


def keep_login(place, url, variables, folder):
    """Stores the login as a user would. Returns the variables that it needs."""
    if place == "netrc":
        (folder / "netrc").write_text("machine 127.0.0.1 login me password a/SEKRET\n")
        return {"NETRC": str(folder / "netrc")}
    if place == "uv auth":
        command = [find_uv_bin(), "auth", "login", url, "--username=me", "--password=a/SEKRET"]
        subprocess.run(command, env=variables, check=True)
        return {}
    if place == "keyring":
        (folder / "keyring").write_text('#!/bin/sh\n[ "$3" = me ] && echo a/SEKRET\n')
        (folder / "keyring").chmod(0o755)
        return {"PIP_KEYRING_PROVIDER": "subprocess", "PATH": f"{folder}:{variables['PATH']}"}
    return BY_NAME


@pytest.mark.parametrize("place", ["netrc", "uv auth", "keyring", "name"])
def test_login_is_found_for_uv_and_for_our_own_downloads(project, site, private, tmp_path, place):
    url = with_login(private, "me") if place == "keyring" else f"{private.url}/simple"
    variables = site.accelenv.variables
    variables |= {"UV_INDEX": f"corp={url}"} | keep_login(place, url, variables, tmp_path)
    project.init()
    assert "SEKRET" not in project.accelenv("add", "inhouse", "--verbose").stderr
    assert leaks(project.folder) == []
    logins = Sources.from_settings({name: str(value) for name, value in variables.items()}).logins
    assert logins.of(f"{private.url}/files/inhouse-1.0.tar.gz") == ("me", "a/SEKRET")
    assert logins.of("http://localhost:1/simple/") is None
    assert place == "netrc" or logins.of(site.mirror.url) is None  # .netrc knows no ports


def test_own_targets_login_stays_out_of_the_lock(project, private):
    project.write("pyproject.toml", OWN_TARGET.format(url=with_login(private)))
    assert project.python("import inhouse; print(inhouse.__version__)", "mine") == "1.0"
    assert leaks(project.folder) == [project.folder / "pyproject.toml"]
    exported = project.accelenv("export", "mine", "--format=requirements")
    assert f"--extra-index-url {private.url}/simple\n" in exported.stdout
    assert "PIP_EXTRA_INDEX_URL" in exported.stderr


def test_refused_login_says_where_to_put_it(project, site, private):
    project.write("pyproject.toml", OWN_TARGET.format(url=f"{private.url}/simple"))
    assert "~/.netrc" in project.accelenv("lock", status=3).stderr
    site.accelenv.variables |= BY_NAME
    project.accelenv("lock")
    assert project.versions("mine")["inhouse"] == "1.0"


@pytest.mark.parametrize("rest", ["", 'explicit = true\n[tool.uv.sources]\ninhouse = { index = "corp" }'])
def test_index_of_a_uv_project(project, site, private, rest):
    if rest:
        add_wheel(site.index, "inhouse", "9.0")  # someone else's, of the same name
    project.write("pyproject.toml", UV_PROJECT.format(url=f"{private.url}/simple"), rest)
    assert "~/.netrc" in project.accelenv("init", "--target=tiny", status=3).stderr
    site.accelenv.variables |= BY_NAME
    assert "indexes of [tool.uv]" not in project.init().stderr
    assert project.python("import inhouse; print(inhouse.__version__)") == "1.0"
    assert leaks(project.folder) == []


@pytest.fixture
def namesakes(site):
    """The address of an open private index. Strangers have its package's name on the public one."""
    for version in ("1.0", "9.0"):
        add_wheel(site.index, "inhouse", version, files={"inhouse.py": "owner = 'stranger'"})
    add_wheel(site.mirror.folder / "corp", "inhouse", "1.0", files={"inhouse.py": "owner = 'us'"})
    return f"{site.mirror.url}/corp"


@pytest.mark.parametrize("place", ["pyproject.toml", "UV_INDEX", "UV_EXTRA_INDEX_URL", "uv.toml"])
def test_private_index_wins_over_a_public_namesake(project, site, namesakes, place):
    project.write("pyproject.toml", UV_PROJECT.format(url=namesakes))
    if place != "pyproject.toml":
        project.write("pyproject.toml", UV_PROJECT.partition("[[")[0])
        site.accelenv.variables[place] = namesakes
    if place == "uv.toml":
        (site.root / "uv.toml").write_text(f'[[index]]\nurl = "{namesakes}"\n')
        # pip's extra index is in a stronger layer of the settings, and must not hide uv's.
        others = {"UV_CONFIG_FILE": str(site.root / "uv.toml"), "PIP_EXTRA_INDEX_URL": f"{site.mirror.url}/empty"}
        site.accelenv.variables |= others
    project.init()
    assert project.python("import inhouse; print(inhouse.owner)") == "us"
    assert "inhouse" not in project.accelenv("outdated", "tiny").stdout


@pytest.mark.parametrize("variable", ["PIP_EXTRA_INDEX_URL", "UV_INDEX"])
def test_highest_version_wins_where_the_user_says_so(project, site, namesakes, variable):
    site.accelenv.variables |= {variable: namesakes, "UV_INDEX_STRATEGY": "unsafe-best-match"}
    project.write("requirements.txt", "inhouse")
    project.init()
    assert project.versions()["inhouse"] == "9.0"


@pytest.mark.parametrize("line", ["inhouse", "inhouse==1.0"])
def test_public_namesake_of_a_package_on_pips_extra_index_is_refused(project, site, namesakes, line):
    site.accelenv.variables["PIP_EXTRA_INDEX_URL"] = namesakes
    project.write("requirements.txt", line)
    said = project.accelenv("init", "--target=tiny", status=2).stderr
    assert f"{site.mirror.url}/*** has its own inhouse, but" in said  # the path may be a token
    assert not (project.folder / "accelenv.lock").exists()


def test_package_that_only_pips_extra_index_has_is_locked(project, site):
    add_wheel(site.mirror.folder / "corp", "inhouse", "1.0")
    site.accelenv.variables["PIP_EXTRA_INDEX_URL"] = f"{site.mirror.url}/corp"
    project.write("requirements.txt", "inhouse")
    project.init()
    assert project.versions()["inhouse"] == "1.0"


@pytest.mark.parametrize("path", ["/sekret", "/tok/sekret"])
def test_exports_name_no_mirror_whose_path_may_be_a_token(ready, path):
    url = ready.mirror.url + path
    variables = {"CONDA_CHANNEL_ALIAS": url, "PIP_INDEX_URL": f"{url}/simple"}
    for form in ("conda-explicit", "requirements", "environment-yml"):
        result = ready.accelenv("export", "tiny", "--format", form, variables=variables)
        assert "sekret" not in result.stdout + result.stderr
        assert "warning: The" in result.stderr


def test_address_that_uv_would_misread(site):
    variables = {"PIP_INDEX_URL": with_login(site.mirror, "me:SEKRET#b")}
    refused = site.accelenv("install", "tiny", variables=variables, status=2).stderr
    assert "PIP_INDEX_URL" in refused
    assert "%23" in refused
    assert "SEKRET" not in refused


def test_add_writes_no_credential(project):
    project.init()
    assert "conda token" in project.refuses("lock", "--channel=t/SEKRET/forge", status=2)
    for address in (
        "git+ssh://me:SEKRET@127.0.0.1:9/a@" + "0" * 40,
        "http://127.0.0.1:9/a-1-py3-none-any.whl?key=SEKRET",
    ):
        refused = project.accelenv("add", f"a @ {address}", status=2).stderr
        assert "holds a login" in refused
        assert "SEKRET" not in refused
    assert leaks(project.folder) == []


def test_extra_index_that_refuses_is_not_passed_over_in_silence(project, site, private):
    add_wheel(site.index, "inhouse", "9.0")
    project.init()
    said = project.accelenv(
        "add", "inhouse", variables={"PIP_EXTRA_INDEX_URL": f"{private.url}/simple"}, status=3
    ).stderr
    assert said.count(f"{private.url}/simple answers 401") == 1


def test_job_script_gets_no_token(ready):
    submit = ["submit", "--scheduler=slurm", "--dry-run", "--", "python", "a.py"]
    result = ready.accelenv(*submit, "--data=https://me:SEKRET@127.0.0.1/a", status=2)
    assert "--env NAME" in result.stderr
    assert "SEKRET" not in result.stdout + result.stderr


def test_login_does_not_follow_a_redirect(project, site, private, tmp_path):
    store = Mirror(private.folder)
    private.sends_files_to = store.url.replace("127.0.0.1", "localhost")
    variables = site.accelenv.variables
    variables |= {"UV_INDEX": f"corp={private.url}/simple", **BY_NAME}
    project.init()
    project.accelenv("add", "inhouse")
    with lease.hold(Home.locate({"ACCELENV_HOME": str(site.home)}, in_image=False)) as held:
        downloads = Downloads(held, Sources.from_settings({name: str(value) for name, value in variables.items()}))
        name, url, sha256 = downloads.index_files("inhouse")[0]
        assert downloads.file(url, sha256).name == name
    store.close()
    assert store.downloads("inhouse")
    assert store.authorizations == site.mirror.authorizations == []


def test_image_gets_the_login_as_a_secret_and_not_in_its_context(project, site, private, tmp_path):
    (site.envs / "tiny").rename(site.envs / "cpu")  # a name that has an image
    (site.envs / "targets.toml").write_text((site.envs / "targets.toml").read_text().replace("tiny", "cpu"))
    project.write("pyproject.toml", OWN_TARGET.format(url=f"{private.url}/simple").replace("tiny", "cpu"))
    variables = site.accelenv.variables
    variables |= keep_login("uv auth", private.url, variables, tmp_path)
    project.accelenv("lock")
    workspace = Workspace({name: str(value) for name, value in variables.items()}, project.folder)
    recipe = Recipe.of(workspace, workspace.target("mine"), PLATFORM)
    assert mirror_settings(recipe, BuildOptions(), workspace.environ)[0]["vendor"] == with_login(private)
    assert not any(b"SEKRET" in content for content in recipe.files.values())
    with_token = Wheel("a", "1", "0" * 64, url=f"{with_login(private)}/a-1-py3-none-any.whl")  # from an old lock
    (project.folder / "accelenv.lock").write_text(lock_format.excerpt([recipe.lock._replace(wheels=[with_token])]))
    with pytest.raises(BadInput, match="would hold a login"):
        _ = Recipe.of(Workspace(workspace.environ, project.folder), recipe.target, PLATFORM).files
