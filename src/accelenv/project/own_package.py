"""The project and its local packages of pure Python, as `pip install -e` would install them. Nothing is written here.

An installation is a folder of its own, apart from any environment:

- METADATA holds each package's .dist-info, and stubs for the modules that no folder on the path would give. It belongs
  at the front of sys.path, so that it counts before the lock's entry for a local package.
- PROGRAMS holds the console scripts. They start the `python` on PATH.

The folders of the code itself belong at the end of sys.path, where they can hide nothing.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from accelenv.knowledge.names import canonical_name
from accelenv.project import lock_file
from accelenv.project.projects import METADATA, PRETENDED_VERSION, PROGRAMS, Project
from accelenv.repository import installable, own_version
from accelenv.repository.installable import Installable
from accelenv.repository.package_folder import FILES, PackageFolder

_NOT_ITS_OWN = {"test", "tests", "docs", "examples", "scripts", "tools", "benchmarks"}
_SCRIPT = """\
#!/usr/bin/env python
import sys

if __name__ == "__main__":
    from {module} import {first}

    sys.exit({attribute}())
"""
_PYTHON_FILE = """\
#!/usr/bin/env python
__file__ = {path!a}
with open(__file__, "rb") as _file:
    _code = compile(_file.read(), __file__, "exec")
exec(_code)
"""
_OTHER_FILE = """\
#!/usr/bin/env python
import os, signal, sys

signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execvp({words[0]!a}, {words!a} + sys.argv[1:])
"""
_STUB = '''\
"""Written by accelenv. It hands over to the project's own files."""


def _hand_over(name=__name__, stub=__file__, places={places!a}):
    import importlib.machinery, importlib.util, os, sys

    class Finder:
        @staticmethod
        def find_spec(name, path=None, target=None):
            if name not in places:
                return None
            place = os.path.join(os.path.dirname(stub), places[name])
            if place.endswith(".py"):
                return importlib.util.spec_from_file_location(name, place)
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [place]
            return spec

    sys.meta_path.insert(0, Finder)
    del sys.modules[name]
    importlib.import_module(name)


