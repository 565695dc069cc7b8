"""Finding a line of a project's files that rules a requirement out. `accelenv add` would be refused then."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet

from accelenv.base.errors import BadInput
from accelenv.knowledge.names import package_name
from accelenv.model.requirement import Requirement
from accelenv.project.freshness import dependencies_of
from accelenv.project.projects import Project


def line_against(wanted: str, project: Project, environ: Mapping[str, str]) -> Requirement | None:
    try:
        entries = dependencies_of(project, environ).entries
    except BadInput:  # the advised command will say what is wrong with the project
        return None
    for entry in entries:
        is_about_it = entry.kind in ("pip", "constraint", "override") and package_name(entry.text) == package_name(
            wanted
        )
        if is_about_it and not _can_be_met(Pep508(entry.text).specifier & Pep508(wanted).specifier):
            return entry
    return None


def _can_be_met(specifiers: SpecifierSet) -> bool:
    """If any version meets them all, so does the lowest, one of their bounds, or one just above a bound."""
    bounds = [each.version.removesuffix(".*") for each in specifiers if each.operator != "==="]
    above = [f"{bound}.0.0.1" for bound in bounds if bound.replace(".", "").isdigit()]
    return any(specifiers.contains(version, prereleases=True) for version in ("0", *bounds, *above))
