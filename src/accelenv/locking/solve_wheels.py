"""Choose one wheel for every Python distribution that conda doesn't provide."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import Requirement

from accelenv.base import messages
from accelenv.base.errors import BadInput, SourceUnavailable
from accelenv.knowledge.names import canonical_name, is_core
from accelenv.knowledge.platforms import version_numbers
from accelenv.locking.edges import Solved
from accelenv.locking.wheel_files import best_file, file_name, tag_ranks
from accelenv.model.definition import Spec
from accelenv.model.lock import Lock, content_digest
from accelenv.model.variant import Variant
from accelenv.network import footprint
from accelenv.project.conda_lock import CondaLock
from accelenv.project.wheel_lock import Wheel, WheelLock
from accelenv.tools import stand_ins
from accelenv.tools.stand_ins import Reported
from accelenv.tools.uv import Uv
from accelenv.tools.uv_resolving import Problem, git_address, resolve

# One package under several names. Whichever a target has serves those who ask for another, as tf-keras does.
_TWINS = {"tensorflow", "tensorflow-cpu", "tensorflow-gpu"}
# On Arm, some releases of `tensorflow` are empty, and require one of these.
_BEHIND_TENSORFLOW = {"tensorflow-cpu-aws", "tensorflow-aarch64", "tensorflow-macos"}


class Chosen(NamedTuple):
    wheels: list[Wheel]
    solved: Solved

    def as_lock(self, spec: Spec, conda: CondaLock) -> Lock:
        digest, requires = (
            content_digest(conda.packages, self.wheels),
            self.solved.requires(self.wheels, conda.provided),
        )
        return Lock(spec.variant, conda, WheelLock(spec.pip_digest, digest, self.wheels, requires))


def solve(
    uv: Uv, spec: Spec, conda: CondaLock, kept: list[Wheel], known: list[Wheel], fixed: Sequence[Wheel] = ()
) -> Chosen:
    """`kept` stay at their versions where the spec allows, and `fixed` whatever it asks. `known` spare measuring."""
    try:
        chosen = _solve(uv, spec, conda, kept, known, fixed, reported=[])
    except SourceUnavailable:
        reported = _usable_without_vendor_index(spec, known)
        if not reported:
            raise
        chosen = _solve(uv, spec, conda, kept, known, fixed, reported)
        messages.warn(
            f"Can't reach {uv.sources.vendor_address(spec)}, so {', '.join(each.wheel.name for each in reported)} are "
            "pinned to reported hashes, not yet checked against a download. "
            f"Run `accelenv lock {spec.variant.target.name}` on a machine that reaches it."
        )
    reported_hashes = {wheel.pin: wheel.sha256 for wheel in known if wheel.unverified}
    for wheel in chosen.wheels:
        if reported_hashes.get(wheel.pin, wheel.sha256) != wheel.sha256:
            messages.warn(f"The index's sha256 for {wheel.pin} is not the reported one. The lock has the index's.")
    return chosen


def _usable_without_vendor_index(spec: Spec, known: list[Wheel]) -> list[Reported]:
    if any(wheel.vendor and not wheel.unverified for wheel in known):
        return []  # never trade a resolved wheel for hearsay
    reported = stand_ins.reported_wheels(spec.variant)
    wanted = {canonical_name(requirement.name): requirement.specifier for requirement in spec.pip}
    fits = all(each.wheel.name in wanted and each.wheel.version in wanted[each.wheel.name] for each in reported)
    return reported if fits else []


def _solve(
    uv: Uv,
    spec: Spec,
    conda: CondaLock,
    kept: list[Wheel],
    known: list[Wheel],
    fixed: Sequence[Wheel],
    reported: list[Reported],
) -> Chosen:
    folder = Path(tempfile.mkdtemp(dir=uv.lease.scratch))
    stood_in = {name: stand_ins.write(folder, name, version) for name, version in conda.provided.items()}
    for each in reported:
        stood_in[each.wheel.name] = stand_ins.write(folder, each.wheel.name, each.wheel.version, each.requires)
    for wheel in fixed:
        for twin in _TWINS - {wheel.name} if wheel.name in _TWINS else ():
            stood_in[twin] = stand_ins.write(folder, twin, wheel.version, [wheel.name])
    vendor = spec.variant.target.vendor
    vendor_names = set(vendor.packages) - set(stood_in) if vendor else set()
    options = ["--python", sys.executable, "--only-binary", ":all:"]
    problem = Problem(
        spec.variant.platform,
        conda.python_version,
        requirements=[_exactly(requirement, spec) for requirement in spec.pip],
        constraints=[
            *stood_in.values(),
            *(f"{w.name}==={w.version}" for w in fixed if w.name not in stood_in),
            *_torchaudio(conda, fixed),
        ],
        preferred=[wheel.pin for wheel in kept],
        options=options + [f"--no-binary={each.name}" for each in spec.pip if each.url],
        vendor=(uv.sources.vendor_address(spec), vendor_names),
    )
    resolved = resolve(uv, spec, problem, conda.provided)
    ranks = tag_ranks(spec.variant.platform, conda.python_version)
    meter = footprint.WheelMeter(uv.sources.wheel_network, uv.sources.logins_for(spec))
    measured = {wheel.sha256: wheel for wheel in known if wheel.size}
    kept_hashes = {wheel.file: wheel.sha256 for wheel in kept if not wheel.unverified}

    def describe(package: dict[str, Any]) -> Wheel:
        if source := package.get("vcs"):
            return Wheel(package["name"], package["version"], source["commit-id"], "", git=git_address(source))
        file = best_file(package, ranks, kept_hashes)
        if file is None:
            raise BadInput(
                f"{package['name']} {package.get('version')} has no wheel for this platform and Python.",
                "Pin another version, or take the package from conda.",
            )
        sha256 = file.get("hashes", {}).get("sha256")
        if not sha256:
            raise BadInput(f"The index gives no sha256 for {file_name(file)}.", "Lock through one that does.")
        index = vendor.name if vendor and package["name"] in vendor_names else ""
        if sha256 in measured:
            return measured[sha256]._replace(vendor=index)
        url = file.get("url") or Path(file["path"]).absolute().as_uri()
        sizes = meter.measure(url, file.get("size", 0))
        refuse_overwriting(
            package["name"], meter.listings.get(url, []), {*conda.provided, *(w.name for w in fixed)}, spec.variant
        )
        return Wheel(package["name"], package["version"], sha256, file_name(file), *sizes, vendor=index)

    with ThreadPoolExecutor(4) as pool:
        wheels = list(pool.map(describe, (package for package in resolved if package["name"] not in stood_in)))
    versions = {package["name"]: package["version"] for package in resolved}
    return Chosen(wheels + [each.wheel for each in reported], Solved(uv, problem, versions))


def _torchaudio(conda: CondaLock, fixed: Sequence[Wheel]) -> list[str]:
    """From 2.11 on it names no torch, so the resolver would put it beside an older one."""
    torch = version_numbers({**conda.provided, **{each.name: each.version for each in fixed}}.get("torch", ""))
    return ["torchaudio<2.11"] if () < torch < (2, 11) else []


def refuse_overwriting(name: str, files: list[str], owners: set[str], variant: Variant) -> None:
    """Where the index serves no listing, the installer makes the same check."""
    if name in _BEHIND_TENSORFLOW:
        return
    for owner in owners - {name}:
        module = owner.removesuffix("-cpu").replace("-", "_")
        if is_core(owner) and f"{module}/__init__.py" in files:
            raise BadInput(
                f"In {variant}, {name} would overwrite the files of {owner}.",
                f"Leave it out, as {owner} is there already, or define a target of your own that has it instead.",
            )


def _exactly(requirement: Requirement, spec: Spec) -> str:
    """`torch==2.10.0` also admits `2.10.0+cu126` from an extra index, which other users can't install."""
    vendor = spec.variant.target.vendor
    if vendor and canonical_name(requirement.name) in vendor.packages:
        return str(requirement)
    match list(requirement.specifier):
        case [pin] if pin.operator == "==" and "*" not in pin.version:
            return str(requirement).replace("==", "===", 1)
    return str(requirement)
