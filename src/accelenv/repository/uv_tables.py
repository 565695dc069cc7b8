"""uv's settings, in [tool.uv] or in uv.toml: where packages come from, and what steers their versions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement as Pep508
from packaging.utils import canonicalize_name

from accelenv.knowledge.platforms import PLATFORMS
from accelenv.model.requirement import Requirement
from accelenv.repository import indexes, lines, markers
from accelenv.repository.contents import Contents, Item, ResolverSetting, as_list, relative
from accelenv.repository.toml_file import Keys, TomlFile, from_table

_TOP = ("tool", "uv")
_HANDED_TO_UV = (
    *("exclude-newer", "exclude-newer-package", "prerelease", "resolution", "dependency-metadata"),
    *("index-strategy", "keyring-provider"),
)
_FOLLOWED = (
    *("index", "index-url", "extra-index-url", "find-links", "no-index", "allow-insecure-host", "pip", "sources"),
    *("dev-dependencies", "constraint-dependencies", "override-dependencies", "exclude-dependencies", "workspace"),
)
_CHANGING_NO_PACKAGE = (
    *("package", "managed", "conflicts", "environments", "required-environments", "required-version", "build-backend"),
    *("cache-dir", "cache-keys", "no-cache", "link-mode", "compile-bytecode", "python-preference", "python-downloads"),
    *("publish-url", "trusted-publishing", "check-url", "add-bounds", "preview", "preview-features", "fork-strategy"),
    *("concurrent-builds", "concurrent-downloads", "concurrent-installs", "native-tls", "system-certs"),
)


def of_top_folder(root: Path, is_pyproject_read: bool) -> Contents:
    """uv follows these whichever file lists the packages."""
    contents = Contents()
    if (root / "uv.toml").is_file():
        contents.files.append(root / "uv.toml")
        contents.items += _settings(TomlFile(root / "uv.toml", root), ())
    if not is_pyproject_read and (root / "pyproject.toml").is_file():
        file = TomlFile(root / "pyproject.toml", root)
        if file.table(*_TOP):
            contents.files.append(file.path)
            contents.items += _settings(file, _TOP)
            for name in file.table(*_TOP, "sources"):
                contents.items += _ties(file, name, {})
    return contents


def add_to(contents: Contents, file: TomlFile) -> None:
    if "dev-dependencies" in file.table(*_TOP):
        contents.group("dev").extend(file.requirements(*_TOP, "dev-dependencies"))
    sources = _UvSources(file, contents)
    if "project" not in file.document:  # the top of a workspace, which stands for its members
        for name, folder in sources.members.items():
            contents.items.append(from_table(name, {"path": folder}, file.spot(*_TOP, "workspace", "members")))
            contents.has_requirements = True
    contents.items = sources.applied(contents.items)
    contents.extras = {name: sources.applied(items, extra=name) for name, items in contents.extras.items()}
    contents.groups = {name: sources.applied(items, group=name) for name, items in contents.groups.items()}
    contents.items += (item for name in file.table(*_TOP, "sources") for item in _ties(file, name, {}))
    for item in _settings(file, _TOP):
        if isinstance(item, Requirement) and item.kind == "override":
            located = sources.applied([item._replace(kind="pip")])
            contents.items += (each for each in located if isinstance(each, Requirement) and each.has_address)
        contents.items.append(item)


def _settings(file: TomlFile, top: Keys) -> Iterator[Item]:
    yield from indexes.of_uv(file, top)
    yield from file.requirements(*top, "constraint-dependencies", kind="constraint")
    for key in ("override-dependencies", "exclude-dependencies"):
        given = file.list_at(*top, key)
        # A table limits the change to one package's requirements.
        if tables := [each for each in given if isinstance(each, dict)]:
            yield ResolverSetting(file.spot(*top, key).place, key, tables)
        for line in (each for each in given if each not in tables):
            item = file.requirement(line, (*top, key), "override" if key.startswith("override") else "exclusion")
            if isinstance(item, Requirement) and item.has_address and item.name:  # others' versions of it give way
                yield Requirement("override", item.name, item.place)
            yield item
    for keys in (top, (*top, "pip")):
        settings = file.table(*keys)
        yield from (ResolverSetting(file.spot(*keys, k).place, k, settings[k]) for k in _HANDED_TO_UV if k in settings)
        yield from file.unfollowed(keys, (*_HANDED_TO_UV, *_FOLLOWED, *_CHANGING_NO_PACKAGE))


def _ties(file: TomlFile, name: str, chosen: dict[str, str], workspace: TomlFile | None = None) -> Iterator[Item]:
    """For the package's sources that name an index, with this extra or group."""
    tables = [table for each in (file, workspace) if each for table in each.list_at(*_TOP, "index")]
    spot = file.spot(*_TOP, "sources", name)
    for source in as_list(file.table(*_TOP, "sources")[name]):
        if isinstance(source, dict) and "index" in source and _applies(source, chosen):
            where = markers.only_where(Requirement("url", "", spot.place), str(source.get("marker", "")))
            if not isinstance(where, Requirement):
                yield where
            elif any(where.applies(platform, "3.12.0") for platform in PLATFORMS.values()) or "python" in where.marker:
                yield from indexes.tied(name, source["index"], tables, spot)


class _UvSources:
    def __init__(self, file: TomlFile, contents: Contents) -> None:
        self._file = file
        self._contents = contents
        self._member_indexes: list[Item] = []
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
        return result + self._member_indexes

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
        self._member_indexes += indexes.of_uv(file, _TOP)
        self._member_indexes += (
            tie for name in file.table(*_TOP, "sources") for tie in _ties(file, name, {}, self._file)
        )

    def _of_item(self, item: Item, chosen: dict[str, str]) -> Iterator[Item]:
        if not isinstance(item, Requirement) or item.kind != "pip" or lines.name_in(item.text) not in self._keys:
            yield item
            return
        key = self._keys[lines.name_in(item.text)]
        requirement, spot = Pep508(item.text), self._file.spot(*_TOP, "sources", key)
        taken: list[str] = []
        yield from _ties(self._file, key, chosen) if chosen else ()
        for source in as_list(self._file.table(*_TOP, "sources")[key]):
            if not isinstance(source, dict) or not _applies(source, chosen):
                continue
            if "index" in source:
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
