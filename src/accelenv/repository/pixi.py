"""pixi.toml, and the [tool.pixi] tables of pyproject.toml. Each feature is a group."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from accelenv.repository import conda_file, lines, markers
from accelenv.repository.contents import Contents, Item, LeftOut, Spot, as_list
from accelenv.repository.toml_file import Keys, TomlFile, from_table

# In the last two, old manifests list compilers and build tools that pixi installs with the rest.
_TABLES = ("dependencies", "pypi-dependencies", "host-dependencies", "build-dependencies")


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
    if features := as_list(default.get("features") if isinstance(default, dict) else default):
        flags = " ".join(f"--group {feature}" for feature in features)
        what = f"the features of pixi's default environment, unless they are chosen with `{flags}`"
        contents.items.append(LeftOut(file.spot(*top, "environments", "default").place, what))


def _settings(file: TomlFile, keys: Keys) -> Iterator[Item]:
    for channel in file.list_at(*keys, "channels"):
        name = str(channel.get("channel", "") if isinstance(channel, dict) else channel)
        yield conda_file.channel(name, file.spot(*keys, "channels", name))
    options = (*keys, "pypi-options")
    if file.table(*options).keys() & {"index-url", "extra-index-urls", "find-links"}:
        yield lines.index_note(file.spot(*options), "the indexes of `pypi-options`")
    for name, value in file.table(*options, "dependency-overrides").items():
        version = str(value.get("version", "") if isinstance(value, dict) else value)
        yield lines.requirement(
            name + version.lstrip("*"), file.spot(*options, "dependency-overrides", name), "override"
        )


def _feature(file: TomlFile, keys: Keys) -> Iterator[Item]:
    yield from _settings(file, keys)
    # The most specific comes first, as `linux-64`, `linux`, `unix`: it overrides the rest on its platform.
    platforms = sorted(file.table(*keys, "target"), key=lambda name: ("-" not in name, name == "unix"))
    scopes = [((*keys, "target", name), marker) for name in platforms if (marker := markers.of_platform(name))]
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
        yield lines.index_note(spot, "the `index` of a package")
    yield from_table(name, table, spot, str(table.get("env-markers", "")))


def _conda(name: str, table: dict[str, Any], spot: Spot) -> Iterator[Item]:
    if table.keys() & {"path", "git"}:
        yield from_table(name, table, spot)
        return
    if "channel" in table:
        yield conda_file.channel(str(table["channel"]), spot)
    yield from conda_file.spec(
        str(table.get("url", f"{name} {table.get('version', '*')} {table.get('build', '')}")), spot
    )
