"""The rules of the code's shape can fail, and hold."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from accelenv.base import resources
from support.checkout import copy_checkout

SOURCES = sorted((resources.DATA / "src").rglob("*.py"))
# How accelenv's own processes talk to each other.
INTERNAL_VARIABLES = {
    "COMPLETE",
    "STARTUP_CODE",
    "STARTUP_SAVED",
    "COMMAND",
    "FRAMEWORKS",
    "JAX_MEETING",
    "LAUNCH",
    "MAX_STEPS",
    "NODE_REPORT",
    "OUTER_VARIABLES",
    "PROJECT_PATH",
    "SIMULATED_FIRST_RANK",
    "SIMULATED_RANKS",
    "SIMULATED_SPAWNER",
    "SIMULATED_WORLD",
    "SNAPSHOT",
    "STEP_LOG",
    "SUBJECT",
    "VENDOR_INDEX",
}


def run_in(checkout, *command):
    environ = {"PYTHONPATH": str(checkout / "src")}
    return subprocess.run(command, cwd=checkout, env=environ, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("module", "imported", "contract"),
    [
        ("model/targets.py", "hardware.gpus", "Each layer uses only those below it"),
        ("bench/plot.py", "jobs.quoting", "Each layer uses only those below it"),
        ("jobs/records.py", "jobs.schedulers", "No cycle inside a layer"),
    ],
    ids=["upward", "between features", "cycle"],
)
def test_import_linter_refuses(tmp_path, module, imported, contract):
    with (copy_checkout(tmp_path) / "src/accelenv" / module).open("a") as file:
        file.write(f"import accelenv.{imported}\n")
    linted = run_in(tmp_path, Path(sys.executable).with_name("lint-imports"), "--no-cache")
    assert linted.returncode == 1
    assert f"{contract} BROKEN" in linted.stdout


def test_every_variable_is_documented():
    def names_in(path):
        return set(re.findall(r"ACCELENV_([A-Z_]*[A-Z])\b", path.read_text()))

    used, documented = set().union(*map(names_in, SOURCES)), names_in(resources.DATA / "docs/reference/variables.md")
    assert used - documented == INTERNAL_VARIABLES


def test_edited_dockerfile_is_found_and_written_again(tmp_path):
    path = copy_checkout(tmp_path) / "images/cuda/Dockerfile"
    generated = path.read_text()
    assert run_in(tmp_path, sys.executable, "scripts/dockerfiles.py", "--check").returncode == 0
    path.write_text(generated.replace("USER 1000:1000", "USER root"))
    assert "cuda differs" in run_in(tmp_path, sys.executable, "scripts/dockerfiles.py", "--check").stderr
    run_in(tmp_path, sys.executable, "scripts/dockerfiles.py")
    assert path.read_text() == generated
