"""report.json, report.md and junit.xml."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from accelenv import __version__
from accelenv.base import secrets
from accelenv.base.errors import BadInput
from accelenv.base.formats import REPORT_FORMAT
from accelenv.base.textfiles import write_files
from accelenv.conformance.result import Result, Unlocked
from accelenv.model.lock import Lock

_FILES = ("report.json", "report.md", "junit.xml")
_MEANING = {
    "hardware": "it ran on the real device",
    "simulated": "torch ran on the CPU, with the simulated accelerator in place of the device",
    "static": "the packages were inspected and imported, and nothing ran on a device",
}
_NOT_IN_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def remove_earlier(folder: Path) -> None:
    """Remove an earlier run's report, so that a run which crashes can't seem to have passed."""
    for name in _FILES if folder.is_dir() else ():
        try:
            (folder / name).unlink(missing_ok=True)
        except OSError:
            raise BadInput(f"Can't write the report in {folder}.", "Choose another folder.") from None


def prepare_folder(folder: Path) -> None:
    """Make the report's folder before the run, so that a bad path is refused at once."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"Can't make the report's folder {folder}: {error.strerror}.", "Choose another.") from None
    if not os.access(folder, os.W_OK):
        raise BadInput(f"Can't write the report in {folder}.", "Choose another folder.")


def write(document: dict[str, Any], folder: Path) -> None:
    document = secrets.hidden_in(document)
    texts = json.dumps(document, indent=2) + "\n", _markdown(document), _junit(document)
    write_files({folder / name: text for name, text in zip(_FILES, texts, strict=True)})


def as_document(result: Result) -> dict[str, Any]:
    target = result.target
    return {
        "format": REPORT_FORMAT,
        "accelenv": __version__,
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "target": target.name,
        "packages": result.own_target.name,
        **_what_was_tested(result.lock),
        "device": target.device,
        "evidence": result.evidence,
        "ok": result.ok,
        "complete": result.complete,
        "passed": result.count("passed"),
        "failed": result.count("failed"),
        "skipped": result.count("skipped"),
        "seconds": result.seconds,
        "declared_devices": {name: target.device if name in target.on_device else "cpu" for name in target.backends},
        "warnings": result.notes,
        "checks": [asdict(check) for check in result.checks],
    }


def _what_was_tested(lock: Lock | Unlocked) -> dict[str, Any]:
    if isinstance(lock, Unlocked):
        return {
            "platform": lock.platform,
            "lock": None,
            "image": lock.image,
            "versions": lock.versions,
            "python": lock.python,
            "why_this_device": lock.why_this_device,
        }
    return {
        "platform": lock.platform.name,
        "lock": lock.digest,
        "image": None,  # only the host knows an image's id
        "versions": lock.headline_versions,
    }


def _markdown(report: dict[str, Any]) -> str:
    packages = report.get("packages", report["target"])
    borrowed = packages != report["target"]
    devices = ", ".join(f"{name} on {on}" for name, on in report["declared_devices"].items())
    if report["lock"]:
        expected, origin = f"The target declares: {devices}", f"Lock `{report['lock'][:12]}`"
    else:
        expected = f"Expected: {devices} ({report['why_this_device']})"
        origin = f"Python {_escaped(report['python'])}"
    lines = [
        f"# {_escaped(report['target'])} on {report['platform']}: {'passed' if report['ok'] else 'failed'}",
        "",
        f"- Evidence: **{report['evidence']}** ({_MEANING[report['evidence']]})",
        *([f"- It ran on the packages of `{packages}`, not those of `{report['target']}`"] if borrowed else []),
        f"- Checks: {report['passed']} passed, {report['failed']} failed, {report['skipped']} not run"
        + ("" if report["complete"] else " (only a part of the suite)"),
        "- Versions: " + ", ".join(f"{name} {_escaped(version)}" for name, version in report["versions"].items()),
        f"- {expected}",
        f"- {origin}, {report['date']}, {report['seconds']} s",
        *([f"- Image `{report['image']}`"] if report["image"] else []),
        *(f"- Warning: {_escaped(warning)}" for warning in report.get("warnings", ())),
        "",
        "| Check | Outcome | Notes |",
        "| --- | --- | --- |",
    ]
    for check in report["checks"]:
        notes = [check["message"].partition("\n")[0], *(f"{name}: {value}" for name, value in check["notes"].items())]
        outcome = {"skipped": "not run", "failed": "**failed**"}.get(check["outcome"], check["outcome"])
        lines.append(f"| {_escaped(check['id'])} | {outcome} | {_escaped('; '.join(filter(None, notes)))} |")
    for check in report["checks"]:
        if check["outcome"] == "failed":
            lines += ["", f"## {_escaped(check['id'])}", "", *(f"    {line}" for line in check["message"].splitlines())]
    return _NOT_IN_XML.sub("?", "\n".join(lines)) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&]|(?<!\w)_", lambda match: "\\" + match[0], text).replace("\n", " ")


def _junit(report: dict[str, Any]) -> str:
    root = ElementTree.Element("testsuites")
    totals = {"tests": len(report["checks"]), "failures": report["failed"], "errors": 0, "skipped": report["skipped"]}
    title = _NOT_IN_XML.sub("?", f"accelenv {report['target']}")
    attributes = {"name": title, "time": report["seconds"], **totals}
    suite = ElementTree.SubElement(root, "testsuite", {name: str(value) for name, value in attributes.items()})
    properties = ElementTree.SubElement(suite, "properties")
    for name in ("target", "platform", "evidence", "lock"):
        ElementTree.SubElement(properties, "property", name=name, value=_NOT_IN_XML.sub("?", report[name] or ""))
    for check in report["checks"]:
        module, _, name = check["id"].rpartition("::")
        case = ElementTree.SubElement(
            suite, "testcase", classname=module.removesuffix(".py"), name=name, time=str(check["seconds"])
        )
        if tag := {"failed": "failure", "skipped": "skipped"}.get(check["outcome"]):
            message = _NOT_IN_XML.sub("?", check["message"])
            ElementTree.SubElement(case, tag, message=message.partition("\n")[0]).text = message
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"
