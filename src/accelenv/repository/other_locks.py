"""The locks of uv, Poetry, PDM, Pipenv and pixi, and pylock.toml. They hold the versions that are known to work."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelenv.base.conflicts import refuse_markers
from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_text, read_toml
from accelenv.model.requirement import OtherLock, Pin, Requirement, git_key
from accelenv.repository import indexes, lines, markers, versions
from accelenv.repository.contents import Contents, Item, Spot, as_list, relative, table_at
from accelenv.repository.toml_file import from_table

Table = dict[str, Any]
Commit = tuple[str, str]  # a `git_key`, and the commit that it meant
Found = Iterator[Pin | Commit]

PYLOCK = re.compile(r"pylock(\.[^.]+)?\.toml")
_ALWAYS, _NEVER = 'python_version >= "3"', 'python_version < "3"'
_CONDA_FILE = re.compile(r".*/(([^/]+)-([^-/]+)-[^-/]+\.(?:conda|tar\.bz2))")


def is_lock(name: str) -> bool:
    return name in _READERS or bool(PYLOCK.fullmatch(name))


def beside(root: Path, files: Sequence[str]) -> OtherLock | None:
    """The lock that goes with these dependency files."""
    if any(is_lock(Path(name).name) for name in files):
        return None  # its packages are the requirements themselves
    for path in (root / name for name in files):
        if lock := next((each for each in _candidates(path) if each.is_file()), None):
            with _reading(lock):
                if not read_text(lock).strip():
                    raise ValueError("as a failed export leaves it")
                found = list(_READERS.get(lock.name, _of_pylock)(lock))
            commits = dict(each for each in found if not isinstance(each, Pin))
            return OtherLock(relative(lock, root), [each for each in found if isinstance(each, Pin)], commits)
    return None


def _candidates(file: Path) -> list[Path]:
    """A project that has changed tools may still have the old one's lock."""
    tools = table_at(read_toml(file), "tool") if file.name == "pyproject.toml" else {}
    own = [f"{tool}.lock" for tool in ("pixi", "uv", "poetry", "pdm") if tool in tools]
    own += {"Pipfile": ["Pipfile.lock"], "pixi.toml": ["pixi.lock"]}.get(file.name, [])
    named = [path for path in file.parent.glob("pylock.*.toml") if PYLOCK.fullmatch(path.name)]
    return [file.parent / name for name in (*own, *_READERS, "pylock.toml")] + (named if len(named) == 1 else [])


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise BadInput(
            f"{path} is damaged, or in a format that accelenv doesn't know.",
            "Write it again with its own tool, or pass over it with `--latest`.",
        ) from None


def _pin(package: Table, marker: str = "", hashes: Iterable[object] = (), index: str = "") -> Pin:
    name, version = canonicalize_name(package["name"], validate=True), Version(str(package["version"]))
    known = frozenset(str(each).removeprefix("sha256:") for each in hashes if str(each).startswith("sha256:"))
    return Pin(name, str(version), marker and str(Marker(marker)), known, index_url=str(index))


def _of_uv(path: Path) -> Found:
    document = read_toml(path)
    for package in document.get("package", document.get("distribution", ())):
        source = package.get("source", {"registry": ""})
        if "git" in source:
            address, _, commit = source["git"].partition("#")
            repository, _, query = address.partition("?")
            asked = [value for key, value in parse_qsl(query) if key in ("rev", "tag", "branch")]
            yield git_key(repository, "".join(asked)), commit
        elif "registry" in source:
            marker = " or ".join(f"({each})" for each in package.get("resolution-markers", ()))
            files = (*package.get("wheels", ()), package.get("sdist", {}))
            yield _pin(package, _without_choices(marker), (each.get("hash") for each in files), source["registry"])


def _of_poetry(path: Path) -> Found:
    document = read_toml(path)
    older_files = {canonicalize_name(name): each for name, each in table_at(document, "metadata", "files").items()}
    for package in document.get("package", ()):
        source = package.get("source", {})
        if source.get("type") == "git":
            commit = source.get("resolved_reference") or source["reference"]
            is_default = source.get("reference") in (commit, "HEAD", "master", None)
            yield git_key(source["url"], None if is_default else source["reference"]), commit
        elif source.get("type") in (None, "legacy"):
            marker = package.get("markers", "")
            marker = " or ".join(f"({each})" for each in marker.values()) if isinstance(marker, dict) else marker
            pythons = versions.any_python(versions.of_poetry(package.get("python-versions", "*")))
            files = package.get("files") or older_files.get(canonicalize_name(package["name"]), ())
            marker = markers.all_of([_without_choices(marker), _on_pythons(pythons)])
            yield _pin(package, marker, (each.get("hash") for each in files), source.get("url", ""))


def _of_pdm(path: Path) -> Found:
    for package in read_toml(path).get("package", ()):
        if "git" in package:
            yield git_key(package["git"], package.get("ref", "")), package["revision"]
        elif not package.keys() & {"path", "url"}:
            marker = markers.all_of([package.get("marker", ""), _on_pythons(package.get("requires_python", ""))])
            yield _pin(package, _without_choices(marker), (each.get("hash") for each in package.get("files", ())))


def _of_pipenv(path: Path) -> Found:
    for category, packages in _pipenv_lock(path).items():
        for name, package in packages.items() if category != "_meta" else ():
            if "git" in package:
                yield git_key(re.sub(r"@[^/:]*$", "", package["git"]), None), package["ref"]
            elif "version" in package:
                yield _pin({"name": name, "version": package["version"].lstrip("=")}, "", package.get("hashes", ()))


