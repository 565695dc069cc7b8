"""Real environments to break. They download from PyPI and conda-forge, so CI leaves them out."""

import os
import re
import subprocess
import sys

import pytest
import uv

from support.command import Accelenv


class User:
    """Someone at a shell, in one folder. Variables that a command exports stay set."""

    def __init__(self, folder, variables):
        self.folder, self.variables = folder, variables

    def tries(self, line):
        saved = self.folder / ".variables"
        script = f'{line}\nstatus=$?; env -0 > "{saved}"; exit $status'
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL, "text": True}
        done = subprocess.run(["bash", "-c", script], cwd=self.folder, env=self.variables, timeout=1800, **streams)
        self.variables = dict(each.split("=", 1) for each in saved.read_text().split("\0") if each)
        return done

    def runs(self, line):
        done = self.tries(line)
        assert done.returncode == 0, f"{line}\n{done.stdout}"
        return done.stdout

    def writes(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def is_advised(self, line, cause):
        """Run a command that must fail, and return the `fix` and `run` rows that `explain` prints for its output."""
        failed = self.tries(line)
        assert failed.returncode != 0, f"{line} worked\n{failed.stdout}"
        printed = Accelenv(self.variables)("explain", stdin=failed.stdout, cwd=self.folder).stdout
        print(failed.stdout[-3000:], printed, sep="\n")
        first = re.search(r"^1\. .*\[(.*)\]\n((?:   .*\n)+)", printed, re.MULTILINE)
        assert first
        assert first[1] == cause
        return dict(re.findall(r"^   (fix|run): +(.*)", first[2], re.MULTILINE))

    def is_helped(self, line, cause):
        """The command fails, the printed advice is run as it stands, and the command works. Returns the advice."""
        advised = self.is_advised(line, cause)["run"]
        self.runs(advised)
        self.runs(line)
        return advised


def user_in(folder):
    programs = [os.path.dirname(sys.executable), os.path.dirname(uv.find_uv_bin()), os.environ["PATH"]]
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "ACCELENV_PROJECT")}
    return User(folder, variables | {"PATH": os.pathsep.join(programs), "PIP_COMPILE": "0"})


@pytest.fixture(scope="session")
def shared_python(pytestconfig):
    """Has conda-forge's CPU torch. Every test's virtual environment sees that, and its own packages come first."""
    owner = user_in(pytestconfig.cache.mkdir("advice"))  # kept, so that it is installed only once
    if not (owner.folder / "accelenv.lock").exists():
        owner.writes("requirements.txt", "torch==2.6.0\nnumpy>=2\n")
        owner.runs("accelenv init --target cpu-torch --python 3.11")
    return owner.runs("accelenv --quiet install").splitlines()[-1] + "/bin/python"


@pytest.fixture
def newcomer(tmp_path):
    """Has accelenv and uv, and no environment yet."""
    return user_in(tmp_path)


@pytest.fixture
def user(newcomer, shared_python):
    """Has an active virtual environment with pip, torch 2.6 and NumPy 2."""
    newcomer.runs(f"uv venv --seed --system-site-packages --python {shared_python} env && . env/bin/activate")
    return newcomer
