"""Prints an image's packages as SPDX 2.3. It runs inside the image, with the image's id as its argument."""

from __future__ import annotations

import hashlib
import json
import platform
import re
import sys
import uuid
from collections.abc import Iterator
from datetime import datetime, timezone
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from accelenv import __version__
from accelenv.base import processes, resources
from accelenv.environments.inspection.packages import site_packages
from accelenv.hardware.system import this_system
from accelenv.knowledge.names import canonical_name
from accelenv.model.lock import Lock
from accelenv.project.workspace import Workspace

_UNKNOWN = "NOASSERTION"


class Component(NamedTuple):
    name: str
    version: str
    purl: str
    licences: list[str]  # all that apply, as the package words them
    sha256: str = ""


def _system_packages() -> Iterator[Component]:
    release = platform.freedesktop_os_release()
    distribution = f"{release['ID']}-{release.get('VERSION_ID', '')}"
    fields = "${db:Status-Status} ${Package} ${Version} ${Architecture} ${source:Package}\\n"
    listed = processes.capture(["dpkg-query", "--show", "--showformat", fields])
    if listed.status != 0:
        sys.exit(listed.stderr)
    for line in listed.stdout.splitlines():
        if line.startswith("installed "):
            _, name, version, processor, source = line.split()
            details = f"arch={processor}&distro={distribution}&upstream={quote(source)}"
            purl = f"pkg:deb/{release['ID']}/{quote(name)}@{quote(version)}?{details}"
            yield Component(name, version, purl, _debian_licences(name))


def _debian_licences(package: str) -> list[str]:
    path = Path("/usr/share/doc", package, "copyright")
    if not path.exists():
        return []
    text = path.read_text(errors="replace")
    named = re.findall(r"^License: *(\S.*)", text, re.MULTILINE) or re.findall(r"common-licenses/([\w.+-]*\w)", text)
    return sorted(set(map(_from_debian_name, named))) or [f"See {path}"]


def _from_debian_name(name: str) -> str:
    gnu = re.fullmatch(r"(A?GPL|LGPL|GFDL)-(\d)(\.\d)?(\+)?", name)
    if gnu:
        return f"{gnu[1]}-{gnu[2]}{gnu[3] or '.0'}-{'or-later' if gnu[4] else 'only'}"
    return "MIT" if name == "Expat" else name


def _conda_packages(lock: Lock) -> Iterator[Component]:
    for each in lock.conda:
        details = f"build={each.build}&channel={each.channel}&subdir={each.subdir}"
        purl = f"pkg:conda/{each.name}@{quote(each.version)}?{details}"
        yield Component(each.name, each.version, purl, [each.license], each.sha256)


def _wheels(lock: Lock) -> Iterator[Component]:
    hashes = {wheel.name: wheel.sha256 for wheel in lock.wheels if not wheel.git}
    for prefix in (resources.IMAGE_PREFIX, Path(sys.prefix)):  # the target's environment, then accelenv's
        for folder in sorted(site_packages(prefix).glob("*.dist-info")):
            fields = Distribution.at(folder).metadata
            name, version = canonical_name(fields["Name"]), fields["Version"]
            in_target = prefix == resources.IMAGE_PREFIX
            if in_target and name in lock.provided:
                continue
            purl = f"pkg:pypi/{name}@{quote(version)}"
            yield Component(name, version, purl, _wheel_licences(folder), hashes.get(name, "") if in_target else "")
    yield Component("accelenv", __version__, f"pkg:generic/accelenv@{__version__}", ["Apache-2.0"])


def _wheel_licences(dist_info: Path) -> list[str]:
    """Return the licence in the wheel's metadata or, if there is none, the text of its licence files."""
    fields = Distribution.at(dist_info).metadata
    classifiers = [c.rpartition(":: ")[2] for c in fields.get_all("Classifier", []) if c.startswith("License")]
    for text in (*fields.get_all("License-Expression", []), *fields.get_all("License", []), "; ".join(classifiers)):
        if text.strip() not in ("", "UNKNOWN"):
            return [text]
    shipped = (path for path in sorted(dist_info.rglob("*")) if re.match("licen[cs]e|copying", path.name.lower()))
    return [path.read_text(errors="replace").strip() for path in shipped if path.is_file()]


def _expression(licences: list[str], extracted: dict[str, str]) -> str:
    terms = list(dict.fromkeys(_licence_id(text, extracted) for text in licences if text))
    return " AND ".join(f"({term})" if " " in term and len(terms) > 1 else term for term in terms) or _UNKNOWN


def _licence_id(text: str, extracted: dict[str, str]) -> str:
    """Return the text as an SPDX expression. If it isn't one, store it in `extracted` and return a reference."""
    try:
        if "licenseref" not in text.lower():
            return canonicalize_license_expression(text)
    except InvalidLicenseExpression:
        pass
    words = re.sub(r"[^A-Za-z0-9.]+", "-", text.removeprefix("LicenseRef-"))[:40].strip("-")
    reference = f"LicenseRef-{words}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
    extracted[reference] = text
    return reference


def document(name: str, image_id: str, components: list[Component]) -> dict[str, Any]:
    extracted: dict[str, str] = {}
    common = {"downloadLocation": _UNKNOWN, "filesAnalyzed": False}
    packages = [
        {
            "SPDXID": f"SPDXRef-Package-{number}",
            "name": each.name,
            "versionInfo": each.version,
            "licenseDeclared": _expression(each.licences, extracted),
            "externalRefs": [
                {"referenceCategory": "PACKAGE-MANAGER", "referenceType": "purl", "referenceLocator": each.purl}
            ],
            **({"checksums": [{"algorithm": "SHA256", "checksumValue": each.sha256}]} if each.sha256 else {}),
            **common,
        }
        for number, each in enumerate(components)
    ]
    image = {"SPDXID": "SPDXRef-Image", "name": name, "versionInfo": image_id, "primaryPackagePurpose": "CONTAINER"}
    links = [("SPDXRef-DOCUMENT", "DESCRIBES", "SPDXRef-Image")]
    links += [("SPDXRef-Image", "CONTAINS", str(package["SPDXID"])) for package in packages]
    created = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "spdxVersion": "SPDX-2.3",
        "dataLicense": "CC0-1.0",
        "SPDXID": "SPDXRef-DOCUMENT",
        "name": name,
        "documentNamespace": f"https://spdx.org/spdxdocs/{name}-{uuid.uuid4()}",
        "creationInfo": {"created": created, "creators": [f"Tool: accelenv-{__version__}"]},
        "packages": [image | common, *packages],
        "hasExtractedLicensingInfos": [{"licenseId": key, "extractedText": text} for key, text in extracted.items()],
        "relationships": [
            {"spdxElementId": a, "relationshipType": kind, "relatedSpdxElement": b} for a, kind, b in links
        ],
    }


if __name__ == "__main__":
    workspace = Workspace.of_this_process()
    own_lock = workspace.locks.for_machine(str(workspace.image_target), this_system().platform)
    found = [*_system_packages(), *_conda_packages(own_lock), *_wheels(own_lock)]
    print(json.dumps(document(f"accelenv-{own_lock.target.name}", sys.argv[1], found)))
