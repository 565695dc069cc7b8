"""pixi.toml, and the [tool.pixi] tables of pyproject.toml. Each feature is a group."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from accelenv.repository import conda_file, indexes, lines, markers
from accelenv.repository.contents import Contents, Item, LeftOut, OtherGroup, ResolverSetting, Spot, as_list
from accelenv.repository.toml_file import Keys, TomlFile, from_table

# In the last two, old manifests list compilers and build tools that pixi installs with the rest.
_TABLES = ("dependencies", "pypi-dependencies", "host-dependencies", "build-dependencies")
_NOT_FOLLOWED = ("constraints", "system-requirements", "channel-priority", "solve-strategy", "pypi-exclude-newer")
_PYPI_OPTIONS = ("index-url", "extra-index-urls", "find-links", "dependency-overrides", "index-strategy")


def read(path: Path, root: Path) -> Contents:
    contents = Contents(files=[path])
    add_to(contents, TomlFile(path, root), ())
    return contents


def add_to(contents: Contents, file: TomlFile, top: Keys) -> None:
    for name in ("workspace", "project"):
        contents.items += _settings(file, (*top, name))
    contents.items += _feature(file, top)
    for name in file.table(*top, "feature"):
        contents.group(name).extend(_feature(file, (*top, "feature", name)))
    default = file.table(*top, "environments").get("default")
    for feature in as_list(default.get("features") if isinstance(default, dict) else default):
        contents.items.append(OtherGroup(file.spot(*top, "environments", "default").place, str(feature)))


def _settings(file: TomlFile, keys: Keys) -> Iterator[Item]:
    settings, options = file.table(*keys), (*keys, "pypi-options")
    for channel in file.list_at(*keys, "channels"):
        name = str(channel.get("channel", "") if isinstance(channel, dict) else channel)
        yield from conda_file.channel(name, file.spot(*keys, "channels", name))
    yield from indexes.of_pixi(file, options)
    for name, value in file.table(*options, "dependency-overrides").items():
        version = str(value.get("version", "") if isinstance(value, dict) else value)
        yield from lines.override(name, version, file.spot(*options, "dependency-overrides", name))
    if strategy := file.table(*options).get("index-strategy"):
        yield ResolverSetting(file.spot(*options).place, "index-strategy", strategy)
    if "exclude-newer" in settings:
        place = file.spot(*keys, "exclude-newer").place
        yield ResolverSetting(place, "exclude-newer", settings["exclude-newer"])
        yield LeftOut(place, "`exclude-newer` for conda packages. It holds for Python packages")
    yield from file.unfollowed(keys, settings.keys() - _NOT_FOLLOWED)
    yield from file.unfollowed(options, _PYPI_OPTIONS)
    yield from file.unfollowed((*keys, "activation"), ["env"] if keys in ((), ("tool", "pixi")) else [])


def _feature(file: TomlFile, keys: Keys) -> Iterator[Item]:
    yield from _settings(file, keys)
    # The most specific comes first, as `linux-64`, `linux`, `unix`: it overrides the rest on its platform.
    platforms = sorted(file.table(*keys, "target"), key=lambda name: ("-" not in name, name == "unix"))
    scopes = [((*keys, "target", name), marker) for name in platforms if (marker := markers.of_platform(name))]
    for scope, _ in scopes:
        yield from file.unfollowed(scope, (*_TABLES, "tasks"))
    for table in _TABLES:
        overridden: dict[str, list[str]] = {}
        for scope, marker in [*scopes, (keys, "")]:
            for name, value in file.table(*scope, table).items():
                elsewhere = overridden.setdefault(canonicalize_name(name), [])
                where = markers.all_of([marker, *map(markers.negated, elsewhere)])
                elsewhere.append(marker)
                reader = _wheel if table == "pypi-dependencies" else _conda
                details = value if isinstance(value, dict) else {"version": value}
                for item in reader(name, details, file.spot(*scope, table, name)):
                    yield markers.only_where(item, where)
                if not marker:
                    elsewhere.pop()


def _wheel(name: str, table: dict[str, Any], spot: Spot) -> Iterator[Item]:
    if "index" in table:
        yield from indexes.tied(name, table["index"], [], spot)
    yield from_table(name, table, spot, str(table.get("env-markers", "")))


def _conda(name: str, table: dict[str, Any], spot: Spot) -> Iterator[Item]:
    if table.keys() & {"path", "git"}:
        yield from_table(name, table, spot)
        return
    channel = f"{table['channel']}::" if "channel" in table else ""
    text = table.get("url", f"{channel}{name} {table.get('version', '*')} {table.get('build', '')}")
    yield from conda_file.spec(str(text), spot)
