"""The [tool.poetry] tables of pyproject.toml."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from packaging.utils import canonicalize_name

from accelenv.base.limits import is_too_complex
from accelenv.model.requirement import Requirement
from accelenv.repository import indexes, lines, markers, versions
from accelenv.repository.contents import Contents, Item, LeftOut, OtherGroup, Spot, as_list
from accelenv.repository.toml_file import Keys, TomlFile, from_table

_TOP = ("tool", "poetry")


def add_to(contents: Contents, file: TomlFile) -> None:
    """`contents` holds what [project] says, which Poetry 2 lets its own tables refine."""
    contents.name = contents.name or str(file.table(*_TOP).get("name", ""))
    contents.version = contents.version or str(file.table(*_TOP).get("version", ""))
    contents.items += indexes.of_poetry(file)
    main = [
        package
        for keys in ((*_TOP, "dependencies"), (*_TOP, "group", "main", "dependencies"))
        for package in _packages(file, keys)
    ]
    by_name: dict[str, list[Item]] = {}
    for name, _, item in main:
        by_name.setdefault(name, []).append(item)

    if contents.has_requirements:
        for items in (contents.items, *contents.extras.values()):
            items[:] = [refined for item in items for refined in _refined(item, by_name)]
        contents.items += by_name.get("python", [])
    else:
        contents.items += [item for _, is_optional, item in main if not is_optional]
        contents.has_requirements = "dependencies" in file.table(*_TOP) or bool(main)
    for extra in file.table(*_TOP, "extras"):
        for name in file.list_at(*_TOP, "extras", extra):
            named = by_name.get(lines.name_in(str(name)), [])
            contents.count_requirements(len(named), file.spot(*_TOP, "extras", extra))
            contents.extra(extra).extend(named)

    tables: list[tuple[str, Keys]] = [
        (name, (*_TOP, "group", name, "dependencies")) for name in file.table(*_TOP, "group") if name != "main"
    ]
    if file.table(*_TOP, "dev-dependencies"):
        tables.append(("dev", (*_TOP, "dev-dependencies")))
    for name, keys in tables:
        contents.group(name).extend(item for _, _, item in _packages(file, keys))
        for other in file.list_at(*_TOP, "group", name, "include-groups"):
            contents.group(name).append(OtherGroup(file.spot(*keys[:-1]).place, str(other)))


def _refined(item: Item, by_name: dict[str, list[Item]]) -> list[Item]:
    """A requirement of [project], from the git repository, address or path that Poetry's table gives it."""
    if not isinstance(item, Requirement) or item.kind != "pip":
        return [item]
    marker = item.text.partition(";")[2].strip()
    own = [markers.only_where(each, marker) for each in by_name.get(lines.name_in(item.text), [])]
    if not any(isinstance(each, Requirement) and each.has_address for each in own):
        return [item, *own]  # with Poetry's narrower versions, and its source
    return own


def _packages(file: TomlFile, keys: Keys) -> Iterator[tuple[str, bool, Item]]:
    """Each package's name, whether it is optional, and what it asks for."""
    for name, value in file.table(*keys).items():
        spot = file.spot(*keys, name)
        for each in as_list(value):
            table = each if isinstance(each, dict) else {"version": each}
            try:
                items = list(_package(name, table, spot))
            except ValueError:
                items = [lines.fault(spot, f"{name} = {each!r}", "has a version that can't be read", name)]
            if "source" in table:
                items += indexes.tied(name, table["source"], file.list_at(*_TOP, "source"), spot)
            for item in items:
                yield canonicalize_name(name), bool(table.get("optional")), item


def _package(name: str, table: dict[str, Any], spot: Spot) -> Iterator[Item]:
    if any(is_too_complex(str(table.get(key, ""))) for key in ("version", "python")):
        yield lines.fault(spot, name, lines.TOO_COMPLEX, name)
        return
    alternatives = versions.of_poetry(str(table.get("version", "*")))
    if name.lower() == "python":
        # Poetry reads "3.10" as 3.10.0 alone, and warns that this is seldom meant.
        alternatives = [re.sub(r"^(==\d\.\d+)$", r"\1.*", each) for each in alternatives]
        yield from lines.python(versions.any_python(alternatives), spot)
        return
    if len(alternatives) > 1:
        yield LeftOut(spot.place, f"all but the last of the ranges for {name}. A requirement can hold only one")
    conditions = [str(table.get("markers", ""))]
    if "platform" in table:
        conditions.append(f'sys_platform == "{table["platform"]}"')
    if "python" in table:
        conditions.append(_python_marker(str(table["python"])))
    yield from_table(name, table | {"version": alternatives[-1]}, spot, markers.all_of(conditions))


def _python_marker(version: str) -> str:
    from poetry.core.constraints.version import parse_constraint
    from poetry.core.packages.utils.utils import create_nested_marker

    return create_nested_marker("python_version", parse_constraint(version))
