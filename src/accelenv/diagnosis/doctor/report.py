"""A diagnosis as text, as Markdown and as JSON."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from accelenv import __version__
from accelenv.base.messages import columns, labelled, plain
from accelenv.diagnosis.causes import catalogue
from accelenv.diagnosis.doctor import saving
from accelenv.diagnosis.doctor.diagnosis import Diagnosis
from accelenv.diagnosis.doctor.facts import Facts
from accelenv.diagnosis.doctor.finding import Finding
from accelenv.hardware.gpus import NVIDIA, VENDORS


def _described(finding: Finding) -> dict[str, Any]:
    cause = catalogue()[finding.id]
    return {
        "id": finding.id,
        "severity": finding.severity,
        "title": cause.title,
        "evidence": finding.evidence,
        "fix": finding.fix or cause.fix,
        "fix_without_root": finding.without_root or None,
    }


def as_document(diagnosis: Diagnosis) -> dict[str, Any]:
    """The diagnosis as a JSON document, which `doctor --from` can read back."""
    return {
        "format": saving.FORMAT,
        "accelenv": __version__,
        "verdict": saving.plain(diagnosis.verdicts),
        "findings": [_described(each) for each in diagnosis.findings],
        "target": diagnosis.target,
        "facts": saving.plain(diagnosis.facts),
    }


def as_text(diagnosis: Diagnosis) -> str:
    rows = [(each.framework, each.version, each.device, each.why) for each in diagnosis.verdicts]
    heading = ("framework", "version", "ran on" if diagnosis.facts.trials else "will use", "why")
    nothing = "This Python has no framework." if diagnosis.facts.environment.python.path else "No Python was examined."
    parts = [columns([heading, *([*map(plain, row)] for row in rows)]) if rows else nothing]
    parts.append(labelled(_summary(diagnosis.facts)))
    for each in map(_described, diagnosis.findings):
        details = labelled(
            {"evidence": each["evidence"], "fix": each["fix"], "without root": each["fix_without_root"] or ""}
        )
        parts.append(f"{each['severity']}: {each['title']} [{each['id']}]\n{details}")
    if not diagnosis.findings:
        all_clear = "No fault found."
        if rows and not diagnosis.facts.trials:
            all_clear += " `--deep` also computes in each framework."
        parts.append(all_clear)
    fitting = f"The target for this machine is {diagnosis.target}. " if diagnosis.target else ""
    return "\n\n".join([*parts, plain(fitting + diagnosis.about_target)])


def _gpu_names(facts: Facts) -> list[str]:
    """One name for each GPU. NVIDIA's are listed by PCI id only if the driver describes none of them."""
    driver = facts.gpus.nvidia
    from_driver = driver.gpus if driver else ()
    names = []
    for gpu in from_driver:
        memory = f", {gpu.memory / 2**30:.0f} GiB" if gpu.memory else ""
        names.append(f"{gpu.name} (capability {gpu.capability}{memory})")
    for card in facts.gpus.pci:
        if card.vendor in VENDORS and not (from_driver and card.vendor == NVIDIA):
            names.append(f"{VENDORS[card.vendor]} {card.pci_id}")
    if facts.system.platform == "osx-arm64":
        names.append("Apple silicon")
    return names


def _summary(facts: Facts) -> dict[str, str]:
    gpus, driver, python = facts.gpus, facts.gpus.nvidia, facts.environment.python
    system = "macOS" if facts.system.platform.startswith("osx") else "glibc"
    machine = [facts.system.platform, f"{system} {facts.system.version or 'none'}"]
    if gpus.wsl:
        machine.append("WSL2")
    if gpus.in_container:
        machine.append("in a container")
    if gpus.job:
        machine.append(f"in a {gpus.job.scheduler} job with {gpus.job.granted or 'no sign of a granted GPU'}")
    counted = [f"{count} x {name}" if count > 1 else name for name, count in Counter(_gpu_names(facts)).items()]
    return {
        "machine": ", ".join(machine),
        "GPUs": ", ".join(counted) or "none",
        "driver": (driver and driver.version) or gpus.kernel_module,
        "Python": f"{python.version} at {python.path}" if python.path else "",
    }


def as_markdown(diagnosis: Diagnosis) -> str:
    """The text goes in code blocks, so that none of it is read as markup."""
    facts = diagnosis.facts
    details = {**facts.variables, **facts.environment.versions, "engines": " ".join(facts.host.engines)}
    return (
        f"### accelenv {__version__} doctor\n\n{_fenced(as_text(diagnosis))}\n\n"
        f"<details><summary>Variables and packages</summary>\n\n{_fenced(labelled(details))}\n\n</details>"
    )


def _fenced(text: str) -> str:
    """A code block whose fence is longer than any run of backticks in the text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"
