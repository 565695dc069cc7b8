"""Solutions that the metadata allows, and that wouldn't work: an add-on for another torch, or too new a NumPy."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelenv.knowledge import packages as knowledge
from accelenv.knowledge.names import package_name
from accelenv.knowledge.platforms import Platform
from accelenv.locking.releases import best_file, file_name
from accelenv.locking.resolver import Resolver
from accelenv.locking.task import NoSolution
from accelenv.tools.uv_resolving import Solution

_FIRST_BUILDS_FOR_NUMPY_2 = "2024-03-30"  # when its first release candidate came out


class Mismatch(NamedTuple):
    problem: str
    remedies: Sequence[Sequence[str]]  # each is a list of constraints. The first that can be met is taken


def resolve(
    resolver: Resolver, requirements: Sequence[str], constraints: list[str], preferred: Mapping[str, str]
) -> tuple[Solution, list[str]]:
    """Adds to `constraints` until the solution is sound. Also returns the problems that the project's pins force."""
    solution, forced = resolver.resolve(requirements, constraints, preferred), []
    while mismatch := next((each for each in _mismatches(solution, resolver) if each.problem not in forced), None):
        for remedy in mismatch.remedies:
            with contextlib.suppress(NoSolution):
                if not set(remedy) <= set(constraints):  # else an override of the project's defeats it
                    solution = resolver.resolve(requirements, [*constraints, *remedy], preferred)
                    constraints += remedy
                    break
        else:
            forced.append(mismatch.problem)
            solution = resolver.resolve(requirements, constraints, preferred)
    return solution, forced


def compiled(solution: Solution, resolver: Resolver) -> dict[str, str]:
    """The wheels that have compiled code, each with the day on which it was published, if the index tells."""
    files = {name: best_file(package, resolver.ranks) for name, package in solution.items()}
    return {
        name: str(file.get("upload-time", ""))[:10]
        for name, file in files.items()
        if file and not file_name(file).endswith("-any.whl")
    }


def needed_libraries(
    solution: Solution, direct: Collection[str], platform: Platform, present: Collection[str] = ()
) -> list[str]:
    """The conda specs that wheels of the solution can't work without. `present` are conda's names that need none."""
    versions = {name: Version(package["version"]) for name, package in solution.items()}
    rows = (
        row
        for row in knowledge.NEEDED_LIBRARIES
        if any(_holds(Requirement(wheel), versions) for wheel in (*row.wheels, *set(direct) & set(row.if_direct)))
        and not (row.only_linux and platform.is_mac)
        and not any(name in present or name in solution for name in row.unless)
    )
    return list(dict.fromkeys(spec for row in rows for spec in row.conda if package_name(spec) not in present))


def _mismatches(solution: Solution, resolver: Resolver) -> Iterator[Mismatch]:
    versions = {name: Version(package["version"]) for name, package in solution.items()}
    if "torch" in versions:
        yield from _add_ons(versions)
    if {"jax", "jaxlib"} <= set(versions) and versions["jaxlib"] > versions["jax"]:  # JAX refuses to be imported then
        yield Mismatch(f"jax {versions['jax']} needs a jaxlib no newer than itself", [[f"jaxlib<={versions['jax']}"]])
    for condition, limits in knowledge.LIMITS.items():
        old = Requirement(condition)
        for limit in map(Requirement, limits) if _holds(old, versions) else ():
            if limit.name in versions and not _holds(limit, versions):
                yield Mismatch(f"{old.name} {versions[old.name]} needs {limit}", [[str(limit)]])
    if "numpy" in versions and versions["numpy"].major >= 2:
        old_builds = {
            name for name, day in compiled(solution, resolver).items() if "" < day < _FIRST_BUILDS_FOR_NUMPY_2
        }
        users = resolver.dependents(solution).get("numpy", set()) if old_builds else set()
        for name in sorted(old_builds & users):
            # A wheel that is tied to no Python, such as py3-none, doesn't use NumPy's C interface.
            if "-cp3" in file_name(best_file(solution[name], resolver.ranks) or {}):
                yield Mismatch(f"{name} {versions[name]} was built for NumPy 1", [["numpy<2"]])


def _holds(requirement: Requirement, versions: Mapping[str, Version]) -> bool:
    return requirement.name in versions and requirement.specifier.contains(versions[requirement.name], prereleases=True)


def _add_ons(versions: Mapping[str, Version]) -> Iterator[Mismatch]:
    torch = Version(versions["torch"].public)
    for name, rows in knowledge.ADD_ONS.items():
        firsts = [first for first in rows if name in versions and Version(first) <= versions[name]]
        if not firsts or torch in (built_for := SpecifierSet(rows[firsts[-1]])):
            continue
        moving_torch = [f"torch{built_for}"]
        moving_add_on = [f"{name}<{firsts[-1]}", f"torch=={torch}"]
        is_torch_older = torch < Version(next(iter(built_for)).version.removesuffix(".*"))
        problem = f"{name} {versions[name]} was built for torch{built_for}, not {torch}"
        yield Mismatch(problem, [moving_add_on, moving_torch] if is_torch_older else [moving_torch])
