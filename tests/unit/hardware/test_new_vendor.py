"""A vendor that accelenv has never heard of needs one module and a row of targets.toml."""

import json
import subprocess
import sys

import pytest

from support.checkout import copy_checkout

MODULE = """
import os

from accelenv.hardware.accelerator import Accelerator, ImageParts
from accelenv.hardware.accelerator import Obstacle


class Acme(Accelerator):
    kind = "npu"
    visibility_variable = "ACME_CARDS"
    hiding_variables = {"ACME_CARDS": "none"}
    image = ImageParts(base="example.org/acme:1", variables={"ACME_MODE": "fast"})
    kubernetes_resource = "acme.example/npu"

    def obstacle(self, target, gpus):
        return None if os.path.exists(%r) else Obstacle("the Acme card is unplugged", "Plug it in.")

    def default_variables(self, kernel_cache):
        return {"ACME_CACHE": str(kernel_cache / "acme")}


ACCELERATOR = Acme()
"""
VARIABLES = "import json, os; print(json.dumps(dict(os.environ)))"


@pytest.fixture
def npu_site(site):
    rows = site.envs / "targets.toml"
    rows.write_text(rows.read_text().replace('device = "cpu"', 'device = "npu"'))
    return site


def test_one_module_is_enough(npu_site, tmp_path):
    site, checkout, card = npu_site, copy_checkout(tmp_path / "checkout"), tmp_path / "card"
    (checkout / "src/accelenv/hardware/accelerators/npu.py").write_text(MODULE % str(card))
    site.accelenv.variables["PYTHONPATH"] = str(checkout / "src")
    assert "unplugged" in site.accelenv.refuses("run", "--device=npu", "--", "true", status=3)

    card.touch()
    assert json.loads(site.accelenv("targets", "--json").stdout)["auto"] == "tiny"
    seen = json.loads(site.python(VARIABLES, "--device=npu:1", variables={"ACME_CARDS": "4,6"}))
    assert (seen["ACCELENV_DEVICE"], seen["ACME_CARDS"]) == ("npu", "6")
    assert seen["ACME_CACHE"] == str(site.home / "cache/kernels/acme")
    assert "NEO_CACHE_DIR" not in seen
    assert json.loads(site.python(VARIABLES, "--device=cpu"))["ACME_CARDS"] == "none"

    image = f"--image-from=example.org/kit@sha256:{'0' * 64}"
    manifest = site.accelenv("submit", "--gpus=2", "--scheduler=kubernetes", image, "--dry-run", "--", "true").stdout
    assert '"acme.example/npu": 2' in manifest

    (checkout / "envs/targets.toml").write_text((site.envs / "targets.toml").read_text())
    subprocess.run([sys.executable, checkout / "scripts/dockerfiles.py"], env=site.accelenv.variables, check=True)
    dockerfile = (checkout / "images/tiny/Dockerfile").read_text()
    assert "BASE_IMAGE=example.org/acme:1" in dockerfile
    assert "ACME_MODE=fast" in dockerfile


@pytest.mark.parametrize("command", [["targets"], ["run", "tiny", "--", "true"], ["install", "tiny"]])
def test_device_that_no_module_serves_is_an_error(npu_site, command):
    message = npu_site.accelenv.refuses(*command, status=2)
    assert "targets.toml" in message
    assert "'npu' is not a kind of device" in message
    assert not npu_site.home.exists()
