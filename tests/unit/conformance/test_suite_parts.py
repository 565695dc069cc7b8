"""The suite's own helpers can fail, and its reports claim no more than was seen."""

import json
import runpy
import textwrap
from xml.etree import ElementTree

import pytest

from accelenv.base import resources
from accelenv.base.errors import CheckFailed
from accelenv.conformance import report
from accelenv.conformance.report import Check, Result
from accelenv_guest.worker import ProbeFailed, Worker
from support.locks import shipped_lock

HELPERS = runpy.run_path(str(resources.CONFORMANCE_SUITE / "assertions.py"))
SEES = "test_placement.py::test_framework_sees_the_device[torch]"


@pytest.mark.parametrize(
    ("helper", "good", "bad", "message"),
    [
        ("assert_on", ("cuda", "cuda"), ("cpu", "cuda"), "it: expected on cuda, found on cpu"),
        ("assert_on", ({"a": ["mps"]}, "mps"), ({"a": ["cpu", "mps"]}, "mps"), "it, a: .* found on cpu and mps"),
        ("assert_on", (["cpu"], "cpu"), ([], "cpu"), "found on nothing"),
        ("assert_close", ([[1.0]], [[1.05]], 0.1), ([[1, 2]], [[1, 3]], 0.1), "expected 3 within 0.1, found 2"),
        ("assert_close", (0, 0, 0), (float("nan"), 0, 1), "found nan"),
        ("assert_close", ([1], [1], 0), ([], [], 1), "expected 0 values"),
        ("assert_at_least", (0.9, 0.9), (float("nan"), 0.9), "expected at least 0.9, found nan"),
        ("assert_none", ([],), (iter("abcdefghij"),), r"(?s)found 10: a.*and 2 more"),
    ],
)
def test_assertion_helpers(helper, good, bad, message):
    HELPERS[helper]("it", *good)
    with pytest.raises(AssertionError, match=message):
        HELPERS[helper]("it", *bad)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("import ctypes; print('last words'); ctypes.string_at(0)", r"(?s)crashed with SIGSEGV.*Segmentation fault"),
        ("import os; os._exit(127)", "status 127"),
        ("import time; time.sleep(60)", "no answer in 3 s"),
        ("raise ValueError('no')", "raised ValueError: no"),
    ],
)
def test_worker_survives_its_framework(tmp_path, body, message):
    (tmp_path / "faulty.py").write_text(textwrap.dedent(body))
    (tmp_path / "noisy.py").write_text("print('banner'); __version__ = '1'")
    worker = Worker({"PYTHONPATH": str(tmp_path)}, timeout=3 if "sleep" in body else 60)
    with pytest.raises(ProbeFailed, match=message):
        worker("imports.versions", modules=["faulty"])
    worker._timeout = 60
    assert worker("imports.versions", modules=["noisy"])["noisy"]["version"] == "1"
    worker.close()


def result_of(name, *checks):
    return Result(shipped_lock(name), list(checks), complete=True, seconds=1)


@pytest.mark.parametrize(
    ("name", "check", "evidence"),
    [
        ("cpu", Check("train", "passed", uses_device=True), "hardware"),
        ("cpu", Check("files", "passed"), "static"),
        ("cuda", Check(SEES, "passed", uses_device=True, notes={"device": "cuda"}), "hardware"),
        ("cuda", Check(SEES, "failed", uses_device=True, notes={"device": "cpu"}), "static"),
        ("cuda", Check("device_cpu_is_honoured", "passed", uses_device=True), "static"),
    ],
)
def test_evidence(name, check, evidence):
    assert result_of(name, check).evidence == evidence


def test_skips_are_no_pass():
    with pytest.raises(CheckFailed, match="No check ran"):
        result_of("cpu", Check("a", "skipped")).require_success()


def test_reports_keep_messages_as_text(tmp_path):
    message = "a | <b> \x1b[31m\n# heading"
    checks = Check("f.py::a", "passed"), Check("f.py::b", "failed", message), Check("f.py::c", "skipped", "why")
    report.write(report.as_document(result_of("xpu", *checks)), tmp_path)
    document = json.loads((tmp_path / "report.json").read_text())
    assert [document[key] for key in ("target", "evidence", "passed", "failed", "skipped")] == [
        "xpu",
        "static",
        1,
        1,
        1,
    ]
    assert document["checks"][1]["message"] == message
    assert document["declared_devices"] == {"torch": "xpu", "tensorflow": "cpu", "jax": "cpu"}
    assert ElementTree.parse(tmp_path / "junit.xml").find(".//failure").text == "a | <b> ?[31m\n# heading"
    markdown = (tmp_path / "report.md").read_text()
    assert r"a \| \<b\>" in markdown
    assert "\n# heading" not in markdown
