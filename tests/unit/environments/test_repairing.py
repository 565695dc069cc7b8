"""A repair never makes things worse."""

import shutil
import signal
import subprocess
from pathlib import Path

from support.command import snapshot
from support.packages import SITE, add_source, add_wheel, pip_install
from support.projects import Project


def test_repair_that_fails_or_is_killed_changes_nothing(site):
    prefix = site.install()
    module = prefix / SITE / "helper/__init__.py"
    module.write_text("__version__ = 'mine, and longer'\n")
    before = snapshot(prefix)
    shutil.rmtree(site.home / "cache")
    site.mirror.stalls_on = "helper-1.0"
    with site.accelenv.start("install", "tiny") as victim:
        assert site.mirror.stalled.wait(60)
        victim.send_signal(signal.SIGKILL)
    site.mirror.resume.set()
    assert snapshot(prefix) == before
    site.accelenv.refuses("install", "tiny", status=3, variables={"PIP_INDEX_URL": f"{site.mirror.url}/nothing"})
    assert snapshot(prefix) == before

    assert f"undid changes to {SITE}/helper/__init__.py" in site.accelenv("install", "tiny").stderr
    assert module.read_text() == "__version__ = '1.0'\n"
    assert list(snapshot(site.home / "undone").values()) == [b"__version__ = 'mine, and longer'\n"]


def test_environment_in_use_only_gets_back_what_is_missing(site):
    prefix = site.install()
    module = prefix / SITE / "engine/__init__.py"
    with site.accelenv.start("run", "tiny", "--", "sh", "-c", "echo started; cat") as user:
        assert user.stdout.readline() == "started\n"
        module.unlink()
        (prefix / "bin/python").unlink()
        site.install()
        assert module.read_text() == "origin = 'conda'\n"
        module.write_text("origin = 'my edit'\n")
        assert "in use by process" in site.accelenv.refuses("install", "tiny", status=1)
        (prefix / "accelenv.json").unlink()
        assert "in use by process" in site.accelenv.refuses("install", "tiny", status=1)
        assert module.read_text() == "origin = 'my edit'\n"


def test_what_pip_displaced_comes_back_and_only_a_full_repair_removes_the_rest(site):
    prefix = site.install()
    add_wheel(site.index, "extra", "1.0")
    add_wheel(site.index, "helper", "2.0", files={"helper/__init__.py": "", "helper/newer/part.py": ""})
    add_wheel(site.index, "engine", "2.0")
    (prefix / SITE / "engine-1.0.dist-info/RECORD").write_text(
        "engine/__init__.py,,\nengine-1.0.dist-info/METADATA,,\n"
    )
    pip_install(site, prefix, "extra", "helper==2.0", "engine==2.0")
    said = site.accelenv("install", "tiny").stderr
    assert "accelenv add engine==2.0" in said
    assert "accelenv add helper==2.0" in said
    assert site.python("import engine, extra, helper; print(engine.origin, helper.__version__)") == "conda 1.0"
    assert list(prefix.glob(f"{SITE}/*-2.0.dist-info")) + list(prefix.glob(f"{SITE}/helper/newer")) == []
    assert "accelenv add extra==1.0" in site.accelenv("install", "tiny", "--repair").stderr
    assert subprocess.run([prefix / "bin/python", "-c", "import extra"]).returncode == 1
    assert "repair" not in site.accelenv("install", "tiny", "--repair").stderr


def test_repair_writes_through_no_link_to_the_users_own_code(site):
    package, checkout = site.install() / SITE / "helper", site.root / "checkout"
    package.rename(checkout)
    package.symlink_to(checkout)
    (checkout / "__init__.py").write_text("work = 'of a whole week'\n")
    site.install()
    assert (package / "__init__.py").read_text() == "__version__ = '1.0'\n"
    assert (checkout / "__init__.py").read_text() == "work = 'of a whole week'\n"


def test_package_built_from_source_is_copied_and_restored(site):
    add_source(site.index, "built", "1.0")
    project = Project(site, site.root / "project")
    project.init()
    project.accelenv("add", "built")
    module = Path(project.python("import built; print(built.__file__)"))
    assert module.stat().st_nlink == 1
    module.unlink()
    project.accelenv("install")
    assert module.read_text() == "__version__ = '1.0'\n"
