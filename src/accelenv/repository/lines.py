"""One requirement as pip takes it: a name, an address or a path."""

from __future__ import annotations

import os.path
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from accelenv.base import secrets
from accelenv.base.limits import DEEPEST, LONGEST_REQUIREMENT, is_too_complex
from accelenv.model.requirement import Fault, Kind, Requirement
from accelenv.repository import in_tree
from accelenv.repository.contents import Item, Spot, relative

NAME = re.compile(r"[A-Za-z0-9_][\w.-]*")
PACKAGE_FILES = ("pyproject.toml", "setup.py", "setup.cfg")

_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
_NAMED_ADDRESS = re.compile(r"([\w.-]+)\s*(?:\[([^\]]*)\]\s*)?@\s*(?![\w.-]+\.\w+:)(\S.*)")
_SCHEME = re.compile(r"[a-z][a-z0-9+]+://|git\+|git@|file:")
# What `pip freeze` writes for a package that conda installed: the folder that it was built in.
_CONDA_BUILD = re.compile(r"file://.*(?:_\d{9,}/work\b|/(?:conda-bld|feedstock_root|croot)/|/rattler-build_).*")
TOO_COMPLEX = f"is not a requirement: it is over {LONGEST_REQUIREMENT:,} characters long or {DEEPEST} brackets deep"


def fault(spot: Spot, text: str, problem: str, name: str = "") -> Fault:
    return Fault(spot.place, secrets.shortened(text, 200), problem, name)


def name_in(text: str) -> str:
    """The normalized name that a requirement starts with."""
    found = NAME.match(text)
    return canonicalize_name(found[0]) if found else ""


def requirement(line: str, spot: Spot, kind: Kind = "pip") -> Requirement | Fault:
    line = line.strip()
    if is_too_complex(line):
        return fault(spot, line, TOO_COMPLEX)
    named = _NAMED_ADDRESS.fullmatch(line)
    if named or _SCHEME.match(line) or _is_path(line):
        name, extras, rest = named.groups("") if named else ("", "", line)
        address, *marker = re.split(r"\s;|;\s|;(?=[a-z_]+\s*[<>=!])", rest, maxsplit=1)
        return located(address.strip(), spot, name, _split_extras(extras), "".join(marker).strip())
    for attempt in (line, _modernized(line)):
        try:
            wanted = Pep508(attempt)
            for each in wanted.specifier:
                Version(each.version.removesuffix(".*"))  # `===` takes any text, as in a frozen system's 0.23ubuntu1
            return Requirement(kind, str(wanted), spot.place)
        except InvalidVersion:
            return fault(spot, line, "has a version that no index can have", name_in(line))
        except (InvalidRequirement, InvalidSpecifier, RecursionError):
            continue
    hint = " (pip pins a version with ==)" if re.fullmatch(r"[\w.-]+\s*=\s*\d\S*", line) else ""
    return fault(spot, line, f"is not a requirement{hint}", name_in(line))


def python(specifier: str, spot: Spot) -> list[Item]:
    if is_too_complex(specifier):
        return [fault(spot, specifier, TOO_COMPLEX, "python")]
    text = _modernized(specifier.strip())
    if re.fullmatch(r"\d[\d.]*(?<!\.)(\.\*)?", text):
        text = f"=={text.removesuffix('.*')}.*"
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        return [fault(spot, specifier, "is not a range of Python versions", "python")]
    return [Requirement("python", text.replace(" ", "").strip(","), spot.place)] if text else []


