"""Pipenv's Pipfile. Its development packages are the group `dev`, and each other category is a group."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from accelenv.repository import indexes, lines, markers
from accelenv.repository.contents import Contents, Item, ResolverSetting, as_list
from accelenv.repository.toml_file import TomlFile, from_table

_SETTINGS = ("source", "requires", "scripts", "pipenv")
_MARKER_KEYS = (
    *("os_name", "sys_platform", "platform_machine", "platform_system", "platform_python_implementation"),
    *("python_version", "python_full_version", "implementation_name"),
)


def read(path: Path, root: Path) -> Contents:
    file, contents = TomlFile(path, root), Contents(files=[path])
    for key in ("python_full_version", "python_version"):
        if version := file.table("requires").get(key):
            contents.items += lines.python(str(version), file.spot("requires", key))
            break
    contents.items += indexes.of_pipenv(as_list(file.document.get("source")), file.spot("source"))
    if file.table("pipenv").get("allow_prereleases"):
        contents.items.append(ResolverSetting(file.spot("pipenv").place, "prerelease", "allow"))
    contents.items += file.unfollowed(("pipenv",), ("allow_prereleases", "sort_pipfile", "disable_pip_input"))
    for category in file.document:
        if category == "packages":
            contents.items += _packages(file, category)
        elif category not in _SETTINGS:
            contents.group(category.removesuffix("-packages")).extend(_packages(file, category))
    return contents


def _packages(file: TomlFile, category: str) -> Iterator[Item]:
    for name, value in file.table(category).items():
        table = value if isinstance(value, dict) else {"version": value}
        conditions = [str(table.get("markers", "")), *(f"{key} {table[key]}" for key in _MARKER_KEYS if key in table)]
        yield from_table(name, table, file.spot(category, name), markers.all_of(conditions))
        if "index" in table:
            yield from indexes.tied(
                name, table["index"], as_list(file.document.get("source")), file.spot(category, name)
            )
