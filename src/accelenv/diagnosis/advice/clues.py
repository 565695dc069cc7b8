"""What a log tells of the user's environment: versions, the installer, and whose code failed.

Each pattern admits only the characters of a name, a version or a path, so nothing else in a log can reach a command.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote

from packaging.version import Version

from accelenv.base.errors import AccelenvError
from accelenv.diagnosis.evidence import Evidence
from accelenv.diagnosis.explain.frames import Frame
from accelenv.knowledge import modules
from accelenv.knowledge.names import canonical_name, conda_name
from accelenv.project.projects import Project

if TYPE_CHECKING:
    from accelenv.locking.lookup import Lookup

Answer = TypeVar("Answer")

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,60}"
RELEASE = r"[0-9]{1,4}(?:\.[0-9]{1,4}){1,3}"
VERSION = rf"{RELEASE}(?:\.post[0-9]{{1,3}})?(?:\+[a-z0-9]{{1,12}}(?:\.[0-9]{{1,3}}){{0,2}})?"

_PLACE = r"(?:git\+https://|file:///|\.{0,2}/)[\w./@+~%-]{1,300}(?=[\s`']|$)"
_PINNED = rf"{NAME}(?:=={VERSION})?"
# How uv, pip and poetry name what they are building. The last one before the error is the one that failed.
_BEING_BUILT = re.compile(
    rf"(?:Failed to (?:download and )?build:?|Collecting|Obtaining|Processing) [`']?(?:{NAME} ?@ )?({_PLACE}|{_PINNED})"
    rf"|- Installing ({NAME}) \("
)
_LARGEST_RECORD = 200_000
_SITE = re.compile(r"(?<![\w./-])(/[\w./+@-]{1,300}?/(?:site|dist)-packages)/")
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


@dataclass
class Clues:
    evidence: str  # the line that showed the cause
    log: str  # a bounded excerpt
    known: Evidence = Evidence()  # noqa: RUF009
    frames: Sequence[Frame] = ()  # of the error's traceback, the innermost last
    message: str = ""  # all of the error's lines
    is_offline: bool = False

    @property
    def project(self) -> Project | None:
        return self.known.project

    def find(self, pattern: str) -> re.Match[str] | None:
        """The first match in the cause's own line, or else in the log."""
        return re.search(pattern, self.evidence) or re.search(pattern, self.log)

    @cached_property
    def before_error(self) -> str:
        """The log up to the end of the cause's line, so that a later, unrelated traceback isn't taken for its own."""
        ending = r"\s+".join(map(re.escape, self.evidence.split()[-8:]))
        found = re.search(ending, self.log)
        return self.log[: found.end()] if found and ending else self.log

    def caller(self, *, outside: str = "") -> Frame | None:
        """The innermost frame of the error's traceback that isn't in the standard library or the package `outside`."""
        frames = (each for each in reversed(self.frames) if not each.is_standard and each.package != outside)
        # What a checkpoint asks for isn't the fault of the package that unpickles it.
        return next((each for each in frames if not re.search(r"torch[/\\]serialization", each.file)), None)

    @cached_property
    def packages(self) -> list[str]:
        """The distributions in the traceback, the innermost first."""
        tops = dict.fromkeys(each.package for each in reversed(self.frames) if each.package)
        return list(dict.fromkeys(map(self.distribution_of, tops)))

    def distribution_of(self, module: str) -> str:
        """The installed one that gives a module. Where nothing tells, the module's own name is taken."""
        top = module.partition(".")[0]
        candidates = [*modules.distributions_of(module), canonical_name(top)]
        if installed := next(filter(self.is_installed, candidates), None):
            return installed
        listed = (name for name, folder in self._installed.items() if _lists(folder, top))
        return next(listed, candidates[0])

    def imported_names(self) -> list[str]:
        """What the file of the innermost frame takes from installed packages, if the file is on this machine."""
        from accelenv.repository import python_file

        caller = self.caller()
        if not caller or not (self.known.root or caller.package):
            return []
        uses = python_file.read(_text(str(self.known.root or ""), caller.file)).uses
        near = sorted(uses, key=lambda each: str(each.line) != caller.line)
        names = dict.fromkeys(each.name for each in near if not each.name.startswith("."))
        tops = {top for top in {each.partition(".")[0] for each in names} if not modules.pythons_with(top)}
        installed = {top for top in tops if self.is_installed(self.distribution_of(top))}
        return [each for each in names if each.partition(".")[0] in installed]

    def ask(self, question: Callable[[Lookup], Answer]) -> Answer | None:
        """None if the index can't be reached, or takes too long."""
        lookup, answers = self.known.lookup, []
        left = None if self.known.patience is None else self._began + self.known.patience - time.monotonic()
        if lookup is None or self.is_offline or (left is not None and left <= 0):
            return None

        def asking() -> None:
            try:
                answers.append(question(lookup))
            except AccelenvError:
                self.is_offline = True

        thread = threading.Thread(target=asking, daemon=True)
        thread.start()
        thread.join(left)
        return answers[0] if answers else None

    @cached_property
    def _began(self) -> float:
        return time.monotonic()

    def is_installed(self, package: str) -> bool:
        return package in self.known.versions or package in self._installed

    def optional_requirements(self, package: str) -> list[str]:
        """The lines of an installed package's extras, without their markers."""
        text = _text(self._installed[package], "METADATA") if package in self._installed else ""
        return re.findall(r"(?m)^Requires-Dist: ([^;@\n]{1,200}?) ?;.*\bextra\b", text)

    def version(self, package: str) -> Version | None:
        """As the log states it, or else as it is installed in the log's environment, if that is on this machine."""
        if re.fullmatch(VERSION, self.known.versions.get(package, "")):
            return Version(self.known.versions[package])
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
        return self.is_installed(package) or bool(re.search(rf"\b{re.escape(package)}\b", self.log))

    @cached_property
    def python(self) -> Version | None:
        found = (
            re.match(r"(3)\.([0-9]+)", self.known.versions.get("python", ""))
            or self.find(r"(?i)[/\\]python(3)\.?([0-9]{1,2})[/\\]")
            or self.find(r"(?:cpython-|[-.]cp|-py|\bPython:? |win-amd64-|x86_64-)(3)\.?([0-9]{1,2})\b")
        )
        return Version(f"{found[1]}.{found[2]}") if found else None

    @cached_property
    def is_windows(self) -> bool:
        return bool(
            self.find(r"\b[A-Za-z]:\\|\\site-packages\\|win[-_]amd64")
            or "\\" in "".join(each.file for each in self.frames)
        )

    @cached_property
    def is_mac(self) -> bool:
        return not self.is_windows and bool(
            self.find(r"[\s\"(]/(?:Users|opt/homebrew|Library/Frameworks)/|macosx[-_]\d")
        )

    @cached_property
    def being_built(self) -> str | None:
        found = _BEING_BUILT.findall(self.before_error) or _BEING_BUILT.findall(self.log)
        if not found:
            return None
        source = "".join(found[-1])
        if source.startswith("file://"):
            source = unquote(source.removeprefix("file://"))
        return source if re.fullmatch(r"[\w./][\w./@+~:= -]*", source) else None

    @cached_property
    def conda(self) -> str | None:
        """The program that manages the log's environment, if that is a conda environment."""
        if found := self.find(r"\b(micromamba|mamba)(?: install| create|/envs)"):
            return found[1]
        path = self.known.environ.get("PATH", "")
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
        if not folder:
            return None
        word = _text(folder, "INSTALLER").lower().partition(" ")[0].strip()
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


def _text(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, errors="replace") as file:
        return file.read(_LARGEST_RECORD)


def _lists(folder: str, module: str) -> bool:
    return bool(re.search(rf"(?m)^{re.escape(module)}[/.]", _text(folder, "RECORD")))
