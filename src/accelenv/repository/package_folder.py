"""The files of a package's folder, as the readers of its metadata see them. Each file that is asked for is noted."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from accelenv.base.errors import BadInput
from accelenv.base.limits import MOST_VALUES
from accelenv.base.textfiles import read_ini, read_merged_text, read_text, read_toml

FILES = ("pyproject.toml", "setup.py", "setup.cfg")

_T = TypeVar("_T")
_KINDS: dict[type, str] = {dict: "a table", list: "a list", str: "text in quotes"}
_NEEDED = ("name", "version", "entry_points", "scripts", "package_dir")
_OF_SETUP = (*_NEEDED, "description", "packages", "py_modules", "use_scm_version")
_OF_SETUP_REQUIREMENTS = ("install_requires", "extras_require", "python_requires")


class PackageFolder:
    """With no `environ`, nothing is run. It needs only the standard library, since a job's nodes have no more."""

    def __init__(self, path: Path, environ: Mapping[str, str] | None) -> None:
        self.path, self._environ = path, environ
        self.inputs: list[str] = []  # whole paths, also of the files that were absent
        self.gaps: list[str] = []  # what is left out, and why

    def has_file(self, name: str) -> bool:
        return os.path.isfile(self._noted(name))

    def has_folder(self, name: str) -> bool:
        return os.path.isdir(self._noted(name))

    def text(self, name: str) -> str:
        """Empty if there is no such file."""
        return read_text(self.path / name) if self.has_file(name) else ""

    def _noted(self, name: str) -> str:
        if "\0" in name:
            raise BadInput(f"The package in {self.path} names the file {name!r}.", "Correct that name.")
        self.inputs.append(os.path.join(self.path, name))
        return self.inputs[-1]

    @cached_property
    def _document(self) -> dict[str, Any]:
        return read_toml(self.path / "pyproject.toml", MOST_VALUES) if self.has_file("pyproject.toml") else {}

    def any(self, dotted: str) -> Any:
        """The value under those keys in pyproject.toml, or None."""
        found: Any = self._document
        for key in dotted.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def get(self, dotted: str, kind: type[_T]) -> _T:
        """Likewise, or an empty one of its kind."""
        return self.checked(self.any(dotted), kind, f"`{dotted}`")

    def checked(self, value: Any, kind: type[_T], what: str) -> _T:
        if value is not None and not isinstance(value, kind):
            raise BadInput(f"In the package in {self.path}, {what} is not {_KINDS[kind]}.", "Correct it.")
        return kind() if value is None else value

    def cfg(self, section: str, key: str) -> str:
        options = self.cfg_section(section)
        return options.get(key) or options.get(key.replace("_", "-")) or ""

    def cfg_section(self, section: str) -> dict[str, str]:
        return self._cfg.get(section, {})

    @cached_property
    def _cfg(self) -> dict[str, dict[str, str]]:
        text = self.text("setup.cfg")
        if "[metadata]" not in text and "[options" not in text:  # it only configures other tools
            return {}
        import configparser

        parser = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True, delimiters=("=", ":"))
        parser.optionxform = str  # type: ignore[assignment,method-assign]  # a group of entry points keeps its case
        read_ini(self.path / "setup.cfg", parser)
        return {name: {key: value or "" for key, value in parser.items(name)} for name in parser.sections()}

    @cached_property
    def setup(self) -> dict[str, Any]:
        """The arguments of setup(), with None for each that can't be told. Empty if it isn't setuptools' script."""
        if not self.has_file("setup.py"):
            return {}
        from accelenv.repository import setup_call

        script = self.path / "setup.py"
        text = read_merged_text(script)
        if not setup_call.is_packaging(text):
            return {}
        given = setup_call.written(text, str(script), (*_OF_SETUP, *_OF_SETUP_REQUIREMENTS), _NEEDED)
        given = dict.fromkeys(_NEEDED) if given is None else given
        if any(given.get(key, "") is None for key in _NEEDED) and (recorded := self.recorded(text)) is not None:
            given = {key: given.get(key) if value is None else value for key, value in recorded.items()}
        for key in _NEEDED:
            value = given.get(key, "")
            if key != "version" and None in (value.values() if isinstance(value, dict) else [value]):
                self.gaps.append(f"setup.py's `{key}`, which can't be worked out unless it is written as plain values")
        return given

    def recorded(self, script: str) -> dict[str, Any] | None:
        """What the script gives to setup() when it runs in this folder."""
        if self._environ is None:
            return None
        from accelenv.repository import setup_call

        answer = setup_call.recorded(self.path / "setup.py", script, self._environ)
        self.inputs += answer["opened"]
        return answer["arguments"]  # type: ignore[no-any-return]
