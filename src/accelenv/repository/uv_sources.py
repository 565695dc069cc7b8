"""[tool.uv.sources], which says where a requirement of pyproject.toml comes from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement as Pep508
from packaging.utils import canonicalize_name

from accelenv.base.addresses import Address
from accelenv.model.requirement import Requirement
from accelenv.repository import lines, markers
from accelenv.repository.contents import Contents, Item, as_list, relative
from accelenv.repository.toml_file import TomlFile, from_table

_TOP = ("tool", "uv")

# The user's own mirror stands in for PyPI and its public copies, and each target brings its own builds of torch.
_STANDS_FOR_PUBLIC = r"pytorch|/whl(/|$)|jax[-_]|\.edu\.cn/|//mirrors?\.|pypi\.douban"


def is_private(entry: object) -> bool:
    """Whether accelenv follows this table of `[[tool.uv.index]]`."""
    if not isinstance(entry, dict) or not isinstance(url := entry.get("url"), str) or entry.get("format") == "flat":
        return False
    return url.startswith("http") and not (Address.of(url).is_public or re.search(_STANDS_FOR_PUBLIC, url))


def add_to(contents: Contents, file: TomlFile) -> None:
    settings = file.table(*_TOP)
    if "dev-dependencies" in settings:
        contents.group("dev").extend(file.requirements(*_TOP, "dev-dependencies"))
    sources = _UvSources(file, contents)
    if "project" not in file.document:  # the top of a workspace, which stands for its members
        for name, folder in sources.members.items():
            contents.items.append(from_table(name, {"path": folder}, file.spot(*_TOP, "workspace", "members")))
            contents.has_requirements = True
    contents.items = sources.applied(contents.items)
    contents.extras = {name: sources.applied(items, extra=name) for name, items in contents.extras.items()}
    contents.groups = {name: sources.applied(items, group=name) for name, items in contents.groups.items()}
    contents.items += file.requirements(*_TOP, "override-dependencies", kind="override")
    contents.items += file.requirements(*_TOP, "constraint-dependencies", kind="constraint")
    for key in ("index", "index-url", "extra-index-url", "find-links"):
        if key in settings and settings[key] != _followed(file):
            contents.items.append(lines.index_note(file.spot(*_TOP, key), "the indexes of [tool.uv]"))


def _followed(file: TomlFile) -> list[dict[str, Any]]:
    """The tables of `[[tool.uv.index]]` that locking takes up."""
    is_at_top = file.path == file.root / "pyproject.toml"
    return [each for each in as_list(file.table(*_TOP).get("index", [])) if is_at_top and is_private(each)]


class _UvSources:
    def __init__(self, file: TomlFile, contents: Contents) -> None:
        self._file = file
        self._contents = contents
        self._keys: dict[str, str] = {canonicalize_name(key): key for key in file.table(*_TOP, "sources")}

    @cached_property
    def members(self) -> dict[str, str]:
        """The folder of each package in the workspace."""
        top, found = self._file.path.parent, dict[str, str]()
        excluded = {path for pattern in self._patterns("exclude") for path in top.glob(pattern)}
        for pattern in self._patterns("members"):
            for path in sorted(top.glob(f"{pattern}/pyproject.toml")):
                if path.parent not in excluded and (name := TomlFile(path, top).table("project").get("name")):
                    found[canonicalize_name(str(name))] = relative(path.parent, top)
        return found

    def _patterns(self, key: str) -> list[str]:
        patterns = (Path(str(each)) for each in self._file.list_at(*_TOP, "workspace", key))
        return [str(pattern) for pattern in patterns if pattern.parts and not pattern.is_absolute()]

    def applied(self, items: list[Item], **chosen: str) -> list[Item]:
        result = [found for item in items for found in self._of_item(item, chosen)]
        # A member's own requirements may be other members, which no index has. The list grows as they are found.
        seen = {item.text for item in result if isinstance(item, Requirement)}
        folders = {relative(self._file.path.parent / each, self._file.root) for each in self.members.values()}
        for item in result:
            if isinstance(item, Requirement) and item.kind == "path" and item.text in folders:
                for found in self._of_member(item):
                    if found.text not in seen:
                        seen.add(found.text)
                        result.append(found)
        return result

    def _of_member(self, entry: Requirement) -> Iterator[Requirement]:
        file = TomlFile(self._file.root / entry.text / "pyproject.toml", self._file.root)
        self._contents.files.append(file.path)
        own = _UvSources(file, self._contents)
        own.members = {name: str(self._file.path.parent / folder) for name, folder in self.members.items()}
        for item in file.requirements("project", "dependencies"):
            if isinstance(item, Requirement) and item.kind == "pip":
                sources = own if lines.name_in(item.text) in own._keys else self
                for found in sources._of_item(markers.only_where(item, entry.marker), {}):
                    if isinstance(found, Requirement) and found.kind != "pip":
                        yield found

    def _of_item(self, item: Item, chosen: dict[str, str]) -> Iterator[Item]:
        if not isinstance(item, Requirement) or item.kind != "pip" or lines.name_in(item.text) not in self._keys:
            yield item
            return
        key = self._keys[lines.name_in(item.text)]
        requirement, spot = Pep508(item.text), self._file.spot(*_TOP, "sources", key)
        taken: list[str] = []
        for source in as_list(self._file.table(*_TOP, "sources")[key]):
            if not isinstance(source, dict) or not _applies(source, chosen):
                continue
            if "index" in source:
                if not any(each.get("name") == source["index"] for each in _followed(self._file)):
                    yield lines.index_note(spot, "the indexes of [tool.uv]")
                continue
            if source.get("workspace"):
                is_own = canonicalize_name(key) == canonicalize_name(self._contents.name)
                folder = str(self._file.path.parent) if is_own else self.members.get(canonicalize_name(key))
                if not folder:
                    yield lines.fault(spot, key, "is not a member of the workspace", key)
                    return
                source = source | {"path": folder}
            taken.append(str(source.get("marker", "")))
            marker = markers.all_of([str(requirement.marker or ""), taken[-1]])
            yield from_table(requirement.name, source | {"extras": sorted(requirement.extras)}, spot, marker)
        if all(taken):  # where no source applies, it comes from the index
            yield markers.only_where(item, markers.all_of(map(markers.negated, taken)))


def _applies(source: dict[str, Any], chosen: dict[str, str]) -> bool:
    return all(canonicalize_name(str(source[key])) == chosen.get(key) for key in ("extra", "group") if key in source)
