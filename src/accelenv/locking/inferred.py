"""The rule that what a project declares always wins over what was inferred for it."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.requirements import Requirement as Pep508
from packaging.specifiers import SpecifierSet

from accelenv.model.requirement import Requirement


def giving_way(of_settings: Sequence[Requirement], of_files: Sequence[Requirement]) -> list[Requirement]:
    """The settings' requirements, without those inferred ones that a file or another setting contradicts."""
    declared = [*of_files, *(each for each in of_settings if each.origin != "inferred")]
    return [
        entry
        for entry in of_settings
        if entry.origin != "inferred" or not any(_contradicts(each, entry) for each in declared)
    ]


def _contradicts(declared: Requirement, inferred: Requirement) -> bool:
    if declared.package != inferred.package or declared.kind == "channel":
        return False
    if declared.has_address or inferred.has_address or declared.kind in ("conda", "exclusion"):
        return True
    return (_versions(declared) & _versions(inferred)).is_unsatisfiable()


def _versions(entry: Requirement) -> SpecifierSet:
    return SpecifierSet(entry.text) if entry.kind == "python" else Pep508(entry.text).specifier
