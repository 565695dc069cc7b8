"""These tests hold the releases 80b6587 and 581313c for their users. See README.md before changing one."""

import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import Accelenv, bare_variables
from support.mirror import Mirror

STORED = Path(__file__).parent / "80b6587"
TINY = Path(__file__).parent / "581313c"
RELEASES = (STORED, TINY)
# The keys inside these objects are data, such as the names of packages, and not a part of the format.
FREE_FORM = {"versions", "variables", "requirements", "notes", "peak_bytes"}

collect_ignore = [release.name for release in RELEASES]


def pytest_configure(config):
    config.addinivalue_line("markers", "real_environment: installs the real cpu target, which takes 3.5 GB")


@pytest.fixture(scope="session")
def stored():
    """The folder of files that 80b6587 wrote."""
    return STORED


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.name)
def release(request):
    """The folder of each release in turn."""
    return request.param


@pytest.fixture
def home(tmp_path):
    return tmp_path.resolve() / "home"


@pytest.fixture
def accelenv(home, tmp_path, monkeypatch):
    """accelenv outside any project, with an empty home and no network."""
    monkeypatch.chdir(tmp_path)
    return Accelenv(bare_variables(tmp_path / "user") | {"ACCELENV_HOME": home})


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(STORED / "project", tmp_path / "project")


@pytest.fixture
def stand_in(accelenv, tmp_path):
    """Puts a shell script first on accelenv's PATH, in place of a program."""
    folder = tmp_path / "bin"
    folder.mkdir()
    accelenv.variables["PATH"] = f"{folder}{os.pathsep}{accelenv.variables['PATH']}"

    def write(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    return write


@pytest.fixture
def linux_64():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("not run: the stored files are for linux-64")


@pytest.fixture
def restore(home):
    """Puts a folder of the released home into this test's home."""

    def restore(folder):
        for source in (STORED / "home" / folder).rglob("*"):
            if source.is_file():
                copy = home / source.relative_to(STORED / "home")
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(source.read_text().replace("@HOME@", str(home)))

    return restore


@pytest.fixture
def environment(accelenv, home, restore, linux_64):
    """The released cpu environment: its receipt, and a stand-in for its Python. The released locks are in use."""
    restore("envs")
    (prefix,) = (home / "envs").iterdir()
    (prefix / "bin").mkdir()
    (prefix / "bin/python").symlink_to(sys._base_executable)
    accelenv.variables["ACCELENV_ENVS"] = str(STORED / "project/accelenv-locks/_base")
    return prefix


@pytest.fixture(scope="session")
def real_accelenv():
    """accelenv with the developer's own home and mirrors, and with the cpu target installed."""
    accelenv = Accelenv(os.environ)
    accelenv("install", "cpu")
    return accelenv


@pytest.fixture
def releases():
    """Those whose keys `missing_keys` looks for. A module can narrow them."""
    return RELEASES


@pytest.fixture
def missing_keys(releases):
    """Lists the keys that an output had in a release, and that a JSON text lacks."""
    recorded = [json.loads((release / "json-keys.json").read_text()) for release in releases]

    def missing_keys(output, text):
        released = {key for each in recorded for key in each.get(output, ())}
        assert released, f"no keys are recorded for {output}"
        return sorted(released - set(key_paths(json.loads(text))))

    return missing_keys


@pytest.fixture
def tiny_python(home, linux_64):
    """The interpreter behind the tiny `python` package of 581313c, which finds it through a link above itself."""
    found = sys._base_executable if sys.version_info[:2] == (3, 11) else shutil.which("python3.11")
    ask = [found, "-c", "import sys; print(sys._base_executable)"]  # it may be a shim, or a virtual environment's
    if not found or not (python := subprocess.run(ask, capture_output=True, text=True).stdout.strip()):
        pytest.skip("not run: the stored environments are for Python 3.11")
    (home.parent / "interpreter").symlink_to(python)
    return Path(python)


@pytest.fixture
def tiny_mirror(accelenv, home, tiny_python):
    """Points `accelenv` at the mirror and the shipped target of 581313c. Each package has a newer version there."""
    mirror = Mirror(shutil.copytree(TINY / "mirror", home.parent / "mirror"))
    envs = shutil.copytree(TINY / "envs", home.parent / "envs")
    accelenv.variables |= {"CONDA_CHANNEL_ALIAS": mirror.url, "PIP_INDEX_URL": f"{mirror.url}/simple"}
    accelenv.variables["ACCELENV_ENVS"] = str(envs)
    yield mirror
    mirror.close()


@pytest.fixture
def tiny_project(home, tiny_mirror, monkeypatch):
    """The project of 581313c, as the working folder, with nothing installed."""
    project = shutil.copytree(TINY / "project", home.parent / "project")
    monkeypatch.chdir(project)
    return project


@pytest.fixture
def tiny_restore(home, tiny_mirror, tiny_python):
    """Writes the files of a listing as 581313c would have, had it run in this test's folder."""
    root = home.parent

    def restore(listing, project=""):
        def name(text):  # as that release derived it from the project's path
            return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]

        mount_point = next(each for each in (root, *root.parents) if os.path.ismount(each))
        values = {"HOME": home, "SITE": root / "site", "PROJECT": project, "PROJECT_ID": name(project)}
        values |= {"PYTHON": tiny_python, "PYTHON_FOLDER": tiny_python.parent, "TOOL": root / "replaced-accelenv"}
        values |= {"MIRROR": tiny_mirror.url, "DISK": f"1:{platform.node()}:{mount_point}"}

        def fill(text):
            text = re.sub(r"@PRIVATE:(\w+)@", lambda found: name(f"{found[1]} {project}"), text)
            return re.sub(r"@([A-Z_]+)@", lambda found: str(values[found[1]]), text)

        for relative, entry in json.loads((TINY / listing).read_text()).items():
            path = root / fill(relative)
            path.parent.mkdir(parents=True, exist_ok=True)
            if "link" in entry:
                path.symlink_to(fill(entry["link"]))
            else:
                path.write_text(fill(entry["text"]))
                path.chmod(int(entry["mode"], 8))

    return restore


