"""JSON output keeps its released keys. test_real_environment.py has the output that needs the frameworks."""

import json

import pytest

LOG = """\
W tensorflow/compiler/tf2tensorrt/utils/py_utils.cc:38] TF-TRT Warning: Could not find TensorRT
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB.
"""


@pytest.fixture
def releases(release):
    return [release]


def test_targets(accelenv, project, missing_keys):
    assert missing_keys("targets", accelenv("targets", "--json", cwd=project).stdout) == []


def test_envs(accelenv, environment, missing_keys):
    assert missing_keys("envs", accelenv("envs", "--json").stdout) == []


def test_explain(accelenv, missing_keys):
    assert missing_keys("explain", accelenv("explain", "--json", stdin=LOG).stdout) == []


def test_doctor_with_a_finding(accelenv, stored, missing_keys, tmp_path):
    saved = json.loads((stored / "facts.json").read_text())
    saved["facts"]["variables"]["KERAS_BACKEND"] = "absent"
    (tmp_path / "facts.json").write_text(json.dumps(saved))
    assert missing_keys("doctor", accelenv("doctor", "--from", "facts.json", "--json", status=1).stdout) == []
