"""A site with a tiny target and its own mirror. rattler and uv are the real ones; only the packages are small."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from accelenv.base import resources
from accelenv.hardware.system import this_system
from support.command import Accelenv, bare_variables
from support.mirror import Mirror
from support.packages import PYTHON, SITE, add_conda, add_python, add_wheel

PLATFORM = this_system().platform
TARGETS = f"""
format = 1
[targets.tiny]
summary = "for tests"
platforms = ["{PLATFORM}"]
device = "cpu"
backends = ["torch", "jax"]
on_device = ["torch", "jax"]
"""
SPEC = f"""\
channels:
  - forge
dependencies:
  - python={PYTHON}
  - pyengine
  - pip:
      - trainer
"""


def add_engine(channel, version):
    """As conda's `pytorch` is the wheel `torch`."""
    files = {
        f"{SITE}/engine/__init__.py": "origin = 'conda'\n",
        f"{SITE}/engine-{version}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: engine\nVersion: {version}\n",
        "etc/conda/activate.d/engine.sh": 'export ENGINE_DATA="$CONDA_PREFIX/share"\n',
    }
    add_conda(channel, "pyengine", version, files, depends=["python"])


@dataclass
class Site:
    root: Path
    mirror: Mirror
    accelenv: Accelenv

    add_engine = staticmethod(add_engine)

    @property
    def home(self):
        return Path(self.accelenv.variables["ACCELENV_HOME"])

    @property
    def envs(self):
        return self.root / "envs"

    @property
    def folder(self):
        return self.envs / "tiny" / PLATFORM

    @property
    def channel(self):
        return self.mirror.folder / "forge"

    @property
    def index(self):
        return self.mirror.folder / "simple"

    def edit(self, name, old, new):
        path = self.folder / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def install(self, *arguments, **options):
        return Path(self.accelenv("install", "tiny", *arguments, **options).stdout.strip())

    def python(self, code, *arguments, **options):
        return self.accelenv("run", "tiny", *arguments, "--", "python", "-c", code, **options).stdout.strip()

    def copy_to(self, root):
        """A site on copies of this one's folders."""
        for name in ("mirror", "envs"):
            shutil.copytree(self.root / name, root / name)
        return open_site(root)

    def installed(self):
        return sorted(self.home.glob("envs/*"))


def open_site(root):
    mirror = Mirror(root / "mirror")
    variables = {
        **bare_variables(root / "user"),
        "ACCELENV_HOME": root / "accelenv home",
        "ACCELENV_ENVS": root / "envs",
        "CONDA_CHANNEL_ALIAS": mirror.url,
        "PIP_INDEX_URL": f"{mirror.url}/simple",
    }
    return Site(root, mirror, Accelenv(variables))


@pytest.fixture(scope="session")
def locked_once(tmp_path_factory):
    site = open_site(tmp_path_factory.mktemp("locked"))
    add_python(site.channel)
    add_engine(site.channel, "1.0")
    add_wheel(site.index, "engine", "1.0", requires=["huge-gpu-library"])
    add_wheel(site.index, "helper", "1.0")
    add_wheel(site.index, "trainer", "1.0", requires=["engine>=1", "helper"])
    site.folder.mkdir(parents=True)
    (site.envs / "targets.toml").write_text(TARGETS)
    (site.folder / "environment.yml").write_text(SPEC)
    site.accelenv("lock")
    yield site
    site.mirror.close()


@pytest.fixture
def site(locked_once, tmp_path):
    """Locked and not installed. Its mirror is at another address than the one it was locked through."""
    site = locked_once.copy_to(tmp_path)
    yield site
    site.mirror.close()


@pytest.fixture(scope="session")
def ready(locked_once):
    """Installed, and shared: for tests that change nothing."""
    locked_once.install()
    return locked_once


@pytest.fixture
def shipped(tmp_path):
    """accelenv with a copy of its real targets, an empty home and no network."""
    shutil.copytree(resources.DATA / "envs", tmp_path / "envs")
    homes = {"ACCELENV_HOME": tmp_path / "home", "ACCELENV_ENVS": tmp_path / "envs"}
    return Accelenv(bare_variables(tmp_path / "user") | homes)


@pytest.fixture
def small_disk(site):
    """Call it to mount a filesystem on the home, or to resize that."""
    site.home.mkdir()

    def mount(options):
        again = "remount," if os.path.ismount(site.home) else ""
        if (
            sys.platform != "linux"
            or subprocess.run(["mount", "-t", "tmpfs", "-o", again + options, "tmpfs", site.home]).returncode != 0
        ):
            pytest.skip("needs Linux and the right to mount")

    yield mount
    if os.path.ismount(site.home):
        subprocess.run(["umount", "--lazy", site.home], check=True)