def _pipenv_lock(path: Path) -> Table:
    text = read_text(path)
    refuse_markers(text, path)
    return dict(json.loads(text))


def _of_pylock(path: Path) -> Found:
    document = read_toml(path)
    for package in document["packages"]:
        if vcs := package.get("vcs"):
            yield git_key(vcs.get("url", ""), None), vcs["commit-id"]
        elif "version" in package and not package.keys() & {"directory", "archive"}:
            marker = _without_choices(package.get("marker", ""))
            yield _pin(package, marker, _hashes_in_pylock(package), package.get("index", ""))


def _hashes_in_pylock(package: Table) -> list[str]:
    hashes = (each.get("hashes", {}).get("sha256") for each in (*package.get("wheels", ()), package.get("sdist", {})))
    return [f"sha256:{each}" for each in hashes if each]


def _of_pixi(path: Path) -> Found:
    import yaml

    text = read_text(path)
    refuse_markers(text, path)
    try:  # without our loader's limits, which are for files that people write. Nothing here follows an alias twice
        document = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except yaml.YAMLError:
        raise ValueError from None
    described = {each.get("conda") or each.get("pypi") or each["url"]: each for each in document["packages"]}
    for platform, listed in table_at(document, "environments", "default", "packages").items():
        if not (marker := markers.of_platform(platform)):
            continue
        for entry in listed:
            address = entry.get("conda") or entry["pypi"]
            package = described.get(address, {})
            if "conda" in entry and (file := _CONDA_FILE.fullmatch(unquote(address))):
                is_pythons = any(str(each).split()[0] == "python" for each in package.get("depends", ()))
                yield Pin(file[2], file[3], marker, conda_file=file[1], is_python_package=is_pythons)
            elif address.startswith("git+"):
                yield git_key(re.split(r"[?#]|@\w+$", address)[0], None), re.split(r"[#@]", address)[-1]
            elif "pypi" in entry and address.startswith("http"):
                yield _pin(package, marker, [f"sha256:{package['sha256']}"] if "sha256" in package else ())


_READERS: dict[str, Callable[[Path], Found]] = {
    "uv.lock": _of_uv,
    "poetry.lock": _of_poetry,
    "pdm.lock": _of_pdm,
    "Pipfile.lock": _of_pipenv,
    "pixi.lock": _of_pixi,
}


def _without_choices(marker: str, groups: Sequence[str] | None = None) -> str:
    """A marker may ask which extras and groups are chosen. With no `groups`, any may be."""

    def answer(match: re.Match[str]) -> str:
        is_chosen = match[3] == "dependency_groups" and match[1] in (groups or ())
        return _ALWAYS if groups is None or is_chosen != bool(match[2]) else _NEVER

    marker = re.sub(r"""\bextra *[!=]= *["'][^"']*["']""", _ALWAYS, marker)
    return re.sub(r"""["']([^"']*)["'] +(not +)?in +(extras|dependency_groups)\b""", answer, marker)


def _on_pythons(specifier: str) -> str:
    """Only the lower bound, by which a lock's two versions of one package differ."""
    with contextlib.suppress(ValueError):
        return markers.all_of(
            f'python_full_version >= "{each.version}"' for each in SpecifierSet(specifier) if each.operator == ">="
        )
    return ""


def as_requirements(path: Path, root: Path) -> Contents:
    """For the locks that can be installed without the file that they were made from."""
    spot, contents = Spot(root, path), Contents(files=[path], has_requirements=True)
    with _reading(path):
        if path.name == "Pipfile.lock":
            contents.items += _pipenv_requirements(_pipenv_lock(path), spot)
        elif PYLOCK.fullmatch(path.name):
            contents.items += _pylock_requirements(read_toml(path), spot)
        else:
            remedy = "Name the file that it was made from."
            raise BadInput(f"{spot.place} doesn't say which of its packages the project needs.", remedy)
    contents.count_requirements(len(contents.items), spot)
    return contents


def _pipenv_requirements(document: Table, spot: Spot) -> Iterator[Item]:
    sources = as_list(table_at(document, "_meta").get("sources"))
    yield from indexes.of_pipenv(sources, spot)
    yield from lines.python(table_at(document, "_meta", "requires").get("python_version", ""), spot)
    for name, package in document["default"].items():
        yield _of_that_release(from_table(name, package, spot, package.get("markers", "")), package.get("hashes", ()))
        if "index" in package:
            yield from indexes.tied(name, package["index"], sources, spot)


def _pylock_requirements(document: Table, spot: Spot) -> Iterator[Item]:
    yield from lines.python(document.get("requires-python", ""), spot)
    for package in document["packages"]:
        marker = _without_choices(package.get("marker", ""), document.get("default-groups", ()))
        table = dict(package.get("archive") or package.get("directory") or {"version": package.get("version", "")})
        if vcs := package.get("vcs"):
            table = {"git": vcs.get("url"), "rev": vcs["commit-id"], "subdirectory": vcs.get("subdirectory")}
        yield _of_that_release(from_table(package["name"], table, spot, marker), _hashes_in_pylock(package))
        if "index" in package:
            yield from indexes.listed(package["index"], spot, "explicit", packages=[lines.name_in(package["name"])])


def _of_that_release(item: Item, hashes: Iterable[str]) -> Item:
    known = frozenset(each.removeprefix("sha256:") for each in hashes if each.startswith("sha256:"))
    return item._replace(release_hashes=known) if isinstance(item, Requirement) else item
