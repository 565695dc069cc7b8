"""A package's version, wherever its build back end is told to look."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from accelenv.repository.layout import Layout
from accelenv.repository.package_folder import PackageFolder

_GIT_TOOLS = (
    r"setuptools[-_]scm|hatch-vcs|versioneer|versioningit|git-versioning|dynamic-versioning|flit[-_]scm|\bpbr\b"
)
_USUAL_MODULES = ("", ".version", "._version", ".__version__", ".__about__")
_MOST_HOPS = 5  # of `from ... import __version__`


def stated(folder: PackageFolder, layout: Layout) -> str:
    """Empty if no file says."""
    return next(filter(None, _candidates(folder, layout)), "").strip()


def is_from_git(folder: PackageFolder) -> bool:
    if folder.any("project.version") is not None:
        return False
    tools = [*map(str, folder.get("build-system.requires", list)), *folder.get("tool", dict), *folder.setup]
    return (
        bool(re.search(_GIT_TOOLS, " ".join(tools)))
        or "use_scm_version" in folder.setup
        or "versioneer.get_version" in folder.text("setup.py")
        or folder.any("tool.pdm.version.source") == "scm"
    )


def without_git(folder: PackageFolder) -> str:
    """In a source archive, or a copy of the folder."""
    recorded = re.search(r"(?m)^Version: (\S+)", folder.text("PKG-INFO"))
    keys = (
        "tool.setuptools_scm.fallback_version",
        "tool.hatch.version.fallback-version",
        "tool.pdm.version.fallback_version",
    )
    return recorded[1] if recorded else str(next(filter(None, map(folder.any, keys)), ""))


def generated_files(folder: PackageFolder, layout: Layout) -> list[str]:
    """The modules into which the back end would write the version."""
    keys = (
        "tool.setuptools_scm.version_file",
        "tool.setuptools_scm.write_to",
        "tool.hatch.build.hooks.vcs.version-file",
    )
    options = folder.setup.get("use_scm_version")
    named = [*map(folder.any, keys), *(options.values() if isinstance(options, dict) else ())]
    if of_pdm := folder.get("tool.pdm.version.write_to", str):
        named.append(posixpath.join([*layout.declared, *layout.usual][0], of_pdm))
    return [posixpath.normpath(each) for each in named if isinstance(each, str) and each.endswith(".py")]


def _candidates(folder: PackageFolder, layout: Layout) -> Iterator[str]:
    yield str(folder.any("project.version") or "")
    yield _of_setuptools(folder, layout, folder.get("tool.setuptools.dynamic.version", dict))
    for table in (folder.get("tool.hatch.version", dict), folder.get("tool.pdm.version", dict)):
        if path := str(table.get("path") or table.get("from") or ""):
            yield _by_pattern(folder, path, table.get("pattern"))
            yield _evaluated(folder, f"vars().update(runpy.run_path({path!r}))", table.get("expression", "__version__"))
        if getter := str(table.get("getter", "")):
            yield _attribute(folder, layout, getter.replace(":", ".").removesuffix("()"))
    if "versioneer" not in folder.text("setup.py"):  # which answers "0+unknown" when it can't start git
        yield str(folder.setup.get("version") or "")
    kind, colon, value = folder.cfg("metadata", "version").partition(":")
    yield _of_setuptools(folder, layout, {kind: value.strip()}) if colon else kind
    if is_from_git(folder):
        return
    yield str(folder.any("tool.poetry.version") or "")
    for suffix in _USUAL_MODULES if layout.module else ():
        yield _literal(folder, layout, layout.module + suffix, "__version__")
        yield _literal(folder, layout, layout.module.lower() + suffix, "__version__")
    if "flit" in folder.get("build-system.build-backend", str):
        yield _attribute(folder, layout, f"{layout.module}.__version__")


def _of_setuptools(folder: PackageFolder, layout: Layout, source: dict[str, Any]) -> str:
    if "attr" in source:
        return _attribute(folder, layout, str(source["attr"]))
    files = source.get("file", [])
    return "".join(folder.text(str(each)) for each in (files if isinstance(files, list) else [files]))


def _by_pattern(folder: PackageFolder, path: str, pattern: Any) -> str:
    usual = r"""(?i)^(?:__version__|VERSION)(?: *: *\w+)? *= *(['"])v?(?P<version>[^'"]+)\1 *(?:#.*)?$"""
    try:
        found = re.search(pattern if isinstance(pattern, str) else usual, folder.text(path), re.MULTILINE)
    except re.error:
        return ""
    return (found.groupdict().get("version") or found[min(1, found.re.groups)] or "") if found else ""


def _attribute(folder: PackageFolder, layout: Layout, dotted: str) -> str:
    module, _, name = dotted.rpartition(".")
    if found := _literal(folder, layout, module or "__init__", name):
        return found
    file = layout.file_of(module, folder)
    if file is None:
        return ""
    # As its back end would, the module is imported. If its package can't be, the module may still run alone.
    imported = f"sys.path[:0] = {[*layout.declared, *layout.usual]!r}\nfrom {module} import {name}"
    return _evaluated(folder, imported, name) or _evaluated(folder, f"vars().update(runpy.run_path({file!r}))", name)


def _literal(folder: PackageFolder, layout: Layout, module: str, name: str, hops: int = _MOST_HOPS) -> str:
    file = layout.file_of(module, folder)
    text, word = folder.text(file) if file else "", re.escape(name)
    if found := re.search(
        rf"""(?m)^(?:\w+ *= *)*{word}(?: *: *[\w.\[\]]+)?(?: *= *\w+)* *= *(["'])([^"']+)\1 *(#.*)?$""", text
    ):
        return found[2]
    found = re.search(rf"(?m)^from +(\.*)([\w.]*) +import +(?:\([^)]*?|.*?)\b(?:(\w+) +as +)?{word}\b", text)
    if not (found and file and hops):
        return ""
    parts = module.split(".") + ["__init__"] * file.endswith("__init__.py")
    source = ".".join(filter(None, [*(parts[: -len(found[1])] if found[1] else ()), found[2]]))
    return _literal(folder, layout, source, found[3] or name, hops - 1)


def _evaluated(folder: PackageFolder, statements: str, expression: str) -> str:
    script = f"import runpy, sys\nfrom setuptools import setup\n{statements}\n_found = {expression}\n"
    value = (folder.recorded(script + "setup(version=_found() if callable(_found) else _found)") or {}).get("version")
    return ".".join(map(str, value)) if isinstance(value, list) else value or ""
