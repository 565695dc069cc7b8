"""Resolving wheels with uv."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from accelenv.base.errors import Unsolvable
from accelenv.base.messages import quote
from accelenv.base.textfiles import read_toml
from accelenv.knowledge.platforms import Platform
from accelenv.model.definition import Spec
from accelenv.network import refusals
from accelenv.tools.uv import Uv

ROOT = "the-spec"  # what uv's messages call the list of requirements


class Problem(NamedTuple):
    platform: Platform
    python_version: str
    requirements: Sequence[str]
    constraints: Sequence[str]
    preferred: Sequence[str]  # name==version
    options: Sequence[str]
    overrides: Sequence[str] = ()
    excluded: Sequence[str] = ()
    vendor: tuple[str, Collection[str]] = ("", ())  # an index's address, and the packages that come from it alone
    settings: Mapping[str, Any] = {}  # for uv.toml


def resolve(uv: Uv, spec: Spec, problem: Problem, provided: Mapping[str, str]) -> list[dict[str, Any]]:
    """The `packages` of a pylock.toml for the spec's platform, whatever the host is."""
    packages, output = try_to_resolve(uv, problem)
    if packages is not None:
        return packages
    if "No solution found" not in output:
        raise uv.failure(output)
    from_conda = [name for name in provided if re.search(rf"(?<![\w-]){name}(?![\w-])", output)]
    listed = ", ".join(f"{name} {provided[name]}" for name in from_conda)
    hint = f" conda provides {listed}: pin that among the conda packages." if from_conda else ""
    raise Unsolvable(
        f"The pip packages of {spec.variant} can't be solved:\n{quote(output)}",
        f"Correct or loosen them in {spec.variant.spec_path}.{hint}",
        from_conda,
    )


def try_to_resolve(uv: Uv, problem: Problem) -> tuple[list[dict[str, Any]] | None, str]:
    """The `packages` of a pylock.toml, or None and uv's complaint."""
    folder = Path(tempfile.mkdtemp(dir=uv.lease.scratch))
    # uv keeps the versions that it finds in its output file.
    pins = [dict(zip(("name", "version"), pin.split("=="), strict=True)) for pin in problem.preferred]
    output_file = folder / "pylock.toml"
    output_file.write_text(tomli_w.dumps({"lock-version": "1.0", "created-by": "accelenv", "packages": pins}))
    status, output = _compile(uv, problem, output_file)
    if status != 0:
        pinned = [index.url for index in uv.sources.wheels.pinned.values()]
        refusals.raise_if_refused(uv.sources, [*pinned, problem.vendor[0]], output)
        return None, output
    refusals.warn_if_refused(uv.sources)
    packages = list(read_toml(output_file).get("packages", []))
    for package in packages:
        for file in (*package.get("wheels", []), package.get("sdist", {})):
            if "path" in file:
                file["url"] = Path(os.path.normpath(folder / file.pop("path"))).as_uri()
    return packages, output


def dependents(uv: Uv, problem: Problem) -> dict[str, set[str]]:
    """For each package of a problem that has been solved, the packages that require it."""
    output_file = Path(tempfile.mkdtemp(dir=uv.lease.scratch), "requirements.txt")
    output_file.write_text("\n".join(problem.preferred))
    status, output = _compile(uv, problem._replace(options=[*problem.options, "--annotation-style=line"]), output_file)
    if status != 0:
        raise uv.failure(output)
    lines = re.findall(r"^([\w.-]+)\b.*# via (.*)", output_file.read_text(), re.MULTILINE)
    return {name: set(via.split(", ")) for name, via in lines}


def _compile(uv: Uv, problem: Problem, output_file: Path) -> tuple[int, str]:
    folder = output_file.parent
    project: dict[str, Any] = {"project": {"name": ROOT, "version": "0", "dependencies": problem.requirements}}
    address, from_vendor = problem.vendor
    pinned = {name: index.url for name, index in uv.sources.wheels.pinned.items()}
    if pinned := pinned | dict.fromkeys(from_vendor, address):
        names = {url: f"only-{number}" for number, url in enumerate(dict.fromkeys(pinned.values()))}
        indexes = [{"name": name, "url": url, "explicit": True} for url, name in names.items()]
        sources = {package: {"index": names[url]} for package, url in pinned.items()}
        project["tool"] = {"uv": {"index": indexes, "sources": sources}}
    (folder / "pyproject.toml").write_text(tomli_w.dumps(project))
    arguments: list[str | Path] = ["pip", "compile", folder / "pyproject.toml", "--output-file", output_file]
    lists = {"constraints": problem.constraints, "overrides": problem.overrides, "excludes": problem.excluded}
    for option, lines in lists.items():
        if lines:
            (folder / f"{option}.txt").write_text("\n".join(lines))
            arguments += [f"--{option}", folder / f"{option}.txt"]
    arguments += ["--python-version", problem.python_version, "--quiet", *problem.options]
    if uv.refresh:
        arguments.append("--refresh")
    return uv.run(arguments, problem.platform, uv.sources.wheels, settings=problem.settings)


def git_address(source: Mapping[str, str]) -> str:
    folder = f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else ""
    return f"git+{source['url']}@{source['commit-id']}{folder}"
