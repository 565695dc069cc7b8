"""From a fit to the files that record it: the two locks, and an environment.yml."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from packaging.version import InvalidVersion, Version

from accelenv.base.errors import BadInput
from accelenv.base.memo import Memo
from accelenv.base.textfiles import write_files
from accelenv.knowledge.names import is_core
from accelenv.knowledge.packages import FRAMEWORK_OF
from accelenv.locking import development
from accelenv.locking.attempt import Fit
from accelenv.locking.request import Solvers
from accelenv.locking.solve_wheels import refuse_overwriting
from accelenv.locking.wheel_files import best_file, file_name
from accelenv.model import definition as specs
from accelenv.model.lock import Lock, content_digest
from accelenv.model.variant import Variant
from accelenv.network import footprint
from accelenv.project import update
from accelenv.project.bases import spec_text
from accelenv.project.conda_lock import CondaLock, CondaPackage
from accelenv.project.wheel_lock import Wheel, WheelLock


def write(fit: Fit, variant: Variant, solvers: Solvers) -> Lock:
    packages, wheels = _contents(fit, solvers)
    named = [wheel for wheel in wheels if wheel.name in (*fit.direct, *FRAMEWORK_OF) or not wheel.is_from_index]
    lines = [wheel.requirement for wheel in named] + [line for each in fit.gpu_support for line in each.requirements]
    variant.folder.mkdir(parents=True, exist_ok=True)
    index = fit.task.base_spec.default_vendor_address
    variant.spec_path.write_text(spec_text(list(fit.task.channels), fit.conda.specs, lines, index))
    spec = specs.load(variant)
    conda = CondaLock(variant.platform.name, spec.conda_digest, packages)
    solved = fit.resolver.solved(fit.solution)
    pip = WheelLock(spec.pip_digest, content_digest(packages, wheels), wheels, solved.requires(wheels, conda.provided))
    lock = development.marked(Lock(variant, conda, pip), fit)
    write_files(update.files_of(lock))
    return lock


def _contents(fit: Fit, solvers: Solvers) -> tuple[list[CondaPackage], list[Wheel]]:
    """Where conda and the index both have a distribution, conda's stays only if it is the version that is needed."""
    addressed = [each.wheel for each in fit.addressed]
    needed = {name: package for name, package in fit.solution.items() if name not in fit.resolver.stood_in}

    def is_superseded(package: CondaPackage) -> bool:
        return any(
            name in (wheel.name for wheel in addressed)
            or (name in needed and not _same(version, needed[name]["version"]))
            for name, version in package.provides.items()
        )

    packages = [package for package in fit.conda.packages if not is_superseded(package)]
    provided = {name for package in packages for name in package.provides}
    reported = [each.wheel for each in fit.reported if each.wheel.name in fit.solution]
    files = _Files(fit, solvers, {name for name in (*provided, *needed) if is_core(name)})
    with ThreadPoolExecutor(8) as pool:
        wheels = list(pool.map(files.describe, (package for name, package in needed.items() if name not in provided)))
    return packages, [*wheels, *addressed, *reported]


def _same(first: str, second: str) -> bool:
    try:
        return Version(first) == Version(second)
    except InvalidVersion:
        return False


class _Files:
    """Chooses each package's file, and measures it unless that has been done before."""

    def __init__(self, fit: Fit, solvers: Solvers, core: set[str]) -> None:
        self._fit, self._solvers, self._core = fit, solvers, core
        locks = filter(None, (fit.task.base, fit.task.earlier))
        self._known = {wheel.file: wheel for lock in locks for wheel in lock.pip.wheels if not wheel.unverified}
        sources = solvers.uv.sources
        self._meter = footprint.WheelMeter(sources.wheel_network, sources.logins_for(fit.task.base_spec))
        self._memo = Memo(solvers.uv.lease.home, "wheels")

    def describe(self, package: dict[str, Any]) -> Wheel:
        name, vendor = package["name"], self._fit.task.base.variant.target.vendor
        built = best_file(package, self._fit.resolver.ranks, self._known)
        file = built or package["sdist"]
        if not (sha256 := file.get("hashes", {}).get("sha256")):
            raise BadInput(f"The index gives no sha256 for {file_name(file)}.", "Lock through one that does.")
        index = vendor.name if vendor and name in vendor.packages else ""
        wheel = Wheel(name, package["version"], sha256, file_name(file), vendor=index)
        if (known := self._known.get(wheel.file)) and known.sha256 == sha256:
            return known
        if not built:
            return wheel._replace(build=self._solvers.releases.build_kind(file["url"], sha256))
        if sha256 not in self._memo.facts:
            sizes = self._meter.measure(file["url"], file.get("size", 0))
            listing = self._meter.listings.get(file["url"], [])
            self._memo.keep(sha256, [sizes, [each for each in listing if each.count("/") == 1 and "/__init__" in each]])
        (size, disk_bytes, disk_files), top_packages = self._memo.facts[sha256]
        refuse_overwriting(name, top_packages, self._core, self._fit.task.base.variant)
        return wheel._replace(size=size, disk_bytes=disk_bytes, disk_files=disk_files)
