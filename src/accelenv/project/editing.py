"""Changing pyproject.toml, with its comments and layout kept, and saving it with the lock."""

from __future__ import annotations

import codecs
import contextlib
import copy
import fcntl
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508

from accelenv.base import messages, signals
from accelenv.base.errors import BadInput, CheckFailed
from accelenv.base.limits import MOST_VALUES
from accelenv.base.textfiles import read_toml, remove_drafts, write_files
from accelenv.knowledge.names import package_name
from accelenv.model.packages import conda_name
from accelenv.project import lock_file, migration
from accelenv.project.projects import FORMAT, Project
from accelenv.project.standard_tables import StandardTables

_DEV_KEYS = ("dev-dependencies", "dev-conda")


class Pyproject:
    def __init__(self, root: Path) -> None:
        self.root, self.path = root, root / "pyproject.toml"
        if self.path.exists():
            read_toml(self.path, MOST_VALUES)  # for its message, if the file is broken
        self.original = self.path.read_bytes() if self.path.exists() else None
        content = self.original or b""
        self._mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        self._newline = b"\r\n" if b"\r\n" in content else b"\n"
        try:
            text = content.removeprefix(self._mark).replace(b"\r\n", b"\n").decode(errors="surrogateescape")
            self._document = tomlkit.parse(text)
            tools = self._document.setdefault("tool", tomlkit.table(is_super_table=True))
            self.is_new = "accelenv" not in tools
            if self.is_new:
                # With its name, so that a copy in another folder has the same images.
                tools["accelenv"] = {"format": FORMAT, "name": Project(root, {}).name}
        except (tomlkit.exceptions.TOMLKitError, TypeError) as error:
            raise BadInput(f"Can't edit {self.path}: {error}.", "Correct that, and try again.") from None
        self.standard = StandardTables(self._document, root)

    @property
    def _table(self) -> Any:
        return self._document["tool"]["accelenv"]

    @property
    def project(self) -> Project:
        return Project.of(self.root, self._table.unwrap())

    def content(self) -> bytes:
        text = tomlkit.dumps(self._document).encode(errors="surrogateescape")
        if not self.path.exists():  # tomlkit leaves blank lines where a table was moved
            text = text.lstrip().replace(b"\n\n\n", b"\n\n")
        return self._mark + text.replace(b"\n", self._newline)

    def copy(self) -> Pyproject:
        other = copy.copy(self)
        other._document = tomlkit.parse(tomlkit.dumps(self._document))
        other.standard = StandardTables(other._document, self.root, self.standard.is_new)
        return other

    def set(self, key: str, value: Any) -> None:
        """None removes the key."""
        if value is None:
            self._table.pop(key, None)
        else:
            self._table[key] = value

    def migrate(self) -> None:
        """Write down what `project` makes of settings in an earlier format."""
        for key, value in migration.new_settings(self._table.unwrap()).items():
            self.set(key, value)

    def has_changed_on_disk(self) -> bool:
        return (self.path.read_bytes() if self.path.exists() else None) != self.original

    def follow_itself(self) -> None:
        """Make the file's standard tables one of the project's dependency files."""
        if self.path.name not in self._table.get("files", ()):
            self.set("files", [*self._table.get("files", ()), self.path.name])

    def add(self, key: str, entries: Iterable[str], target: str = "") -> None:
        """Each takes the place of the earlier entry for its package and marker. Two of one call are both kept."""
        added = set()
        for entry in entries:
            if not target and self._belongs_in_standard_tables(key, entry):
                self.follow_itself()
                entry, items = self.standard.with_source_noted(entry), self.standard.list_for(entry, key in _DEV_KEYS)
            else:
                table = self._table
                if target:
                    table = table.setdefault("target", tomlkit.table(is_super_table=True))
                    table = table.setdefault(target, tomlkit.table())
                items = table.setdefault(key, tomlkit.array().multiline(key != "targets"))
            if _identity(key, entry) not in added:
                _put(entry, items, key)
            elif entry not in items:
                items.append(entry)
            added.add(_identity(key, entry))

    def add_with_reason(self, key: str, entry: str, reason: str) -> None:
        """The reason becomes a comment beside the entry."""
        items = self._table.setdefault(key, tomlkit.array()).multiline(True)
        items.add_line(entry, comment=messages.plain(reason))

    def replace_with_reason(self, key: str, entry: str, reason: str) -> None:
        """As `add_with_reason`, in place of the list's entries for the same package."""
        _take(entry, self._table.get(key, []), key)
        self.add_with_reason(key, entry, reason)

    def set_with_reason(self, key: str, value: str, reason: str, within: str = "") -> None:
        """`within` names a table inside the settings."""
        table = self._table.setdefault(within, tomlkit.table()) if within else self._table
        table[key] = value
        if not isinstance(table, tomlkit.items.InlineTable):  # which can hold no comment
            table[key].comment(messages.plain(reason))

    def _belongs_in_standard_tables(self, key: str, entry: str) -> bool:
        if not key.endswith("dependencies") or package_name(entry) in map(package_name, self._table.get(key, ())):
            return False
        if key in _DEV_KEYS and "dev" in self._table.get("groups", ()):  # that group is then no development's
            return False
        # Following the file must bring in no list that the project has passed over.
        is_followed = self.path.name in self._table.get("files", ()) or not any(self.standard.existing(dev=False))
        return self.standard.are_editable and is_followed

    def remove(self, name: str, keys: Sequence[str], target: str) -> bool:
        """From that target's own lists, or else from every list. False if none has it."""
        own = self._table.get("target", {})
        tables = [own.get(target, {})] if target else [self._table, *own.values()]
        found = False
        for table, key in itertools.product(tables, keys):
            found |= _take(name, table.get(key, []), key)
            if key in _DEV_KEYS and key in table and not table[key]:
                del table[key]
        if keys[0].endswith("dependencies") and not target and self.path.name in self._table.get("files", ()):
            for items in self.standard.existing(dev=keys[0] in _DEV_KEYS):
                found |= _take(name, items, keys[0])
            if found and not self.standard.names(name):
                self.standard.forget_source(name)
        return found


