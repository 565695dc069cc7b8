"""An earlier report never stands as the result of a run that crashed."""

import json
import signal
from types import SimpleNamespace

import pytest

from accelenv.base.errors import CheckFailed
from accelenv.base.home import Home
from accelenv.conformance import in_image
from accelenv.conformance.runner import SuiteOptions
from accelenv.runtimes.images import verdicts
from accelenv.runtimes.images.engine import Image

STAND_IN_FOR_PYTEST = """
import json, os, signal
with open(json.load(open(os.environ["ACCELENV_SUBJECT"]))["results"], "a") as results:
    results.write('{"selected": 2}\\n{"id": "first", "outcome": "passed"}\\n{"id": "sec')
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os.kill(os.getppid(), signal.SIGKILL)", -signal.SIGKILL),
        ("os.kill(os.getpid(), signal.SIGKILL)", 1),
        ("os._exit(0)", 1),
    ],
    ids=["accelenv is killed", "pytest is killed", "pytest leaves early"],
)
def test_natively(site, tmp_path, ending, status):
    (stand_ins := tmp_path / "stand-ins").mkdir()
    (stand_ins / "pytest.py").write_text(STAND_IN_FOR_PYTEST + ending)
    (folder := tmp_path / "report").mkdir()
    for name in ("report.json", "report.md", "junit.xml", "notes.txt"):
        (folder / name).write_text("earlier")
    site.accelenv("test", "tiny", "--native", "--report", folder, status=status, variables={"PYTHONPATH": stand_ins})
    assert [path.name for path in folder.iterdir() if path.read_text() == "earlier"] == ["notes.txt"]
    if status == 1:
        assert json.loads((folder / "report.json").read_text())["ok"] is False


def test_crash_in_an_image_takes_away_its_right_to_be_pushed(tmp_path):
    home, image = Home(tmp_path), Image("sha256:a", {})
    passed = {"format": 1, "image": image.id, "evidence": "hardware", "ok": True, "failed": 0, "complete": True}
    verdicts.record(home, image, passed)

    def run_until(status):
        runtime = SimpleNamespace(workspace=SimpleNamespace(home=home), image=image, run_sealed=lambda *_: status)
        assert in_image.run_suite(runtime, SuiteOptions()) == (status, None)
        return verdicts.passing_report(home, image, "cpu")

    assert run_until(128 + signal.SIGINT) == passed
    with pytest.raises(CheckFailed, match="Not pushed"):
        run_until(128 + signal.SIGKILL)
