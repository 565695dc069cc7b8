"""Resolving Python packages with uv, without ever building one.

A release that has only a source archive is taken. One that has wheels, but none for this Python, is not: an old
pandas wants an old Python, not a compiler. uv can't tell the two apart, so it is run again as each is found out.
"""

from __future__ import annotations

import datetime
import re
import tempfile
import venv
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelenv.base import secrets
from accelenv.base.errors import BadInput
from accelenv.knowledge.names import canonical_name
from accelenv.locking.edges import Solved
from accelenv.locking.request import NoFit, Plan, Solvers, words_of
from accelenv.locking.wheel_files import best_file, tag_ranks
from accelenv.tools import stand_ins, uv_resolving
from accelenv.tools.uv_resolving import ROOT, Problem

Solution = dict[str, dict[str, Any]]  # by name: the `packages` of a pylock.toml
_MOST_ROUNDS = 80
_STEPS_SHOWN = 4


class Resolver:
    def __init__(
        self, solvers: Solvers, plan: Plan, python_version: str, overrides: Sequence[str], excluded: Sequence[str]
    ) -> None:
        self._solvers, self._plan = solvers, plan
        self.ranks = tag_ranks(plan.platform, python_version)
        self.vendor: tuple[str, Collection[str]] = ("", ())
        self.stood_in: dict[str, str] = {}
        self.forced_builds: set[str] = set()
        self._wheels_only: set[str] = set()
        self._exclusions: dict[str, str] = {}
        self._reasons: dict[str, str] = {}
        self._folder = Path(tempfile.mkdtemp(dir=solvers.uv.lease.scratch))
        self._problem = Problem(plan.platform, python_version, (), (), (), (), overrides, excluded)

    def stand_in(self, name: str, version: str, requires: Iterable[str] = (), extras: Iterable[str] = ()) -> None:
        """Tell the resolver that this version is there, and must not be fetched."""
        self.stood_in[name] = stand_ins.write(self._folder, name, version, requires, extras)

    def resolve(
        self, requirements: Sequence[str], constraints: Sequence[str], preferred: Mapping[str, str]
    ) -> Solution:
        for _ in range(_MOST_ROUNDS):
            self._problem = self._posed(requirements, constraints, preferred)
            packages, output = uv_resolving.try_to_resolve(self._solvers.uv, self._problem)
            # One refresh in a command is enough.
            self._solvers.uv = replace(self._solvers.uv, refresh=False)
            if packages is not None:
                solution = {package["name"]: package for package in packages}
                unfit = [
                    self._rule_out(name, package) for name, package in solution.items() if name not in self.stood_in
                ]
                if not any(unfit):
                    return solution
            elif "No solution found" in output:
                self._relent_or_fail(output)
            elif unbuilt := re.search(r"Failed to (?:download and )?build `([\w.-]+)==([^`]+)`", output):
                self._learn_metadata(canonical_name(unbuilt[1]), unbuilt[2], output)
            else:
                raise self._solvers.uv.failure(output)
        raise NoFit(f"  The resolver went back through {_MOST_ROUNDS} source archives, and found no set that fits.")

    def dependents(self, solution: Solution) -> dict[str, set[str]]:
        """Of the solution that `resolve` gave last."""
        pins = [f"{name}=={package['version']}" for name, package in solution.items()]
        return uv_resolving.dependents(self._solvers.uv, self._problem._replace(preferred=pins))

    def solved(self, solution: Solution) -> Solved:
        """Of the solution that `resolve` gave last."""
        return Solved(self._solvers.uv, self._problem, {name: each["version"] for name, each in solution.items()})

    def _posed(self, requirements: Sequence[str], constraints: Sequence[str], preferred: Mapping[str, str]) -> Problem:
        # In a Python with no build back end, uv's attempt to build fails at once and names the release.
        options = ["--python", str(self._empty_python()), "--no-build-isolation"]
        options += [f"--only-binary={name}" for name in sorted(self._wheels_only)]
        if self._plan.date:
            options.append(f"--exclude-newer={self._plan.date + datetime.timedelta(days=1)}T00:00:00Z")
        return self._problem._replace(
            requirements=requirements,
            constraints=[*constraints, *self._exclusions.values(), *self.stood_in.values()],
            preferred=[f"{name}=={version}" for name, version in preferred.items()],
            options=options,
            vendor=(self.vendor[0], set(self.vendor[1]) - set(self.stood_in)),
            settings={"dependency-metadata": self._solvers.releases.described()},
        )

    def _empty_python(self) -> Path:
        folder = self._solvers.uv.lease.scratch / "empty-python"
        if not folder.exists():
            venv.create(folder, symlinks=True)
        return folder / "bin/python"

    def _rule_out(self, name: str, package: dict[str, Any]) -> bool:
        """Keep the next round from taking this release, if it is unfit. Returns whether it was."""
        version = package["version"]
        if "+" in version and name not in self.vendor[1] and name not in self._exclusions:
            self._exclusions[name] = f"{name}!={version}"  # a build from an extra index, which others can't install
            return True
        if best_file(package, self.ranks) or name in self.forced_builds:
            return False
        verdict = self._solvers.releases.verdict(name, version, self._plan.platform, self._problem.python_version)
        if verdict == "source only":
            return False
        self._wheels_only.add(name)
        self._reasons[name] = f"{name} {version} has wheels only {verdict}."
        if verdict == "for older Pythons":
            self._exclusions[name] = f"{name}>{version}"  # an older release that happens to have a wheel is no answer
        return True

    def _learn_metadata(self, name: str, version: str, output: str) -> None:
        if self._rule_out(name, {"version": version}):
            return
        if any((row["name"], row["version"]) == (name, version) for row in self._solvers.releases.described()):
            raise self._solvers.uv.failure(output)
        try:
            self._solvers.releases.describe(name, version)
        except BadInput as unreadable:
            self._exclusions[name] = f"{name}>{version}"
            self._reasons[name] = f"The source archive of {name} {version} can't be read: {unreadable.problem}"

    def _relent_or_fail(self, output: str) -> None:
        solvers = self._solvers
        if not solvers.uv.has_asked_again:  # a release of the last minutes may be missing from what uv remembers
            solvers.uv = replace(solvers.uv, refresh=True, has_asked_again=True)
            is_solved = uv_resolving.try_to_resolve(solvers.uv, self._problem)[0] is not None
            solvers.uv = replace(solvers.uv, refresh=False)
            if is_solved:
                return
        text = " ".join(output.partition("hint:")[0].split())
        mentioned = words_of(text)
        unwheeled = mentioned & self._wheels_only
        if unwheeled and self._plan.may_build_binaries:
            self.forced_builds |= unwheeled
            self._wheels_only -= unwheeled
            self._exclusions = {name: line for name, line in self._exclusions.items() if name not in unwheeled}
            return
        own = " ".join(re.findall(rf"{ROOT} depends on (.*?)(?:, we can conclude|$)", text))
        required = words_of(own)
        reasons = [f"  {reason}" for name, reason in self._reasons.items() if name in mentioned]
        raise NoFit(
            "\n".join([*reasons, *_in_brief(output)]),
            sorted(required or mentioned),
            wanted_wheels=bool(unwheeled),
            mentioned=mentioned,
        )


def _in_brief(output: str) -> list[str]:
    """uv's last few steps of reasoning, one to a line, and its hints. Its lists of versions can fill pages."""
    reasoning, *hints = (
        " ".join(secrets.hidden(output).replace(ROOT, "the project").split()).partition("cause: ")[2].split(" hint: ")
    )
    steps = re.split(r"(?<=\.) (?=And because|Because)", reasoning)[-_STEPS_SHOWN:]
    lines = [*steps, *(hint for hint in hints if not re.search("--no-build|exclude-newer", hint))]
    return [f"  {line if len(line) <= 500 else f'{line[:200]} ... {line[-300:]}'}" for line in lines]
