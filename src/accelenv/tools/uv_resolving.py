"""Resolving Python packages with uv, for any platform and without ever building one."""

from __future__ import annotations

import datetime
import os
import tempfile
import venv
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from accelenv.base.addresses import Address
from accelenv.base.errors import SourceUnavailable
from accelenv.base.textfiles import read_toml
from accelenv.knowledge.platforms import Platform
from accelenv.model.targets import Target
from accelenv.network import logins
from accelenv.network.indexes import Index
from accelenv.network.session import shown
from accelenv.network.sources import Sources
from accelenv.tools import failures
from accelenv.tools.uv import Uv

_MEMBERS = ("METADATA", "WHEEL", "RECORD")
Solution = dict[str, dict[str, Any]]  # by name: the `packages` of a pylock.toml


class StandIn(NamedTuple):
    """An empty wheel that tells uv about a package which it must not fetch.

    One stands for each distribution that conda provides, so that other wheels' requirements on it are checked against
    conda's version. Others stand for packages with an address, and for a vendor's wheels if its index is out of reach.
    """

    name: str
    version: str
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()

    def write(self, folder: Path) -> str:
        """Write the wheel, and return a requirement that names it."""
        stem = f"{self.name.replace('-', '_')}-{self.version}"
        path = folder / f"{stem}-py3-none-any.whl"
        metadata = ["Metadata-Version: 2.1", f"Name: {self.name}", f"Version: {self.version}"]
        metadata += [f"Requires-Dist: {requirement}" for requirement in self.requires]
        metadata += [f"Provides-Extra: {extra}" for extra in self.extras]
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata) + "\n")
            archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
            archive.writestr(f"{stem}.dist-info/RECORD", "".join(f"{stem}.dist-info/{each},,\n" for each in _MEMBERS))
        return f"{self.name} @ {path.as_uri()}"


class Problem(NamedTuple):
    target: Target  # whose vendor's index serves some packages
    platform: Platform
    python_version: str
    requirements: Sequence[str] = ()
    constraints: Sequence[str] = ()
    preferred: Mapping[str, str] = {}  # the versions to keep where they can be kept
    overrides: Sequence[str] = ()
    excluded: Sequence[str] = ()
    stand_ins: Mapping[str, StandIn] = {}
    wheels_only: Collection[str] = ()  # ":all:" stands for every package
    published_by: datetime.date | None = None
    metadata: Sequence[Mapping[str, Any]] = ()  # uv's `dependency-metadata`