def located(
    address: str, spot: Spot, name: str = "", extras: Iterable[str] = (), marker: str = ""
) -> Requirement | Fault:
    """A package that is given by its address or path."""
    written = address
    if is_too_complex(address) or is_too_complex(marker):
        return fault(spot, written, TOO_COMPLEX, name)
    if name and _CONDA_BUILD.fullmatch(address) and not _is_package(Path(address.removeprefix("file://"))):
        return with_version(name, "", spot, extras, marker)
    address, *fragments = re.split("#" if _SCHEME.match(address) else r"#(?=\w+=)", address)  # a folder may be run#2
    options = dict(parse_qsl("&".join(fragments)))
    egg = re.match(r"([\w.-]+?)(?:-\d[\w.]*|-dev)?(?:\[(.*)\])?(?:[<>=].*)?$", options.get("egg", ""))
    if trailing := re.search(r"\[([\w\s,.-]*)\]$", address):
        address, extras = address[: trailing.start()].rstrip(), [*extras, *_split_extras(trailing[1])]
    if egg:
        name, extras = name or egg[1], [*extras, *_split_extras(egg[2] or "")]
    if address.endswith(".whl") and not name:
        name = unquote(re.split(r"[/\\]", address)[-1]).partition("-")[0]
    try:
        marker = marker and str(Marker(marker))
    except InvalidMarker:
        return fault(spot, f"{written}; {marker}", "has a marker that can't be read", name)
    entry = Requirement("url", address, spot.place, name, tuple(extras), marker)
    subdirectory = f"subdirectory={options['subdirectory']}" if "subdirectory" in options else ""

    # PDM and Hatch each have a word for the project's folder.
    address = re.sub(r"^(file:/*\$\{PROJECT_ROOT\}|\{root:uri\})", ".", address)
    if "${" in address:
        return fault(spot, written, "depends on a variable, which a lock can't record", name)
    if secrets.is_in_address(written):
        problem = "holds a login, which would go into the lock (use git's credential helper, an ssh key or ~/.netrc)"
        return fault(spot, written, problem, name)
    if address.startswith(("git+", "git://", "git@")):
        return entry._replace(kind="git", text=_git_address(address) + (subdirectory and f"#{subdirectory}"))
    if address.startswith(("http://", "https://")):
        kept = "&".join(f"{key}={options[key]}" for key in ("sha256", "subdirectory") if key in options)
        return entry._replace(text=address + (kept and f"#{kept}"))
    if address.startswith("file:"):
        address = unquote(re.sub(r"^file:(//(localhost)?)?", "", address))
    elif _SCHEME.match(address):
        return fault(spot, written, "is neither a git repository nor a file on the web", name)
    return _local(entry, Path(address.replace("\\", "/"), options.get("subdirectory", "")), written, spot)


def with_version(
    name: str, version: str, spot: Spot, extras: Iterable[str] = (), marker: str = ""
) -> Requirement | Fault:
    """A requirement from the parts that a TOML table gives."""
    version = "" if version.strip() == "*" else version.strip()
    brackets = f"[{','.join(extras)}]" if extras else ""
    operator = "==" if version[:1].isdigit() else ""
    return requirement(f"{name}{brackets}{operator}{version}{marker and f'; {marker}'}", spot)


def override(name: str, version: str, spot: Spot) -> Iterator[Item]:
    """From a table's version, which may also be an address."""
    item = located(version, spot, name) if _SCHEME.match(version) else with_version(name, version, spot)
    if isinstance(item, Requirement):
        yield Requirement("override", name if item.has_address else item.text, spot.place)
    if not isinstance(item, Requirement) or item.has_address:
        yield item


def _local(entry: Requirement, path: Path, written: str, spot: Spot) -> Requirement | Fault:
    # pip starts a path at the folder that it is run in, which is usually one of these two.
    places = [spot.file.parent / path, spot.root / path]
    if found := next(filter(_is_package, places), None):
        return entry._replace(kind="path", text=relative(found, spot.root))
    if any(relative(place, spot.root) == "." for place in places):
        return entry._replace(kind="path", text=".")
    name = entry.name or path.name
    if empty := next(filter(None, (in_tree.empty_submodule_around(place, spot.root) for place in places)), ""):
        return fault(
            spot, written, f"needs the git submodule {empty}, which is empty (run `{in_tree.FILLS_SUBMODULES}`)", name
        )
    if any(map(os.path.isdir, places)):
        problem = "has no pyproject.toml or setup.py (if it is a git submodule, run `git submodule update --init`)"
        return fault(spot, written, problem, name)
    return fault(spot, written, "is a path that doesn't exist", name)


def _is_package(path: Path) -> bool:
    if path.name.endswith(_ARCHIVES) and os.path.isfile(path):
        return True
    return any(os.path.isfile(path / name) for name in PACKAGE_FILES)


def _is_path(line: str) -> bool:
    first = re.split(r"[;\[<>=]", line, maxsplit=1)[0].strip()
    return first.startswith(".") or first.endswith(_ARCHIVES) or bool(re.match(r"[^\s/\\]*[/\\]", first))


def _git_address(address: str) -> str:
    address = address.removeprefix("git+")
    if short := re.match(r"(?:ssh://)?([\w.-]+@[\w.-]+):(?!\d+/)/?(.*)", address):
        address = f"ssh://{short[1]}/{short[2]}"
    # GitHub no longer answers git://, which many old files name.
    return "git+" + re.sub(r"^git://(?=github\.com/)", "https://", address)


def _split_extras(text: str) -> list[str]:
    return re.findall(r"[\w.-]+", text)


def _modernized(line: str) -> str:
    """Old pip took `>=1.7.*`, `>=1.7+cu110` and `>=1.0<2`, so old files have them."""
    versions, separator, marker = line.partition(";")
    versions = re.sub(r"([<>]=?|~=)(\s*\d[\d.]*?)(?:\.?\*|\.x\b|\+[\w.]+|\.(?![\w*]))", r"\1\2", versions)
    versions = re.sub(r"([<>=]\s*\d[\w.]*)\s*(?=[<>]|!=)", r"\1,", versions)
    return versions + separator + marker
