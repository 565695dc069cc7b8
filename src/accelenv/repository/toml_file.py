"""A TOML file whose values can be traced to their lines, which the parser doesn't keep."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from accelenv.base.errors import BadInput
from accelenv.base.limits import MOST_VALUES
from accelenv.base.textfiles import read_text, read_toml
from accelenv.model.requirement import Kind
from accelenv.repository import lines
from accelenv.repository.contents import Item, LeftOut, Spot, as_list, table_at

Keys = tuple[str, ...]

_HEADER = re.compile(r"""\[\[?([\w."' -]+)\]\]?\s*(?:#.*)?$""")
_KEY = re.compile(r"""((?:[\w-]+|"[^"]*"|'[^']*')(?:\.(?:[\w-]+|"[^"]*"|'[^']*'))*)\s*=""")
_STRING = re.compile(r""""((?:[^"\\]|\\.)*)"?|'([^']*)'|#.*""")


class TomlFile:
    def __init__(self, path: Path, root: Path) -> None:
        self.document = read_toml(path, MOST_VALUES)
        self.path, self.root = path, root
        self._lines: dict[Keys, int] = {}
        header: Keys = ()
        keys: Keys = ()
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if found := _HEADER.match(line.strip()):
                keys = header = _split(found[1])
            elif found := _KEY.match(line.strip()):
                keys = header + _split(found[1])
            for length in range(1, len(keys) + 1):
                self._lines.setdefault(keys[:length], number)
            for double, single in _STRING.findall(line):
                self._lines.setdefault((*keys, single or double.replace('\\"', '"')), number)

    def spot(self, *keys: str) -> Spot:
        """Where a key is, or a string in the list under it. Failing that, where its table is."""
        while keys and keys not in self._lines:
            keys = keys[:-1]
        return Spot(self.root, self.path, self._lines.get(keys, 0))

    def table(self, *keys: str) -> dict[str, Any]:
        return table_at(self.document, *keys)

    def list_at(self, *keys: str) -> list[Any]:
        found = self.table(*keys[:-1]).get(keys[-1], [])
        if not isinstance(found, list):
            raise BadInput(f"{self.spot(*keys).place}: `{keys[-1]}` is not a list.", "Correct it.")
        return found

    def unfollowed(self, keys: Keys, known: Collection[str]) -> Iterator[Item]:
        """Names each other key of the table, as it may change what its own tool installs."""
        for key in self.table(*keys):
            if key not in known:
                yield LeftOut(self.spot(*keys, key).place, f"`{'.'.join((*keys, key))}`, which accelenv doesn't follow")

    def requirements(self, *keys: str, kind: Kind = "pip") -> Iterator[Item]:
        for line in self.list_at(*keys):
            yield self.requirement(line, keys, kind)

    def requirement(self, line: Any, keys: Keys, kind: Kind = "pip") -> Item:
        spot = self.spot(*keys, str(line))
        if not isinstance(line, str):
            return lines.fault(spot, str(line), "is not a requirement")
        return lines.requirement(re.sub(r"^-e |\s#.*", "", line), spot, kind)


def from_table(name: str, table: Mapping[str, Any], spot: Spot, marker: str = "") -> Item:
    """A package as uv, Poetry, pixi and Pipenv all describe one: by `git`, `path`, `url` or `version`."""
    extras = [str(extra) for extra in as_list(table.get("extras"))]
    fragment = f"#subdirectory={table['subdirectory']}" if table.get("subdirectory") else ""
    if "git" in table:
        revision = next((f"@{table[key]}" for key in ("rev", "ref", "tag", "branch") if table.get(key)), "")
        address = f"git+{str(table['git']).removeprefix('git+')}{revision}"
        return lines.located(address + fragment, spot, name, extras, marker)
    for key in ("path", "url", "file"):
        if key in table:
            return lines.located(f"{table[key]}{fragment}", spot, name, extras, marker)
    return lines.with_version(name, str(table.get("version", "")), spot, extras, marker)


def _split(dotted: str) -> Keys:
    return tuple(part.strip("\"'") for part in re.findall(r""""[^"]*"|'[^']*'|[\w-]+""", dotted))
