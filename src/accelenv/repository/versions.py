"""Conda's and Poetry's ways to write a range of versions, as PEP 440."""

from __future__ import annotations

import re
from collections.abc import Sequence

from packaging.specifiers import SpecifierSet


def of_conda(version: str) -> list[str]:
    """One specifier for each alternative."""
    return [",".join(filter(None, map(_conda_clause, each.split(",")))) for each in version.split("|")]


def _conda_clause(clause: str) -> str:
    number = clause.strip().lstrip("<>=!~")
    operator = clause.strip().removesuffix(number)
    stem = number.rstrip(".*")
    if not stem:
        return ""
    if operator == "=" or (operator in ("", "==", "!=") and number.endswith("*")):
        return f"{'!=' if operator == '!=' else '=='}{stem}.*"
    return f"{operator or '=='}{stem}"


def of_poetry(version: str) -> list[str]:
    """One specifier for each alternative. Raises ValueError."""
    return [_poetry_range(each.strip()) for each in re.split(r"\|\|?", version)]


def _poetry_range(text: str) -> str:
    from poetry.core.constraints.version import parse_constraint

    # Clause by clause, because Poetry prints a range with a hole in it as two ranges.
    clauses = re.findall(r"(?:[<>=!~^]+\s*)?[^\s,<>=~^]+", text)
    if text and not clauses:
        raise ValueError(text)
    converted = []
    for clause in map(str.strip, clauses):
        if re.match(r"\^|~(?!=)", clause):
            converted.append(str(parse_constraint(clause)))
        elif clause.strip("=") != "*":
            converted.append(re.sub(r"^=?\s*v?(?=\d)", "==", clause).replace(" ", ""))
    return ",".join(converted)


def any_python(alternatives: Sequence[str]) -> str:
    """PEP 440 has no `or`, so several ranges become one, without the minor versions between them."""
    if len(alternatives) == 1:
        return alternatives[0]
    ranges = [SpecifierSet(each) for each in alternatives]
    last = 40
    minors = [
        minor
        for minor in range(last + 1)
        if any(f"3.{minor}.{patch}" in each for each in ranges for patch in range(30))
    ]
    if not minors:
        return alternatives[0]
    holes = [f"!=3.{minor}.*" for minor in range(minors[0], minors[-1]) if minor not in minors]
    return ",".join([f">=3.{minors[0]}", *holes] + ([] if minors[-1] == last else [f"<3.{minors[-1] + 1}"]))
