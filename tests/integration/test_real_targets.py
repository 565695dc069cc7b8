import fcntl
import os
import subprocess
import sys

import pytest

from accelenv.base import resources
from accelenv.base.home import Home
from accelenv.commands.choosing import lock_for_this_machine
from accelenv.environments import preflight
from support.command import Accelenv
from support.locks import NO_PROJECT, SHIPPED

SEEN_BY_KERAS = "import keras; print(keras.backend.backend())"


def test_importing_the_frameworks_compiles_almost_nothing(install, accelenv, home):
    if any(home.environments.glob("cpu-*")):  # other tests' imports would have mended it
        accelenv("envs", "remove", "cpu")
    with (install("cpu") / "accelenv-compiling").open() as sign:
        fcntl.flock(sign, fcntl.LOCK_SH)  # which waits for the background process
    code = (
        "import sys\n"
        "sys.addaudithook(lambda event, a: event == 'compile' and str(a[1]).endswith('.py') and print(a[1]))\n"
        "import torch, torchvision, tensorflow, jax, keras\n"
        "print(len(sys.modules))"
    )
    fresh = accelenv("run", "cpu", "--", "python", "-B", "-c", code)
    *compiled, loaded = fresh.stdout.splitlines()
    assert len(compiled) < 0.02 * int(loaded)  # the install guesses what is imported, and runs none of it


def test_ipex_passes(install, run_checks):
    install("ipex")
    report = run_checks("ipex", status=0)
    assert (report["evidence"], report["complete"]) == ("hardware", True)
    assert any(check["id"].endswith("ipex_optimize") and check["outcome"] == "passed" for check in report["checks"])


def test_keras_takes_torch_until_told_otherwise(cpu, accelenv, tmp_path):
    def backend(*options):
        variables = {"HOME": tmp_path, "KERAS_BACKEND": None, "KERAS_HOME": None}
        return accelenv("run", "cpu", *options, "--", "python", "-c", SEEN_BY_KERAS, variables=variables).stdout

    assert backend("--backend", "jax") == "jax\n"
    assert backend() == "torch\n"


def test_room_that_is_checked_for_is_near_the_room_taken(cpu, tmp_path):
    inodes = {}
    for folder, _, names in os.walk(cpu):
        for name in (".", *names):
            status = os.lstat(os.path.join(folder, name))
            inodes[status.st_ino] = status.st_blocks * 512
            if (name == "." or status.st_nlink == 1) and not name.endswith(".pyc"):  # the cache has another
                inodes[status.st_ino, "cached"] = status.st_blocks * 512
    needed = preflight.room_needed(
        lock_for_this_machine(NO_PROJECT, SHIPPED.targets["cpu"]), Home(tmp_path), hard_links=True
    )
    assert 1 <= needed.bytes / sum(inodes.values()) < 1.4
    assert 1 <= needed.files / len(inodes) < 1.5


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_copy_works_outside_the_checkout(cpu, accelenv, run_checks, tmp_path, origin):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if origin == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, resources.DATA], check=True)
        (source,) = tmp_path.glob("accelenv-*.whl")
    else:
        source = f"git+{resources.DATA.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "kit"], check=True)
    subprocess.run([*pip, "--python", tmp_path / "kit/bin/python", "install", "--no-compile", source], check=True)
    installed = Accelenv(accelenv.variables, [tmp_path / "kit/bin/accelenv"])
    installed("lock", "--check", cwd=tmp_path)
    report = run_checks("cpu", select="equal_the_lock or round_trip", status=0, program=installed)
    assert (report["passed"], report["evidence"]) == (2, "hardware")
    if origin == "wheel":
        (project := tmp_path / "project").mkdir()
        installed("init", cwd=project)
        installed("add", "einops", "tf-keras", cwd=project)
        code = "import einops, tf_keras; print(tf_keras.layers.Dense(2)(tf_keras.backend.ones((1, 1))).shape)"
        assert installed("run", "cpu", "--", "python", "-c", code, cwd=project).stdout == "(1, 2)\n"
        run_in_project = ["test", "cpu", "--native", "--", "-k", "equal_the_lock or overwrite"]
        assert "0 failed" in installed(*run_in_project, cwd=project).stdout
        assert "gpu-oom" in installed("explain", stdin="CUDA out of memory").stdout
