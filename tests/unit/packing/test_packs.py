"""A pack installs with no mirror, and a bad one leaves nothing behind."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from accelenv.commands.choosing import lock_for_this_machine
from accelenv.environments import installer
from accelenv.hardware.system import this_system
from accelenv.packing import archive
from accelenv.project.workspace import Workspace
from support.command import Accelenv, bare_variables, snapshot
from support.packages import SITE, add_source, add_wheel, source_files
from support.projects import Project


@pytest.fixture(scope="module")
def pack(locked_once, tmp_path_factory):
    """Of a project with every kind of package, made through a mirror with a login. The mirror is then closed."""
    root = tmp_path_factory.mktemp("packing")
    site = locked_once.copy_to(root)
    url = site.mirror.url.replace("://", "://me:hunter2@")
    site.accelenv.variables |= {"CONDA_CHANNEL_ALIAS": url, "PIP_INDEX_URL": f"{url}/simple"}
    add_source(site.index, "parser", "4.9", requires=["helper"])
    repository = Project(site, root / "tool")
    for name, text in source_files("tool", "2.0").items():
        repository.write(name, text)
    repository.commit("2020-01-01")
    project = Project(site, root / "project")
    local = add_wheel(project.folder / "wheels", "local", "3.0").relative_to(project.folder)
    lines = (
        "parser",
        f"tool @ git+file://{repository.folder}",
        f"./{local}",
        "# from https://me:hunter2@example.org/simple",
    )
    project.write("requirements.txt", *lines)
    project.write("code/train.py", "import helper, local, parser, tool", "print(parser.__version__, tool.__version__)")
    project.write("code/.env", "TOKEN=hunter2")
    project.init()
    add_wheel(site.index, "linter", "1.0")
    project.accelenv("add", "--dev", "linter")
    made = Path(project.accelenv("pack", "--include=code").stdout.strip())
    site.mirror.close()
    shutil.rmtree(repository.folder)
    yield made
    shutil.rmtree(root)


@pytest.fixture
def offline(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    yield Accelenv(bare_variables(tmp_path / "user") | {"ACCELENV_HOME": tmp_path / "the home"})
    shutil.rmtree(tmp_path / "the home", ignore_errors=True)


@pytest.fixture
def small_pack(tmp_path):
    """Whole as a file, and quick to spoil. It isn't installed, so it needs no packages."""
    manifest = archive.Manifest("tiny", this_system().platform, "0" * 64, "project", {})
    contents = {"project/train.py": b"print(parser)", "project/data": bytes(100_000)}
    archive.write(tmp_path / "small.pack", manifest, {"bin/python": bytes(100_000)}, contents)
    return tmp_path / "small.pack"


def left_behind(tmp_path):
    return [*snapshot(tmp_path / "the home"), *os.listdir(tmp_path / "work")]


def test_installs_itself_runs_and_repairs_without_the_pack(pack, offline, tmp_path):
    copy = shutil.copy(pack, tmp_path / "my.pack")
    prefix = Path(Accelenv(offline.variables, ["sh"])(copy).stdout.strip())
    os.remove(copy)
    packed = Accelenv({**offline.variables, "ACCELENV_HOME": ""}, [tmp_path / "user/.local/bin/accelenv"])
    assert packed("run", "--", "python", "code/train.py").stdout == "4.9 2.0\n"

    of_conda = prefix / "site-environment" / SITE / "README.txt"
    of_conda.chmod(0o644)
    for path in (prefix / SITE / "helper/__init__.py", of_conda):
        path.write_text("broken")
    (prefix / SITE / "parser.py").unlink()
    packed("install", "--repair")
    assert of_conda.read_text() == ""
    assert packed("run", "--", "python", "code/train.py").stdout == "4.9 2.0\n"

    packed("envs", "remove", "tiny")
    kept = next((tmp_path / "the home/packs").glob("*/channels/*/*/python-*"))
    kept.write_bytes(kept.read_bytes() + b"\0")
    assert kept.name in packed.refuses("install", status=1)


def test_holds_no_login_and_no_mirror(pack, tmp_path):
    opened = archive.Pack(pack)
    opened.extract(opened.verify(), tmp_path)
    files = snapshot(tmp_path)
    assert "project/requirements.txt" in files
    assert [name for name, content in files.items() if b"hunter2" in content or b"127.0.0.1" in content] == []


