"""The one form that every kind of dependency file is read into."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

Kind = Literal["pip", "constraint", "override", "python", "conda", "channel", "url", "git", "path"]


class Entry(NamedTuple):
    """One line of a file. What `text` holds depends on the kind.

    pip, constraint, override: a PEP 508 requirement without an address. A local tag such as +cu117 is kept.
    python: a PEP 440 specifier, such as ">=3.8,<3.11" or "==3.9.18.*".
    conda: a conda requirement, without its channel or build string.
    channel: a conda channel's name.
    url: the address of a wheel or of a source archive.
    git: git+ADDRESS[@REVISION][#subdirectory=FOLDER].
    path: a folder, wheel or archive, relative to the project's root and with forward slashes.
    """

    kind: Kind
    text: str
    place: str  # for messages, as in "requirements/base.txt, line 3"
    # For url, git and path: the package's name if the line gives one, and the extras that it asks for.
    name: str = ""
    extras: tuple[str, ...] = ()
    marker: str = ""  # PEP 508, for kinds whose `text` can't hold one. Conda's platform selectors become one too
    exported: bool = False  # for conda: it had a build string, as the lines of `conda env export` do


class Fault(NamedTuple):
    """A line that can't be used. Reading goes on, so that a refusal can name all of them at once."""

    place: str
    text: str
    problem: str  # continues the line's text, as in "is not a requirement"
    name: str = ""  # the package, if it can be told: `--skip NAME` then gets past the fault


@dataclass
class Declared:
    entries: list[Entry] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was left out, and why
    files: list[Path] = field(default_factory=list)  # every file whose contents counted, includes too
    extras: list[str] = field(default_factory=list)  # all that the files offer, chosen or not
    packages_of_extra: dict[str, list[str]] = field(default_factory=dict)  # the names that each one lists itself
    groups: list[str] = field(default_factory=list)  # likewise: dependency groups, and pixi's features
    preferred_python: str = ""  # from .python-version, as "3.10"
    has_extensions: bool = False  # whether the repository's own package compiles something


class SourcePackage(NamedTuple):
    """The metadata of a package that isn't built yet."""

    name: str
    version: str
    requires: list[str]  # as in Requires-Dist, so with `extra == "..."` markers
    extras: list[str]
    requires_python: str
    build_requires: list[str]
    import_folder: str  # what to put on PYTHONPATH to import it unbuilt, relative to its folder: "." or "src"
