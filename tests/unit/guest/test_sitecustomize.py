"""accelenv's two sitecustomize modules work together, and with an environment's own."""

import subprocess
import sys
from pathlib import Path

import pytest

import accelenv_guest

GUEST = Path(accelenv_guest.__file__).parent
STAND_IN_TORCH = """
from types import SimpleNamespace as Space
mps, accelerator, backends = Space(), Space(), Space(mps=Space(is_available=lambda: True))
"""


def printed_by(code, folders, tmp_path, **variables):
    (tmp_path / "torch.py").write_text(STAND_IN_TORCH)
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    path = ":".join([*(str(GUEST / name) for name in folders), str(tmp_path)])
    finished = subprocess.run(
        [sys.executable, "-c", code], env={"PYTHONPATH": path, **variables}, capture_output=True, text=True, check=True
    )
    assert finished.stderr == ""  # Python only prints an error in a sitecustomize, and goes on
    return finished.stdout.split()


@pytest.mark.parametrize("folders", [["hide_mps"], ["startup", "hide_mps"], ["hide_mps", "startup"]], ids="+".join)
def test_mps_is_hidden_and_the_environments_own_module_runs_once(folders, tmp_path):
    code = "import torch; print(torch.backends.mps.is_available())"
    assert printed_by(code, folders, tmp_path) == ["own", "False"]


@pytest.mark.parametrize("folders", [["startup"], ["startup", "hide_mps"], ["hide_mps", "startup"]], ids="+".join)
def test_simulator_starts_wherever_its_folder_is_on_the_path(folders, tmp_path):
    code = "from accelenv_guest.simulator import boot; print(boot.is_on())"
    assert printed_by(code, folders, tmp_path, ACCELENV_SIMULATION="{}") == ["own", "True"]
