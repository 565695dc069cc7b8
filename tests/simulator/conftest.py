import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from accelenv.hardware.system import this_system
from support.command import Accelenv
from support.foreign import new_conda_environment
from support.locks import SHIPPED

HERE = Path(__file__).parent
collect_ignore = ["libraries", "without_values"]


@pytest.fixture(scope="session")
def accelenv(tmp_path_factory):
    return Accelenv({**os.environ, "HF_HUB_OFFLINE": "1", "KERAS_HOME": tmp_path_factory.mktemp("keras")})


@pytest.fixture(scope="session")
def python_of(accelenv, tmp_path_factory):
    """The Python of a target, or with "oldest" that of the oldest Python and torch that are supported."""

    @functools.cache
    def install(target):
        if target == "oldest":
            specs = "python=3.10", "pytorch=2.4=cpu_generic*", "pytest"
            return new_conda_environment(tmp_path_factory.mktemp("oldest") / "env", *specs) / "bin/python"
        if this_system().platform not in SHIPPED.targets[target].platforms:
            pytest.skip(f"not run: {target} isn't for {this_system().platform}")
        return Path(accelenv("install", target).stdout.strip(), "bin/python")

    return install


@pytest.fixture(scope="session")
def python(python_of):
    return python_of("cpu")


@pytest.fixture(scope="session")
def libraries(python, tmp_path_factory):
    """The variables that put libraries/requirements.txt on top of the cpu target."""
    folder = tmp_path_factory.mktemp("libraries")
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", folder, "-r", HERE / "libraries/requirements.txt"], check=True)
    return {"PYTHONPATH": folder}


@pytest.fixture
def simulate(accelenv, python, tmp_path):
    """Runs source code as train.py."""

    def run(source, *options, arguments=(), status=0):
        (tmp_path / "train.py").write_text(f"import torch; from torch import nn\n{source.strip()}\n")
        return accelenv("simulate", "--python", python, *options, "train.py", *arguments, status=status, cwd=tmp_path)

    return run
