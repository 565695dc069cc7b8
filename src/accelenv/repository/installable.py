"""What `pip install -e` would learn of a folder, without its build back end."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from accelenv.knowledge.names import canonical_name
from accelenv.repository import layout
from accelenv.repository.layout import Layout
from accelenv.repository.package_folder import PackageFolder

PROGRAM_GROUPS = ("console_scripts", "gui_scripts")
# A module, its attribute and extras that mean nothing today.
REFERENCE = re.compile(r"([^\W\d]\w*(?:\.[^\W\d]\w*)*) *(?:: *([^\W\d]\w*(?:\.[^\W\d]\w*)*))? *(?:\[.*\])?")

_NAME = re.compile(r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?", re.ASCII)
_PLAIN_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]* *(\[[^\]]*\])? *([<>=!~(;].*)?")


class Installable(NamedTuple):
    name: str  # empty if the folder is no package
    layout: Layout
    headers: list[tuple[str, str]]  # of its METADATA, after the name and the version
    entry_points: dict[str, dict[str, str]]  # by group and name
    script_files: list[str]  # programs that are installed as they are


def read(folder: PackageFolder) -> Installable:
    names = ("project.name", "tool.poetry.name", "tool.flit.metadata.dist-name", "tool.flit.metadata.module")
    name = next(filter(None, (folder.get(key, str) for key in names)), "")
    name = name or str(folder.setup.get("name") or "") or folder.cfg("metadata", "name")
    name = re.sub(r"[^\w.-]+", "-", name.strip(), flags=re.ASCII)  # as setuptools mends it
    if not _NAME.fullmatch(name) or folder.any("tool.poetry.package-mode") is False:
        return Installable("", layout.read(folder, ""), [], {}, [])
    entry_points: dict[str, dict[str, str]] = {}
    for group, entry, reference in _entry_points(folder):
        if _is_valid(group, entry, reference):
            entry_points.setdefault(group, {}).setdefault(entry, reference)
        else:  # pip would refuse, but most of a repository runs without it
            folder.gaps.append(f"the entry point {entry!r}, which must read `name = package.module:function`")
    headers = [(key, " ".join(str(value).split())) for key, value in _headers(folder) if value]
    return Installable(name, layout.read(folder, name), headers, entry_points, _script_files(folder))


def _is_valid(group: str, name: str, reference: str) -> bool:
    if group not in PROGRAM_GROUPS:
        return bool(name and reference and not re.search(r"[\n\r]", group + name + reference))
    found = REFERENCE.fullmatch(reference)
    # It starts the `python` on PATH, so with that name it would start itself.
    return bool(found and found[2] and re.fullmatch(r"(?!(\.\.?|python[\d.]*)$)[^/=\[\x00-\x1f]{1,100}", name))


def _entry_points(folder: PackageFolder) -> Iterator[tuple[str, str, str]]:
    tables = [
        ("console_scripts", folder.get(key, dict))
        for key in ("project.scripts", "tool.poetry.scripts", "tool.flit.scripts")
    ]
    tables.append(("gui_scripts", folder.get("project.gui-scripts", dict)))
    for key in ("project.entry-points", "tool.poetry.plugins", "tool.flit.entrypoints"):
        tables += folder.get(key, dict).items()
    for group, table in tables:
        for name, value in folder.checked(table, dict, f"the group of entry points `{group}`").items():
            if not (isinstance(value, dict) and value.get("type") == "file"):  # Poetry's longer forms
                reference = value.get("reference", value.get("callable")) if isinstance(value, dict) else value
                yield group, name, folder.checked(reference, str, f"the entry point `{name}`").strip()
    files = folder.any("tool.setuptools.dynamic.entry-points.file") or []
    files = [*(files if isinstance(files, list) else [files]), *_files_in(folder.cfg("options", "entry_points"))]
    sources = [folder.setup.get("entry_points"), folder.cfg_section("options.entry_points")]
    for source in (*sources, folder.cfg_section("entry_points"), *(folder.text(str(each)) for each in files)):
        yield from _of_setuptools(source)


def _of_setuptools(source: Any) -> Iterator[tuple[str, str, str]]:
    """It takes the text of an entry_points.txt, or its lines by group."""
    if isinstance(source, dict):
        source = [[f"[{group}]", lines] for group, lines in source.items()]
    group = ""
    for line in _lines(source):
        if line.startswith("["):
            group = line.strip("[] ")
        else:
            name, _, reference = line.partition("=")
            yield group, name.strip(), reference.strip()


def _lines(value: Any) -> list[str]:
    if not value:
        return []
    from accelenv.repository import setup_call

    return list(setup_call.strings(value))


def _files_in(option: str) -> list[str]:
    return [each.strip() for each in option.removeprefix("file:").split(",")] if option.startswith("file:") else []


def _script_files(folder: PackageFolder) -> list[str]:
    of_poetry = [each for each in folder.get("tool.poetry.scripts", dict).values() if isinstance(each, dict)]
    listed = [folder.setup.get("scripts"), folder.cfg("options", "scripts").replace(",", "\n")]
    listed += [each.get("reference") for each in of_poetry if each.get("type") == "file"]
    return _lines([*filter(None, listed), *folder.get("tool.setuptools.script-files", list)])


def _headers(folder: PackageFolder) -> Iterator[tuple[str, Any]]:
    """Those that programs read. The lock, and not these, decides what is installed."""
    setup, project = folder.setup, folder.get("project", dict)
    summary = project.get("description") or folder.any("tool.poetry.description") or setup.get("description")
    yield "Summary", summary or folder.cfg("metadata", "description")
    python = project.get("requires-python") or setup.get("python_requires")
    yield "Requires-Python", python or folder.cfg("options", "python_requires")
    for name, address in folder.get("project.urls", dict).items():
        yield "Project-URL", f"{name}, {address}"
    required = project.get("dependencies") or _lines(
        setup.get("install_requires") or folder.cfg("options", "install_requires")
    )
    extras = (
        project.get("optional-dependencies")
        or setup.get("extras_require")
        or folder.cfg_section("options.extras_require")
    )
    for extra, lines in {"": required, **(extras if isinstance(extras, dict) else {})}.items():
        if ":" in str(extra):  # setuptools' old way to write a marker
            continue
        extra = canonical_name(str(extra))
        yield "Provides-Extra", extra
        for line in map(str, lines if isinstance(lines, list) else _lines(lines)):
            if _PLAIN_REQUIREMENT.fullmatch(line := re.sub(r"@[^;]*", "", line).strip()):  # an address may hold a login
                wanted, _, marker = map(str.strip, line.partition(";"))
                if extra:
                    marker = f'({marker}) and extra == "{extra}"' if marker else f'extra == "{extra}"'
                yield "Requires-Dist", f"{wanted}; {marker}" if marker else wanted
