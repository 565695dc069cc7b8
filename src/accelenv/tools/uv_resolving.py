"""Resolving Python packages with uv, for any platform and without ever building one."""

from __future__ import annotations

import datetime
import os
import re
import tempfile
import venv
import zipfile
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import tomli_w

from accelenv.base.errors import BadInput
from accelenv.base.messages import some_of
from accelenv.base.secrets import shortened
from accelenv.base.textfiles import read_toml
from accelenv.knowledge.names import package_name
from accelenv.knowledge.platforms import Platform
from accelenv.model.targets import Target
from accelenv.network.downloads import Downloads
from accelenv.network.indexes import Index
from accelenv.network.session import shown
from accelenv.repository.contents import as_list, table_at
from accelenv.tools import failures
from accelenv.tools.refused_logins import RefusedLogins
from accelenv.tools.uv import Uv
from accelenv.tools.uv_settings import index_table

_MEMBERS = ("METADATA", "WHEEL", "RECORD")
Solution = dict[str, dict[str, Any]]  # by name: the `packages` of a pylock.toml, and why one is `yanked`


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
    settings: Mapping[str, Any] = {}  # those that the project gives uv
    of_target: Collection[str] = ()  # the target's own packages, which a closed project may still take from PyPI


class UvResolver:
    """Serves all the solves of one command. They share the index's listings, which it fetches again at most once."""

    def __init__(self, uv: Uv, refresh: bool) -> None:
        self._uv, self._must_refresh, self._has_refreshed = uv, refresh, False
        self._logins = RefusedLogins(uv.sources)
        self._downloads = Downloads(uv.lease, uv.sources)
        self._written: dict[StandIn, str] = {}
        self._indexes = uv.sources.wheels  # a closed project's are opened once the target's own packages need that
        self._only_public: dict[str, bool] = {}
        self._undated: set[str] = set()  # private packages whose index gives no upload times

    @property
    def warnings(self) -> list[str]:
        undated = f"Their index gives no upload times, so no date limits these: {some_of(sorted(self._undated), 12)}."
        return [undated] if self._undated else []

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
        failure = failures.failure_to_resolve(failures.without_warnings(output)) if status != 0 else None
        if status != 0 and (setting := failures.faulty_setting(output)):
            raise BadInput(f"uv can't take a setting of the project's. {shortened(setting, 400)}.", "Correct it.")
        if status != 0 and failure is None:
            raise self._uv.failure(failures.without_warnings(output))
        solution = {} if failure else _solution_in(output_file, failures.yanked_in(output))
        missing = failures.package_not_found(output) if failure else None
        met = {failure.name} if isinstance(failure, failures.NeedsBuild) else set(solution)
        if (with_ties := self._with_ties(problem, failure.mentioned if _is_unmet(failure) else met)) != problem:
            return self._resolve(with_ties, refresh=False)
        self._refuse_strangers(met - {*problem.of_target, *problem.stand_ins}, problem)
        if missing:
            self._logins.after_failure(missing, problem.target)
        if _is_unmet(failure) and (self._opens_for(failure, problem) or self._lifts_date(failure, output)):
            return self._resolve(problem, refresh=False)
        if failure:
            raise failure
        self._logins.after_success()
        return solution

    def _with_ties(self, problem: Problem, reached: Collection[str]) -> Problem:
        """uv keeps a package to its index only if the project itself requires it."""
        settled = {*map(package_name, problem.requirements), *problem.stand_ins, *problem.excluded}
        tied = [name for name in sorted(reached) if name not in settled and self._indexes.pinned_index(name)]
        tied = [name for name in tied if self._downloads.index_listing(name)]  # a message's words are among them
        return problem._replace(requirements=[*problem.requirements, *tied]) if tied else problem

    def _opens_for(self, failure: failures.Unsatisfiable, problem: Problem) -> bool:
        lacking = failure.mentioned.intersection(problem.of_target) if self._indexes.is_closed else ()
        if is_needed := any(self._is_only_public(name) for name in lacking):
            self._indexes = self._indexes.opened()
        return is_needed

    def _refuse_strangers(self, names: Collection[str], problem: Problem) -> None:
        """Before any of their code runs."""
        if self._indexes == self._uv.sources.wheels:
            return
        names = [name for name in names if not (problem.target.vendor and name in problem.target.vendor.packages)]
        with ThreadPoolExecutor(8) as pool:
            strangers = sorted(compress(names, pool.map(self._is_only_public, names)))
        if strangers:
            raise failures.Unsatisfiable.because(f"The project's own indexes have no {some_of(strangers)}.", strangers)

    def _is_only_public(self, name: str) -> bool:
        if name not in self._only_public:
            own = self._uv.sources.wheels.of_package(name)
            self._only_public[name] = not any(self._downloads.files_on(index, name) for index in own)
        return self._only_public[name]

    def _lifts_date(self, failure: failures.Unsatisfiable, output: str) -> bool:
        """A private package that can't be dated is taken as it is. If the mirror can't date any, no date is kept."""
        files = {package_name(re.split(r"-\d", file)[0]) for file in failures.undated_files_in(output)}
        names = sorted(files & failure.mentioned - self._undated)
        undated = [name for name in names if not any(e.upload_time for e in self._downloads.index_listing(name))]
        for name in undated:
            public, searched = self._indexes.public, self._indexes.of_package(name)
            serving = next((index for index in searched if self._downloads.files_on(index, name)), public)
            if serving.url == public.url:
                reason = f"The index {shown(public.url)} gives no upload times, so it can't be read as of a date."
                raise failures.Unsatisfiable.because(reason, ())
        self._undated.update(undated)
        return bool(undated)

    def dependents(self, problem: Problem) -> dict[str, set[str]]:
        """For each package of a problem that has been solved, the packages that require it."""
        output_file = self._new_folder() / "requirements.txt"
        output_file.write_text("\n".join(f"{name}=={version}" for name, version in problem.preferred.items()))
        problem = self._with_ties(problem, problem.preferred)
        status, output = self._compile(problem, output_file, "--annotation-style=line", "--quiet")
        if status != 0:
            raise self._uv.failure(output)
        return failures.dependents_in(output_file.read_text())

    def _compile(self, problem: Problem, output_file: Path, *options: str, refresh: bool = False) -> tuple[int, str]:
        folder = output_file.parent
        (folder / "pyproject.toml").write_text(tomli_w.dumps(self._as_project(problem)))
        arguments: list[str | Path] = ["pip", "compile", folder / "pyproject.toml", "--output-file", output_file]
        constraints = [*problem.constraints, *map(self._requirement_on, problem.stand_ins.values())]
        if constraints:
            (folder / "constraints.txt").write_text("\n".join(constraints))
            arguments += ["--constraints", folder / "constraints.txt"]
        # In a Python with no build back end, uv's attempt to build fails at once and names the release.
        arguments += ["--python", self._empty_python, "--no-build-isolation"]
        arguments += ["--python-version", problem.python_version, *options]
        arguments += [f"--only-binary={name}" for name in sorted(problem.wheels_only)]
        if refresh:
            arguments.append("--refresh")
        uv = replace(self._uv, reuse_listings=not refresh)
        return uv.run(arguments, problem.platform, self._indexes, settings=self._settings(problem))

    def _settings(self, problem: Problem) -> dict[str, Any]:
        settings = {key: value for key, value in problem.settings.items() if key not in self._indexes.uv_options}
        for key, own in (
            ("dependency-metadata", problem.metadata),
            ("override-dependencies", problem.overrides),
            ("exclude-dependencies", problem.excluded),
        ):
            settings[key] = [*as_list(settings.get(key)), *own]
        if problem.published_by:
            settings.setdefault("exclude-newer", f"{problem.published_by + datetime.timedelta(days=1)}T00:00:00Z")
        if self._undated:
            exempt = dict.fromkeys(self._undated, False)
            settings["exclude-newer-package"] = exempt | table_at(settings, "exclude-newer-package")
        return settings

    def _as_project(self, problem: Problem) -> dict[str, Any]:
        """Only a project can tie a package to one index."""
        vendor, asked = problem.target.vendor, set(map(package_name, problem.requirements)) - set(problem.stand_ins)
        pinned = {name: index for name in sorted(asked) if (index := self._indexes.pinned_index(name))}
        if vendor:
            from_vendor = [name for name in vendor.packages if name not in problem.stand_ins]
            pinned |= dict.fromkeys(from_vendor, Index(self._uv.sources.vendor_address(problem.target)))
        names = {index: f"only-{number}" for number, index in enumerate(dict.fromkeys(pinned.values()))}
        settings = {
            "index": [{"name": name, **index_table(index), "explicit": True} for index, name in names.items()],
            "sources": {package: {"index": names[index]} for package, index in pinned.items()},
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


def _is_unmet(failure: Exception | None) -> TypeGuard[failures.Unsatisfiable]:
    return isinstance(failure, failures.Unsatisfiable)


def _solution_in(output_file: Path, yanked: Mapping[str, str]) -> Solution:
    packages = read_toml(output_file).get("packages", [])
    for package in packages:
        for file in (*package.get("wheels", []), package.get("sdist", {})):
            if "path" in file:
                file["url"] = Path(os.path.normpath(output_file.parent / file.pop("path"))).as_uri()
        if package["name"] in yanked:
            package["yanked"] = yanked[package["name"]]
    return {package["name"]: package for package in packages}
