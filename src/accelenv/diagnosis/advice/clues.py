"""What a log tells of the user's environment: versions, the installer, and whose code failed.

Each pattern admits only the characters of a name, a version or a path, so nothing else in a log can reach a command.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from packaging.version import Version

from accelenv.knowledge.names import canonical_name, conda_name
from accelenv.project.projects import Project

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,60}"
RELEASE = r"[0-9]{1,4}(?:\.[0-9]{1,4}){1,3}"
VERSION = rf"{RELEASE}(?:\.post[0-9]{{1,3}})?(?:\+[a-z0-9]{{1,12}}(?:\.[0-9]{{1,3}}){{0,2}})?"

_FRAME = re.compile(r'File "([^"\n]{1,400})", line ([0-9]{1,7})')
_SITE = re.compile(r"(?<![\w./-])(/[\w./+@-]{1,300}?/(?:site|dist)-packages)/")
_IN_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\]([A-Za-z]\w{0,60})")
_STANDARD_LIBRARY = re.compile(r"^<frozen|[/\\][Ll]ib[/\\](python3\.\d+|importlib)[/\\](?!(site|dist)-packages)")
# In order: a tool that calls another, as poetry and conda call pip, comes before it.
_TOOLS = {
    "pixi": r"[/\\]\.pixi[/\\]envs|\bpixi (?:add|install|run)\b",
    "poetry": r"pypoetry[/\\]|\bpoetry (?:add|install|run|lock)\b|not a problem with poetry",
    "uv": r"\buv (?:add|sync|run|lock)\b",
    "uv pip": r"\buv pip\b|[/\\]uv[/\\](?:builds|sdists|archive|python)|No solution found when|Build backend failed"
    r"|The build backend returned an error",
    "pip": r"\bpip3? install\b|Pip subprocess error",
    "conda": r"\b(?:conda|mamba|micromamba) (?:install|create|env)\b|Solving environment",
}
_CONDA_FOLDER = r"(?i)[/\\]\.?(?:(?:ana|mini)?conda|miniforge|mambaforge|micromamba)\d?[/\\]"


class CallSite(NamedTuple):
    file: str
    line: str
    package: str | None  # the import name of the installed package that holds the file; None for the user's own code

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


@dataclass
class Clues:
    evidence: str  # the line that showed the cause
    log: str  # a bounded excerpt
    project: Project | None
    environ: Mapping[str, str]

    def find(self, pattern: str) -> re.Match[str] | None:
        """The first match in the cause's own line, or else in the log."""
        return re.search(pattern, self.evidence) or re.search(pattern, self.log)

    @cached_property
    def before_error(self) -> str:
        """The log up to the end of the cause's line, so that a later, unrelated traceback isn't taken for its own."""
        ending = r"\s+".join(map(re.escape, self.evidence.split()[-8:]))
        found = re.search(ending, self.log)
        return self.log[: found.end()] if found and ending else self.log

    def caller(self, *, outside: str = "") -> CallSite | None:
        """The innermost frame of the error's traceback that isn't in the standard library or the package `outside`."""
        traceback = self.before_error.rpartition("Traceback (most recent call last)")[2]
        for file, line in reversed(_FRAME.findall(traceback)):
            inside = _IN_PACKAGE.search(file)
            if not _STANDARD_LIBRARY.search(file) and not (inside and inside[1] == outside):
                return CallSite(file, line, inside[1] if inside else None)
        return None

    def version(self, package: str) -> Version | None:
        """As the log states it, or else as it is installed in the log's environment, if that is on this machine."""
        name = "(?:py)?torch" if package == "torch" else re.escape(package).replace(r"\-", "[-_]")
        stated = (
            rf"you have {name} ({VERSION})",
            rf"{name} {VERSION} with CUDA \w+ \(you have ({VERSION})",  # xformers
            rf"but {name} ({VERSION}) is found",
            rf"{name}(?: version|\.__version__)? {{0,40}}[:=] {{1,40}}({VERSION})",
            rf"(?m:^)(?:\[pip3?\] )?{name}(?:==| {{2,60}})({VERSION})",  # pip list, pip freeze and collect_env
            rf"{name}-({VERSION})(?=\s|$|\.dist-info|-py3)",
        )
        for pattern in stated:
            if found := re.search(rf"(?ai)(?<![\w./-]){pattern}", self.log):
                return Version(found[1])
        installed = re.fullmatch(rf".*-({VERSION})\.dist-info", self._installed.get(package, ""))
        return Version(installed[1]) if installed else None

    def uses(self, package: str) -> bool:
        return package in self._installed or bool(re.search(rf"\b{re.escape(package)}\b", self.log))

    @cached_property
    def python(self) -> Version | None:
        found = self.find(r"(?i)[/\\]python(3)\.?([0-9]{1,2})[/\\]")
        return Version(f"{found[1]}.{found[2]}") if found else None

    @cached_property
    def is_windows(self) -> bool:
        return bool(self.find(r"\b[A-Za-z]:\\|\\site-packages\\"))

    @cached_property
    def conda(self) -> str | None:
        """The program that manages the log's environment, if that is a conda environment."""
        if found := self.find(r"\b(micromamba|mamba)(?: install| create|/envs)"):
            return found[1]
        path = self.environ.get("PATH", "")
        installed = (name for name in ("conda", "mamba", "micromamba") if shutil.which(name, path=path))
        return next(installed, "conda") if self._is_conda_environment else None

    @property
    def _is_conda_environment(self) -> bool:
        is_here = self._site and os.path.isdir(os.path.join(self._site, "../../../conda-meta"))
        return bool(is_here or self.find(_CONDA_FOLDER) or self.find(_TOOLS["conda"]))

    def tool(self, package: str = "") -> str:
        """What installs packages there: accelenv, or a key of _TOOLS. A conda folder alone means pip."""
        if self.project:
            return "accelenv"
        shown = next((tool for tool, sign in _TOOLS.items() if re.search(sign, self.log)), None)
        if shown in (None, "pip") and (installer := self._installer(package)):
            return installer
        return shown or "pip"

    def is_from_conda(self, package: str) -> bool:
        records = os.path.join(self._site or "", "../../../conda-meta")
        return bool(self._site and self.tool() != "pixi" and glob.glob(f"{records}/{conda_name(package)}-[0-9]*.json"))

    def _installer(self, package: str) -> str | None:
        folder = self._installed.get(package) or next(iter(self._installed.values()), None)
        path = os.path.join(folder or "", "INSTALLER")
        if not folder or not os.path.isfile(path) or not os.access(path, os.R_OK):
            return None
        with open(path, errors="replace") as file:
            word = file.read(20).lower().partition(" ")[0].strip()
        if word == "uv":
            return "uv" if os.path.isfile(os.path.join(folder, "../../../../../uv.lock")) else "uv pip"
        is_usable = word in ("pip", "poetry") or (word == "conda" and package in self._installed)
        return word if is_usable else None

    @cached_property
    def _site(self) -> str | None:
        folders = _SITE.findall(self.before_error)
        return folders[-1] if folders else None

    @cached_property
    def _installed(self) -> dict[str, str]:
        """Each package's dist-info folder. Only names are read, and nothing there is run."""
        folders = sorted(glob.glob(f"{self._site}/*.dist-info")) if self._site else []
        return {canonical_name(os.path.basename(folder).partition("-")[0]): folder for folder in folders}
