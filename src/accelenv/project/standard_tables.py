"""The lists in pyproject.toml that every tool reads: [project]'s dependencies, and the dependency group `dev`."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from urllib.parse import unquote

import tomlkit
from packaging.requirements import Requirement as Pep508

from accelenv.knowledge.names import canonical_name, package_name
from accelenv.repository.contents import table_at


class StandardTables:
    def __init__(self, document: Any, root: Path, is_new: bool = False) -> None:
        self._document, self._root = document, root
        self.is_new = is_new  # whether `create` has made them

    def create(self, name: str) -> None:
        """Unless something else describes a package here, whose build this table would take over."""
        if not ({"project", "build-system"} & self._document.keys() or self._has_other_description()):
            tools = self._document.pop("tool") if list(self._document) == ["tool"] and self._is_ours() else None
            self._document["project"] = {"name": name, "version": "0.1.0", "dependencies": []}
            self.is_new = True
            self._document.setdefault("dependency-groups", {"dev": []})
            if tools is not None:  # a new file starts with the standard's tables
                self._document["tool"] = tools

    def show_code_to_pytest(self) -> None:
        """uv installs no project that lacks a build back end. Where there is code already, its tests have their way."""
        if self._is_ours() and not any(self._root.glob("[!.]*/**/*.py")):
            tools = self._document["tool"]
            ours = tools.pop("accelenv")  # which stays last, where people append to it
            tools.update(pytest={"ini_options": {"pythonpath": ["src", "."]}}, accelenv=ours)

    def _is_ours(self) -> bool:
        return list(self._document["tool"]) == ["accelenv"]

    def _has_other_description(self) -> bool:
        has_setup = any((self._root / name).exists() for name in ("setup.py", "setup.cfg"))
        return has_setup or "dependencies" in table_at(self._document, "tool", "poetry")

    @property
    def are_editable(self) -> bool:
        """Not where the build back end computes the list, or Poetry's table has it."""
        project = table_at(self._document, "project")
        is_computed = "dependencies" in project.get("dynamic", ()) or self._has_other_description()
        return bool(project) and ("dependencies" in project or not is_computed)

    def existing(self, dev: bool) -> list[Any]:
        """The lists themselves. uv has an older place for the development packages."""
        places = (
            [("dependency-groups", "dev"), ("tool", "uv", "dev-dependencies")] if dev else [("project", "dependencies")]
        )
        found = (table_at(self._document, *keys[:-1]).get(keys[-1]) for keys in places)
        return [each for each in found if isinstance(each, list)]

    def list_for(self, line: str, dev: bool) -> Any:
        """The one that has this package, or else the standard's."""
        for items in self.existing(dev):
            if any(isinstance(each, str) and package_name(each) == package_name(line) for each in items):
                return items
        table = self._document.setdefault("dependency-groups" if dev else "project", tomlkit.table())
        items = table.setdefault("dev" if dev else "dependencies", tomlkit.array())
        return items if items else items.multiline(True)

    def with_source_noted(self, line: str) -> str:
        """The standard has no relative path, so such a one goes into uv's table of sources."""
        wanted = Pep508(line)
        if wanted.url:
            self.forget_source(wanted.name)
        if not (wanted.url or "").startswith("file:"):
            return line
        source, path = tomlkit.inline_table(), unquote(str(wanted.url).removeprefix("file:"))
        source.update({"path": path} | ({"editable": True} if (self._root / path).is_dir() else {}))
        uv = self._document["tool"].setdefault("uv", tomlkit.table(is_super_table=True))
        uv.setdefault("sources", tomlkit.table())[wanted.name] = source
        wanted.url = None
        return str(wanted)

    def forget_source(self, name: str) -> None:
        sources = table_at(self._document, "tool", "uv", "sources")
        for key in [key for key in sources if canonical_name(key) == canonical_name(name)]:
            del sources[key]

    def names(self, name: str) -> bool:
        """Whether any list of the file has this package, also an extra or another group."""
        tables = (
            table_at(self._document, *keys) for keys in (("project", "optional-dependencies"), ("dependency-groups",))
        )
        lists = [
            *self.existing(dev=False),
            *self.existing(dev=True),
            *(each for table in tables for each in table.values()),
        ]
        return any(
            isinstance(each, str) and package_name(each) == package_name(name) for items in lists for each in items
        )