_hand_over()
'''
_VERSION_MODULE = """\
__version__ = version = {version!r}
__version_tuple__ = version_tuple = {parts!r}
__commit_id__ = commit_id = None
"""


class Installation(NamedTuple):
    folders: list[str]  # to import from, relative to the project's top
    files: dict[str, bytes]  # by their paths under METADATA and PROGRAMS. Those of PROGRAMS must be executable
    inputs: list[str]  # the whole paths that all this was read from. For one that ends in a slash, its listing counts
    sources: list[str]  # `folders`, and those of the packages that only a stub leads to
    gaps: list[str]  # warnings of what is left out
    variables: dict[str, str]  # with which the same versions are found where there is no git, as in an image


def installation(
    project: Project, local_paths: Sequence[str], environ: Mapping[str, str], seen_at: str | None = None
) -> Installation:
    """`local_paths` are the lock's `import_paths`. `seen_at` is the project's top for the programs, as in an image."""
    folders, inputs = project.paths or [], []
    files: dict[str, str] = {}
    variables = {}
    names: set[str] = set()
    renamed, gaps = [], []
    of_lock = [package_folder(project.root, each) for each in local_paths]
    for place in dict.fromkeys([*own_places(project), *of_lock]):
        folder = PackageFolder(Path(os.path.normpath(project.root / place)), environ)
        package = installable.read(folder)
        own = package.layout.folders
        if place == ".":  # a repository's scripts also import what its package leaves out
            own = [*package.layout.declared, *(package.layout.usual if project.paths is None else ())]
        folders += [os.path.normpath(os.path.join(place, each)) for each in own]
        renamed += [os.path.normpath(os.path.join(place, each)) for each in package.layout.renamed.values()]
        if package.name and canonical_name(package.name) not in names:
            names.add(canonical_name(package.name))
            has_namesake = place not in of_lock and _is_locked(package.name, project)
            top = os.path.normpath(os.path.join(seen_at or project.root, place))
            version = _version(package, folder, environ)
            files = dict(_files(package, version, folder, top, has_namesake)) | files
            if own_version.is_from_git(folder):
                variables[_variable_for(package)] = version
        gaps += [f"The package in {folder.path} is installed without {gap}." for gap in folder.gaps]
        inputs += folder.inputs
    contents = {name: text.encode(errors="backslashreplace") for name, text in files.items()}
    folders = list(dict.fromkeys(folders))
    return Installation(folders, contents, list(dict.fromkeys(inputs)), [*folders, *renamed], gaps, variables)


def package_folder(root: Path, import_path: str) -> str:
    """That of a local package. Locks of earlier releases name its `src` instead."""
    is_package = any(os.path.isfile(root / import_path / name) for name in FILES)
    return import_path if is_package or os.path.basename(import_path) != "src" else os.path.dirname(import_path) or "."


def own_places(project: Project) -> list[str]:
    """The folders of its own packages. A repository may keep one, with the file that `init` took, below its top."""
    files = project.table.get("files")
    named = map(str, files if isinstance(files, list) else ())
    below = [os.path.normpath(os.path.dirname(each)) for each in named if os.path.basename(each) in FILES]
    return list(dict.fromkeys([".", *below]))


def _is_locked(name: str, project: Project) -> bool:
    """A fork may depend on a package that depends on the original."""
    path = project.root / lock_file.NAME
    return path.is_file() and lock_file.LockFile(path).has_distribution(canonical_name(name))


def _files(
    package: Installable, version: str, folder: PackageFolder, top: str, has_namesake: bool
) -> Iterator[tuple[str, str]]:
    layout = package.layout
    modules = _top_modules(package, folder)
    if has_namesake and not modules:  # it only shares the name, and must not hide that package's metadata
        return
    info = f"{METADATA}/{canonical_name(package.name).replace('-', '_')}-{version}.dist-info"
    headers = [("Metadata-Version", "2.1"), ("Name", package.name), ("Version", version), *package.headers]
    yield f"{info}/METADATA", "".join(f"{key}: {value}\n" for key, value in headers)
    yield f"{info}/INSTALLER", "accelenv\n"
    yield f"{info}/RECORD", ""  # so pip removes nothing
    yield f"{info}/direct_url.json", json.dumps({"url": Path(top).as_uri(), "dir_info": {"editable": True}})
    yield f"{info}/top_level.txt", "".join(f"{each}\n" for each in modules)
    groups = (
        f"[{group}]\n" + "".join(f"{name} = {reference}\n" for name, reference in entries.items())
        for group, entries in package.entry_points.items()
    )
    yield f"{info}/entry_points.txt", "\n".join(groups)
    for name, text in _programs(package, folder, top):
        yield f"{PROGRAMS}/{name}", text

    def place_of(module: str) -> str | None:
        found = layout.file_of(module, folder) or layout.renamed.get(module)
        return found and os.path.normpath(os.path.join(top, found))

    places = {module: place_of(module) for module in (*layout.renamed, *(modules if has_namesake else ()))}
    for module in _missing_version_modules(package, folder):
        parts = tuple(int(each) if each.isdecimal() else each for each in re.split(r"[.+]", version))
        yield f"{info}/version.py", _VERSION_MODULE.format(version=version, parts=parts)
        places[module] = (
            "../" * len(_stub_for(module, package, folder).split(".")) + f"{os.path.basename(info)}/version.py"
        )
    for module in list(places):
        stub = _stub_for(module, package, folder)
        if stub.partition(".")[0] not in sys.stdlib_module_names:
            served = {name: place for name, place in places.items() if f"{name}.".startswith(f"{stub}.")}
            served.setdefault(stub, place_of(stub))
            yield f"{METADATA}/{stub.replace('.', '/')}/__init__.py", _STUB.format(places=served)


def _stub_for(module: str, package: Installable, folder: PackageFolder) -> str:
    """The outermost real package around the module. Above that are only namespaces, which a stub would close."""
    parts = module.split(".")
    outer = (".".join(parts[:length]) for length in range(1, len(parts)))
    return next(
        (each for each in outer if each in package.layout.renamed or package.layout.file_of(each, folder)), module
    )


def _top_modules(package: Installable, folder: PackageFolder) -> list[str]:
    layout = package.layout
    found = [each for each in (layout.module.lower(), layout.module) if layout.file_of(each, folder)][:1]
    if not found and (layout.declared or folder.any("build-system") or folder.setup):
        inits = (path for each in layout.folders for path in (folder.path / each).glob("*/__init__.py"))
        found = [path.parent.name for path in inits if path.parent.name not in _NOT_ITS_OWN]
    return sorted({each.partition(".")[0] for each in (*found, *layout.renamed)})


def _missing_version_modules(package: Installable, folder: PackageFolder) -> Iterator[str]:
    """The back end would write these into the user's folder."""
    layout = package.layout
    tops = [*layout.renamed.items(), *(("", each) for each in (*layout.declared, *layout.usual))]
    for file in own_version.generated_files(folder, layout):
        inside = [
            (name, os.path.relpath(file, path)) for name, path in tops if file.startswith(f"{path}/") or path == "."
        ]
        if inside and not folder.has_file(file):
            name, rest = min(inside, key=lambda each: len(each[1]))
            yield ".".join(filter(None, (name, *rest.removesuffix(".py").split("/"))))


def _programs(package: Installable, folder: PackageFolder, top: str) -> Iterator[tuple[str, str]]:
    for file in filter(folder.has_file, package.script_files):
        path = os.path.normpath(os.path.join(top, file))
        with (folder.path / file).open("rb") as opened:
            first = os.fsdecode(opened.readline(1000)).removeprefix("\ufeff")
        interpreter = first[2:].strip().split(maxsplit=1) if first.startswith("#!") else []
        is_python = "python" in first if interpreter else file.endswith(".py")
        text = _PYTHON_FILE.format(path=path) if is_python else _OTHER_FILE.format(words=[*interpreter, path])
        yield os.path.basename(file), text
    for group in installable.PROGRAM_GROUPS:
        for name, reference in package.entry_points.get(group, {}).items():
            found = installable.REFERENCE.fullmatch(reference)
            assert found is not None
            yield name, _SCRIPT.format(module=found[1], first=found[2].partition(".")[0], attribute=found[2])


def _variable_for(package: Installable) -> str:
    return f"{PRETENDED_VERSION}_FOR_{canonical_name(package.name).upper().replace('-', '_')}"


def _version(package: Installable, folder: PackageFolder, environ: Mapping[str, str]) -> str:
    found, is_from_git = own_version.stated(folder, package.layout), own_version.is_from_git(folder)
    if not found and is_from_git:
        found = environ.get(_variable_for(package)) or environ.get(PRETENDED_VERSION) or _of_git(folder)
        found = found or own_version.without_git(folder)
    if not found and (is_from_git or "version" in folder.get("project.dynamic", list) or "version" in folder.setup):
        folder.gaps.append("its version, which " + ("no git repository gives" if is_from_git else "no file gives"))
        found = "0+unknown"
    return _normalized(found or "0.0.0")


def _normalized(version: str) -> str:
    if re.fullmatch(r"(0|[1-9]\d*)(\.(0|[1-9]\d*))*", version):  # the usual case, without a slow import
        return version
    try:
        from packaging.version import Version

        return str(Version(version))
    except (ImportError, ValueError):  # a job's nodes lack the library, and old packages have loose versions
        return re.sub(r"[^\w.+!]+", ".", version, flags=re.ASCII)[:100]


def _of_git(folder: PackageFolder) -> str:
    """By the scheme of setuptools-scm, without the mark of uncommitted changes."""
    from accelenv.tools import git

    folder.inputs += git.places_of_refs(folder.path)
    if not (release := git.last_release(folder.path)):
        return ""
    tag, distance, commit = release
    numbered = re.search(r"(?:^|[-_/])[vV]?(\d[^+/]*)(?:\+.*)?$", tag)
    version = _normalized(numbered[1]) if numbered else "0.0"
    if numbered and not distance:
        return version
    following = (
        version.partition(".dev")[0]
        if ".dev" in version
        else re.sub(r"\d+$", lambda last: str(int(last[0]) + 1), version)
    )
    return f"{following}.dev{distance}+g{commit}"
