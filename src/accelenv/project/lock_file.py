"""Reading accelenv.lock, which holds every target and platform of a project. lock_format.py has its tables."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accelenv.base import conflicts
from accelenv.base.errors import BadInput, CheckFailed
from accelenv.base.textfiles import LOCK_FORMAT, NewerFormat, checked_toml, read_text, require_format
from accelenv.model import targets
from accelenv.model.targets import Target
from accelenv.project import digests
from accelenv.project.locks import Locks

if TYPE_CHECKING:
    from accelenv.model.definition import Definition
    from accelenv.model.lock import Lock

NAME = "accelenv.lock"
# The head, which describes the targets, ends at this table. Parsing the packages too would double `run`'s time.
END_OF_HEAD = "\n[requested]"
REPAIR = "Run `accelenv lock --repair`. It writes the lock again, and keeps the locked versions where it can."


class LockFile(Locks):
    @cached_property
    def head(self) -> dict[str, Any]:
        return self._parsed(self._text.partition(END_OF_HEAD)[0])

    @cached_property
    def document(self) -> dict[str, Any]:
        document = self._parsed(self._text)
        if document.get("checksum") != digests.of_lock_file(document):
            raise CheckFailed(f"{self.path} was cut short, edited or merged after it was written.", REPAIR)
        return document

    @cached_property
    def targets(self) -> dict[str, Target]:
        with self._reading():
            rows = self.head["targets"].items()
            return {name: targets.from_row(name, row, self.path, may_be_empty=True) for name, row in rows}

    def input_files(self) -> list[str]:
        with self._reading():
            return [*map(str, self.head["files"])]

    def lock(self, target: str, platform: str) -> Lock:
        from accelenv.project import lock_format

        with self._reading():
            return lock_format.lock_in(self.document, self.targets[target], platform)

    def definition(self, target: str, platform: str) -> Definition:
        from accelenv.project import lock_format

        with self._reading():
            return lock_format.definitions_in(self.document)[target, platform]

    def files_of(self, target: str, platform: str) -> list[Path]:
        return [self.path]

    def without_packages(self) -> dict[str, str]:
        return {NAME: self._text.partition(END_OF_HEAD)[0]}

    def unserved(self, target: str) -> Mapping[str, str]:
        with self._reading():
            return dict(self.head.get("fitted", {}).get(target, {}).get("unserved", {}))

    def import_paths(self, target: str) -> Sequence[str]:
        with self._reading():
            return [*map(str, self.head.get("fitted", {}).get(target, {}).get("import_paths", ()))]

    def has_distribution(self, name: str) -> bool:
        """For any target. A job's nodes ask this too, and they lack what lock_format.py imports."""
        if not re.search(rf'name = "{name}"|\b{name}"? = "', self._text.partition(END_OF_HEAD)[2]):  # parsing is slow
            return False
        with self._reading():
            wheels, conda = (self.document.get(kind, ()) for kind in ("wheel", "conda"))
            return any(row["name"] == name for row in wheels) or any(name in row.get("provides", ()) for row in conda)

    @cached_property
    def _text(self) -> str:
        with self._reading():
            return read_text(self.path)

    def _parsed(self, text: str) -> dict[str, Any]:
        if line := conflicts.first_marker(text):
            problem = f"{self.path}, line {line}, has the markers of an unfinished merge."
            raise conflicts.UnfinishedMerge(problem, "Run `accelenv lock`. It keeps the versions of both sides.")
        with self._reading():
            document = checked_toml(text, self.path)
            require_format(document.get("format"), LOCK_FORMAT, self.path)
        return document

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """accelenv wrote all of the file, so whatever is wrong with it has the same remedy."""
        try:
            yield
        except (NewerFormat, conflicts.UnfinishedMerge):
            raise
        except BadInput as error:
            raise BadInput(error.problem, REPAIR) from None
        except (AttributeError, KeyError, TypeError):
            raise BadInput(f"{self.path} is damaged: an entry is missing or has the wrong form.", REPAIR) from None
        except ValueError as error:
            raise BadInput(f"{self.path} is damaged: {error}.", REPAIR) from None