def test_own_files_are_replaced_only_on_request(pack, offline, tmp_path):
    Path("requirements.txt").write_text("mine")
    assert "requirements.txt" in offline.refuses("install", "--pack", pack, status=2)
    assert left_behind(tmp_path) == ["requirements.txt"]
    assert Path("requirements.txt").read_text() == "mine"
    offline("install", "--pack", pack, "--overwrite")
    assert offline("run", "--", "python", "code/train.py").stdout == "4.9 2.0\n"

    workspace = Workspace(offline.variables, Path.cwd())
    of_jobs = lock_for_this_machine(workspace, workspace.target("tiny")).without_dev()
    site = installer.install(of_jobs, workspace).prefix / SITE
    assert (site / "parser.py").exists()
    assert not (site / "linter").exists()


def resealed(content):
    return content[:-65] + hashlib.sha256(content[:-65]).hexdigest().encode() + b"\n"


def for_another_platform(content):
    here = this_system().platform.encode()
    return resealed(content.replace(b"platform=" + here, b"platform=" + here[:-1] + b"x", 1))


@pytest.mark.parametrize(
    ("spoil", "status", "words", "by_itself"),
    [
        (lambda content: content[:-5000], 1, "should have", True),
        (lambda content: content.replace(b"print(parser", b"PRINT(parser"), 1, "sha256 is wrong", True),
        (lambda content: resealed(content.replace(b"print(parser", b"PRINT(parser")), 1, "train.py", False),
        (for_another_platform, 3, "--platform", True),
        (lambda content: content.replace(b"format=1", b"format=9", 1), 2, "upgrade accelenv", False),
        (lambda content: b"something else", 2, "is not a pack", False),
    ],
)
def test_bad_pack_gets_one_message(small_pack, offline, tmp_path, spoil, status, words, by_itself):
    (bad := tmp_path / "bad.pack").write_bytes(spoil(small_pack.read_bytes()))
    assert words in offline.refuses("install", "--pack", bad, status=status)
    if by_itself:
        assert words in Accelenv(offline.variables, ["sh"]).refuses(bad, status=status)
    assert left_behind(tmp_path) == []


def test_failed_install_takes_everything_back(pack, offline, tmp_path):
    Path("requirements.txt").write_text("mine")
    shell = Accelenv(offline.variables | {"ACCELENV_STALL_SECONDS": "never"}, ["sh"])
    assert "ACCELENV_STALL_SECONDS" in shell.refuses(pack, "--overwrite", status=2)
    assert Path("requirements.txt").read_text() == "mine"
    assert os.listdir() == ["requirements.txt"]
    assert os.listdir(tmp_path / "the home/packs") == []


def test_too_little_room(small_pack, offline, tmp_path):
    (home := tmp_path / "the home").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16k", "tmpfs", home], capture_output=True).returncode:
        pytest.skip("not run: can't mount a small disk")
    try:
        assert "MB free" in Accelenv(offline.variables, ["sh"]).refuses(small_pack, status=3)
        assert "MB free" in offline.refuses("install", "--pack", small_pack, status=3)
        assert left_behind(tmp_path) == []
    finally:
        subprocess.run(["umount", home], check=True)


def test_own_target_is_packed_with_its_hashes_checked(site, tmp_path):
    output, clean = tmp_path / "tiny.pack", {"ACCELENV_HOME": tmp_path / "clean"}
    output.write_text("notes")
    assert "is not a pack" in site.accelenv.refuses("pack", "tiny", "-o", output, status=2)
    output.unlink()
    engine = next(site.channel.glob(f"{this_system().platform}/pyengine-*"))
    content = engine.read_bytes()
    engine.write_bytes(content + b"\0")
    assert "sha256" in site.accelenv.refuses("pack", "tiny", "-o", output, status=1)
    engine.write_bytes(content)
    site.accelenv("pack", "tiny", "-o", output)
    site.mirror.requests.clear()
    site.accelenv("install", "--pack", output, variables=clean)
    assert site.python("import engine, trainer; print(engine.origin)", variables=clean) == "conda"
    assert site.mirror.requests == []
    output.unlink()