@pytest.fixture
def tiny_home(home, tiny_project, tiny_restore, stand_in):
    """The home after `install tiny` and two jobs: 4241 has ended, and 4242, with a snapshot, is in the queue."""
    tiny_restore("home.json", tiny_project)
    (script,) = home.glob("jobs/train-*/job.sh")
    stand_in("squeue", f"echo '4242|N/A|PENDING|0|0:00|1|main|Priority|train|{script}'")
    stand_in("sbatch", 'for last; do :; done; echo "$last" >"$0.script"; echo 4243')
    stand_in("srun", 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"')
    for name in ("sacct", "scontrol"):
        stand_in(name, "exit 0")
    return home


@pytest.fixture
def tiny_prefix(tiny_home):
    """The project's installed environment of `tiny`, with its development packages."""
    (debugger,) = tiny_home.glob("envs/*/bin/debugger")
    return debugger.parents[1]


@pytest.fixture
def tiny_site(accelenv, home, tiny_restore):
    """The environment of `tiny` in the site store of 581313c, which `accelenv` now uses."""
    tiny_restore("site.json")
    accelenv.variables["ACCELENV_SITE"] = str(home.parent / "site")
    (prefix,) = home.parent.glob("site/envs/*")
    return prefix


@pytest.fixture
def tiny_layered_project(home, tiny_site, monkeypatch):
    """A project of 581313c that fits over the site store, as the working folder, with nothing installed."""
    project = shutil.copytree(TINY / "layered", home.parent / "layered")
    monkeypatch.chdir(project)
    return project


@pytest.fixture
def tiny_pack():
    """The pack of `tiny_project`. It has no accelenv in it, so only `install --pack` installs it."""
    return TINY / "project.pack"


def key_paths(value, path=""):
    """Every key of a JSON value, written as in `.targets[].name`."""
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key not in FREE_FORM:
                yield from key_paths(item, f"{path}.{key}")
