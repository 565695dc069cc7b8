"""pyproject.toml: [project], dependency groups, and the tables of the tools that extend them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from accelenv.repository import indexes, lines, pixi, poetry, uv_tables
from accelenv.repository.contents import Contents, Item, OtherGroup, ResolverSetting, as_list
from accelenv.repository.requirements import RequirementLines
from accelenv.repository.toml_file import Keys, TomlFile

_SETUPTOOLS = ("tool", "setuptools", "dynamic")
_OLD_FLIT = ("tool", "flit", "metadata")
_HATCH = ("tool", "hatch", "metadata", "hooks", "requirements_txt")


def read(path: Path, root: Path, tools: Collection[str] = ("uv", "pixi")) -> Contents:
    """The tables of `tools` describe an environment. They are no part of the package's own metadata."""
    file = TomlFile(path, root)
    project = file.table("project")
    contents = Contents(
        files=[path],
        name=str(project.get("name", "")),
        version=str(project.get("version", "")),
        build_requires=[str(line) for line in file.list_at("build-system", "requires")],
        has_extensions="ext-modules" in file.table("tool", "setuptools"),
        has_requirements="dependencies" in project,
        has_dev_group="dev" in file.table("dependency-groups") or "dev-dependencies" in file.table("tool", "uv"),
    )
    if "requires-python" in project:
        contents.items += lines.python(str(project["requires-python"]), file.spot("project", "requires-python"))
    contents.items += file.requirements("project", "dependencies")
    for name in file.table("project", "optional-dependencies"):
        contents.extra(name).extend(file.requirements("project", "optional-dependencies", name))
    _add_dynamic(contents, file)
    for top in (("dependency-groups",), ("tool", "pdm", "dev-dependencies")):
        for name in file.table(*top):
            contents.group(name).extend(_group(file, (*top, name)))
    if flit := file.table(*_OLD_FLIT):
        contents.name, contents.has_requirements = str(flit.get("dist-name", flit.get("module", ""))), True
        contents.items += file.requirements(*_OLD_FLIT, "requires")
        for name in file.table(*_OLD_FLIT, "requires-extra"):
            contents.extra(name).extend(file.requirements(*_OLD_FLIT, "requires-extra", name))
    if file.table("tool", "poetry"):
        poetry.add_to(contents, file)
    if "uv" in tools and file.table("tool", "uv"):
        uv_tables.add_to(contents, file)
    if "uv" in tools:
        contents.items += _of_pdm(file)
    if "pixi" in tools and file.table("tool", "pixi"):
        pixi.add_to(contents, file, ("tool", "pixi"))

    if project and not contents.has_requirements and not _has_setup_files(path.parent):
        contents.has_requirements = True
        if "dependencies" in file.list_at("project", "dynamic"):
            problem = "are computed by the build back end (name a file that lists them with `--from`)"
            contents.items.append(lines.fault(file.spot("project", "dynamic"), "dependencies", problem))
    return contents


def _of_pdm(file: TomlFile) -> Iterator[Item]:
    yield from indexes.of_pdm(file)
    keys = ("tool", "pdm", "resolution")
    settings = file.table(*keys)
    for name, version in file.table(*keys, "overrides").items():
        yield from lines.override(name, str(version), file.spot(*keys, "overrides", name))
    yield from file.requirements(*keys, "excludes", kind="exclusion")
    if settings.get("allow-prereleases"):
        yield ResolverSetting(file.spot(*keys).place, "prerelease", "allow")
    if "exclude-newer" in settings:
        yield ResolverSetting(file.spot(*keys).place, "exclude-newer", settings["exclude-newer"])
    yield from file.unfollowed(
        keys, ("overrides", "excludes", "allow-prereleases", "exclude-newer", "respect-source-order")
    )


def _has_setup_files(folder: Path) -> bool:
    return (folder / "setup.py").is_file() or (folder / "setup.cfg").is_file()


def _group(file: TomlFile, keys: Keys) -> Iterator[Item]:
    for line in file.list_at(*keys):
        if isinstance(line, dict) and "include-group" in line:
            other = str(line["include-group"])
            yield OtherGroup(file.spot(*keys, other).place, other)
        else:
            yield file.requirement(line, keys)


def _add_dynamic(contents: Contents, file: TomlFile) -> None:
    """Requirements that the build back end takes from other files."""

    def listed(keys: Keys, names: Any) -> Iterator[Item]:
        reader = RequirementLines(contents)
        for name in as_list(names):
            yield from reader.of_line(f"-r {name}", file.spot(*keys))

    hatch = file.table(*_HATCH)
    main = {
        (*_SETUPTOOLS, "dependencies"): file.table(*_SETUPTOOLS, "dependencies").get("file"),
        _HATCH: hatch.get("files", hatch.get("filename")),
    }
    for keys, names in main.items():
        if names and not contents.has_requirements:
            contents.items += listed(keys, names)
            contents.has_requirements = True
    for top in (_SETUPTOOLS, _HATCH):
        for extra, value in file.table(*top, "optional-dependencies").items():
            names = value.get("file") if isinstance(value, dict) else value
            contents.extra(extra).extend(listed((*top, "optional-dependencies", extra), names))