class UvResolver:
    """Serves all the solves of one command. They share the index's listings, which it fetches again at most once."""

    def __init__(self, uv: Uv, refresh: bool) -> None:
        self._uv, self._must_refresh, self._has_refreshed = uv, refresh, False
        self._refusals = Refusals(uv.sources)
        self._written: dict[StandIn, str] = {}

    @property
    def warnings(self) -> list[str]:
        return self._refusals.warnings

    def resolve(self, problem: Problem) -> Solution:
        """Raises Unsatisfiable or NeedsBuild."""
        refresh, self._must_refresh = self._must_refresh, False
        try:
            return self._resolve(problem, refresh)
        except failures.Unsatisfiable:
            if self._has_refreshed:
                raise
        return self._resolve(problem, refresh=True)  # a release of the last minutes may be missing from uv's cache

    def _resolve(self, problem: Problem, refresh: bool) -> Solution:
        self._has_refreshed |= refresh
        output_file = self._new_folder() / "pylock.toml"
        # uv keeps the versions that it finds in its output file.
        pins = [{"name": name, "version": version} for name, version in problem.preferred.items()]
        output_file.write_text(tomli_w.dumps({"lock-version": "1.0", "created-by": "accelenv", "packages": pins}))
        status, output = self._compile(problem, output_file, refresh=refresh)
        if status != 0:
            if missing := failures.package_not_found(output):
                self._refusals.raise_if_refused(missing, problem.target)
            raise failures.failure_to_resolve(output) or self._uv.failure(output)
        self._refusals.note_success()
        packages = read_toml(output_file).get("packages", [])
        for package in packages:
            for file in (*package.get("wheels", []), package.get("sdist", {})):
                if "path" in file:
                    file["url"] = Path(os.path.normpath(output_file.parent / file.pop("path"))).as_uri()
        return {package["name"]: package for package in packages}

    def dependents(self, problem: Problem) -> dict[str, set[str]]:
        """For each package of a problem that has been solved, the packages that require it."""
        output_file = self._new_folder() / "requirements.txt"
        output_file.write_text("\n".join(f"{name}=={version}" for name, version in problem.preferred.items()))
        status, output = self._compile(problem, output_file, "--annotation-style=line")
        if status != 0:
            raise self._uv.failure(output)
        return failures.dependents_in(output_file.read_text())

    def _compile(self, problem: Problem, output_file: Path, *options: str, refresh: bool = False) -> tuple[int, str]:
        folder = output_file.parent
        (folder / "pyproject.toml").write_text(tomli_w.dumps(self._as_project(problem)))
        arguments: list[str | Path] = ["pip", "compile", folder / "pyproject.toml", "--output-file", output_file]
        constraints = [*problem.constraints, *map(self._requirement_on, problem.stand_ins.values())]
        lists = {"constraints": constraints, "overrides": problem.overrides, "excludes": problem.excluded}
        for option, lines in lists.items():
            if lines:
                (folder / f"{option}.txt").write_text("\n".join(lines))
                arguments += [f"--{option}", folder / f"{option}.txt"]
        # In a Python with no build back end, uv's attempt to build fails at once and names the release.
        arguments += ["--python", self._empty_python, "--no-build-isolation"]
        arguments += ["--python-version", problem.python_version, "--quiet", *options]
        arguments += [f"--only-binary={name}" for name in sorted(problem.wheels_only)]
        if problem.published_by:
            arguments.append(f"--exclude-newer={problem.published_by + datetime.timedelta(days=1)}T00:00:00Z")
        if refresh:
            arguments.append("--refresh")
        uv, settings = replace(self._uv, reuse_listings=not refresh), {"dependency-metadata": problem.metadata}
        return uv.run(arguments, problem.platform, uv.sources.wheels, settings=settings)

    def _as_project(self, problem: Problem) -> dict[str, Any]:
        """Only a project can tie a package to one index."""
        sources, vendor = self._uv.sources, problem.target.vendor
        pinned = {name: index.url for name, index in sources.wheels.pinned.items()}
        if vendor:
            from_vendor = [name for name in vendor.packages if name not in problem.stand_ins]
            pinned |= dict.fromkeys(from_vendor, sources.vendor_address(problem.target))
        names = {url: f"only-{number}" for number, url in enumerate(dict.fromkeys(pinned.values()))}
        settings = {
            "index": [{"name": name, "url": url, "explicit": True} for url, name in names.items()],
            "sources": {package: {"index": names[url]} for package, url in pinned.items()},
        }
        project = {"name": failures.ROOT, "version": "0", "dependencies": problem.requirements}
        return {"project": project, "tool": {"uv": settings}}

    def _requirement_on(self, stand_in: StandIn) -> str:
        if stand_in not in self._written:
            self._written[stand_in] = stand_in.write(self._new_folder())
        return self._written[stand_in]

    @cached_property
    def _empty_python(self) -> Path:
        folder = self._new_folder()
        venv.create(folder, symlinks=True)
        return folder / "bin/python"

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._uv.lease.scratch))


class Refusals:
    """Notices that an index refuses the login.

    When uv searches several indexes it takes a refusal for "no such package". It then blames the requirement, or takes
    someone else's package of that name from the next index.
    """

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._statuses: dict[str, int] = {}  # by address, because one lock runs uv many times
        self.warnings: list[str] = []

    def raise_if_refused(self, package: str, target: Target) -> None:
        """After uv has failed to find the package."""
        for sources in (self._sources.for_installing(), *([self._sources.of_vendor(target)] if target.vendor else [])):
            for index in sources.wheels.in_order():
                if status := self._refusal(sources, index, package):
                    raise SourceUnavailable(_problem(index, status), logins.WHERE)

    def note_success(self) -> None:
        """After uv has succeeded, perhaps without one of the indexes."""
        wheels = self._sources.wheels
        self.warnings = [
            f"{_problem(index, 401)} Packages are taken from the other indexes.\n{logins.WHERE}"
            for index in (wheels.in_order() if wheels.extras else ())
            if self._refusal(self._sources, index, "pip") == 401
        ]

    def _refusal(self, sources: Sources, index: Index, package: str) -> int | None:
        if not index.url.startswith("http") or Address.of(index.url).is_public:
            return None
        status = self._status(sources, index.page(package))
        # Some indexes answer 403 for what they don't have.
        return status if status == 401 or (status == 403 and self._status(sources, index.url) == 403) else None

    def _status(self, sources: Sources, url: str) -> int:
        if url not in self._statuses:
            self._statuses[url] = sources.session.status_of(url)
        return self._statuses[url]


def _problem(index: Index, status: int) -> str:
    return f"The index {shown(index.url)} answers {status}: its login is missing or wrong."
