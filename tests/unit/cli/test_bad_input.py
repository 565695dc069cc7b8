"""Each gives one message, no traceback, and changes nothing."""

import pytest

from accelenv.project import target_locks
from support.command import snapshot


@pytest.mark.parametrize(
    "arguments", [["install"], ["lock"], ["test"], ["export", "--format=requirements"], ["run", "--", "true"]]
)
def test_unknown_target(site, arguments):
    message = site.accelenv.refuses(arguments[0], "tinny", *arguments[1:], status=2)
    assert "Did you mean tiny?" in message
    assert not site.home.exists()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("  - pyengine", "\t- pyengine", "line 5"),
        ("dependencies:", "dependences:", "no `dependencies:` list"),
        ("- pyengine", "- pyengine >>> 1", "line 5"),
        ("- pyengine", "- pyengine: 1.0", "line 5"),
        ("- trainer", "- trainer=1.0", "line 7"),
        ("- trainer", "- -r requirements.txt", "line 7"),
        ("- trainer", "- trainer @ https://example.invalid/trainer.whl", "is an address"),
        ("- forge", "- https://example.invalid/forge", "custom_channels"),
        ("- python=", "- ruby=", "doesn't ask for Python"),
    ],
)
def test_malformed_spec(site, old, new, expected):
    site.edit("environment.yml", old, new)
    before = snapshot(site.envs)
    for command in ("lock", "install"):
        message = site.accelenv.refuses(command, "tiny", status=2)
        assert "environment.yml" in message
        assert expected in message
    assert snapshot(site.envs) == before
    assert not site.home.exists()


@pytest.mark.parametrize("package", ["- pyengine", "- trainer"])
def test_package_that_does_not_exist(site, package):
    site.edit("environment.yml", package, "- no-such-thing")
    assert "no-such-thing" in site.accelenv.refuses("lock", status=2)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("conda.lock", '"format": 1', '"format": 2'), ("requirements.lock", "# format: 1", "# format: 9\nnew syntax")],
)
def test_lock_from_a_newer_format(site, name, old, new):
    site.edit(name, old, new)
    before = snapshot(site.envs)
    for arguments in (["lock"], ["lock", "--upgrade"], ["install", "tiny"], ["run", "tiny", "--", "true"]):
        assert "upgrade accelenv" in site.accelenv.refuses(*arguments, status=2)
    assert snapshot(site.envs) == before
    assert not site.home.exists()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("conda.lock", '{"name": "python"', '<<<<<<< HEAD\n{"name": "python"'),
        ("conda.lock", '"sha256": "', '"sha256": "z'),
        ("conda.lock", '"version": "1.0"', '"version": "../.."'),
        ("requirements.lock", "helper==1.0", "--index-url https://example.invalid"),
    ],
)
def test_damaged_lock(site, name, old, new):
    site.edit(name, old, new)
    assert name in site.accelenv.refuses("install", "tiny", status=2)


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
@pytest.mark.parametrize("name", ["conda.lock", "requirements.lock"])
def test_wrong_hash(site, name, warm):
    before = [site.install()] if warm else []
    path = site.folder / name
    package = target_locks.load_conda(path)[0][0] if name == "conda.lock" else target_locks.load_wheels(path).wheels[0]
    site.edit(name, package.sha256, "0" * 64)
    message = site.accelenv.refuses("install", "tiny", status=1)
    assert package.name in message
    assert "sha256" in message
    assert site.installed() == before
    site.edit(name, "0" * 64, package.sha256)
    assert site.python("import trainer, engine; print(engine.origin)") == "conda"


@pytest.mark.parametrize("pattern", ["forge/*/pyengine-*", "simple/helper/*.whl"])
def test_mirror_serves_an_altered_file(site, pattern):
    for path in site.mirror.folder.glob(pattern):
        path.write_bytes(
            next(path.parent.parent.glob("*/python-*" if "forge" in pattern else "trainer/*.whl")).read_bytes()
        )
    site.accelenv.refuses("install", "tiny", status=1)
    assert site.installed() == []


def test_stale_lock_is_not_installed(site):
    site.edit("environment.yml", "- trainer", "- trainer>=2")
    assert "accelenv lock tiny" in site.accelenv.refuses("install", "tiny", status=1)


def test_home_that_is_a_file(site):
    site.home.write_text("mine")
    assert "ACCELENV_HOME" in site.accelenv.refuses("install", "tiny", status=3)
    assert site.home.read_text() == "mine"


def test_files_as_windows_saves_them_name_the_same_environment(site):
    clean = site.install()
    for path in (*site.folder.iterdir(), site.envs / "targets.toml"):
        comment = "# café\n" * (path.suffix != ".lock")
        path.write_text(comment + path.read_text() + "\n\n", encoding="utf-8-sig", newline="\r\n")
    site.accelenv("lock", "--check")
    assert site.install() == clean