def _put(entry: str, items: Any, key: str) -> None:
    for position, earlier in enumerate(items):
        if isinstance(earlier, str) and _identity(key, earlier) == _identity(key, entry):
            if (merged := _keeping_limits(key, str(earlier), entry)) != earlier:
                items[position] = merged
            return
    items.append(entry)


def _take(name: str, items: Any, key: str) -> bool:
    places = [
        place for place, each in enumerate(items) if isinstance(each, str) and _name(key, each) == _name(key, name)
    ]
    for place in reversed(places):
        del items[place]
    return bool(places)


def _name(key: str, entry: str) -> str:
    return entry if key == "apt" else package_name(entry)  # for apt, dots and pluses tell packages apart


def _identity(key: str, entry: str) -> tuple[str, str] | None:
    try:
        return _name(key, entry), str(Pep508(entry).marker or "") if key.endswith("dependencies") else ""
    except InvalidRequirement:  # locking names that line
        return None


def _keeping_limits(key: str, old: str, new: str) -> str:
    """As with uv, only new versions or a new address replace the old ones, and extras add up."""
    if not key.endswith("dependencies"):
        return old if key.endswith("conda") and conda_name(new) == new.lower() else new
    earlier, wanted = Pep508(old), Pep508(new)
    if not (wanted.specifier or wanted.url):
        wanted.specifier, wanted.url = earlier.specifier, earlier.url
    wanted.extras |= earlier.extras
    return old if wanted == earlier else new if wanted == Pep508(new) else str(wanted)


def save(file: Pyproject, lock_text: str | None, others: Mapping[Path, bytes] = {}) -> None:
    """Each file is replaced in one step. Without a `lock_text`, the lock stays as it is.

    The lock comes first. After a kill between the two, its digest shows that, and the command can be given again.
    """
    lock_path = (file.root / lock_file.NAME).resolve()
    wanted = {} if lock_text is None else {lock_path: lock_text.encode()}
    wanted |= {**others, file.path.resolve(): file.content()}
    with _alone(file.root), signals.deferred():
        if file.has_changed_on_disk():
            raise CheckFailed(f"{file.path} changed meanwhile, so nothing was written.", "Run the command again.")
        changed = {path: content for path, content in wanted.items() if not _holds(path, content)}
        new_folders = sorted({folder for path in changed for folder in path.parents if not folder.exists()})
        try:
            for folder in new_folders:
                folder.mkdir()
            remove_drafts([lock_path, *wanted])
            write_files(changed)
        finally:
            for folder in reversed(new_folders):
                with contextlib.suppress(OSError):  # it has files, as it should
                    folder.rmdir()
        if lock_text is not None:
            migration.remove_old_locks(file.root)


@contextlib.contextmanager
def _alone(root: Path) -> Iterator[None]:
    """Keep other writers out of the project between seeing that it hasn't changed and changing it."""
    descriptor = os.open(root, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some cluster filesystems have no flock
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _holds(path: Path, content: bytes) -> bool:
    """git may have changed the line ends."""
    return path.is_file() and path.read_bytes().replace(b"\r\n", b"\n") == content.replace(b"\r\n", b"\n")
