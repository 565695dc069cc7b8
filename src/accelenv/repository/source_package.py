"""The metadata of an unpacked source archive, a git checkout or a local package, without building it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from accelenv.base.errors import BadInput
from accelenv.base.textfiles import read_text, read_toml
from accelenv.model.requirement import Fault, Requirement, SourcePackage
from accelenv.repository import cuda_builds, layout, lines, markers, own_version, package, setup_call, setup_files
from accelenv.repository.contents import Contents, Item, Spot, as_list, table_at
from accelenv.repository.package_folder import PackageFolder

_COMPILING_TOOLS = {"cython", "maturin", "setuptools-rust", "scikit-build", "scikit-build-core", "meson-python"}
_COMPILING_TOOLS |= {"pybind11", "nanobind", "cmake"}
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".rs", ".cu", ".f", ".f90")


def read(folder: Path, environ: Mapping[str, str], usual_name: str = "") -> SourcePackage:
    """`usual_name` is for a setup.py that gives none, as one that was only meant for `build_ext --inplace`."""
    folder = folder.absolute()
    if not any((folder / name).is_file() for name in (*lines.PACKAGE_FILES, "PKG-INFO")):
        raise BadInput(f"{folder} has no pyproject.toml or setup.py.", "Name the folder of a Python package.")
    headers = _headers(folder / "PKG-INFO")
    recorded = _recorded(folder, headers)
    declared = _declared(folder, None if recorded else environ)
    contents = recorded or declared
    name = headers.get("Name") or declared.name or (usual_name if (folder / "setup.py").is_file() else "")
    if not lines.NAME.fullmatch(name):
        raise BadInput(f"Can't tell the name of the package in {folder}.", "Give it a `name` in its pyproject.toml.")
    if fault := next((item for item in contents.items if isinstance(item, Fault)), None):
        raise BadInput(
            f"Can't tell what {name} requires. In its {fault.place}, `{fault.text}` {fault.problem.split('. ')[0]}.",
            "Use a release that has a wheel, or leave the package out with `--skip`.",
        )
    if not (recorded or declared.has_requirements or (folder / "setup.py").is_file() or declared.name):
        raise BadInput(f"Can't tell what {name} requires: none of its files says.", "Use a release that has a wheel.")
    requires = list(_requires(contents.items, "", folder))
    for extra, items in contents.extras.items():
        requires += _requires(items, f'extra == "{extra}"', folder)
    pythons = [item.text for item in declared.items if isinstance(item, Requirement) and item.kind == "python"]
    return SourcePackage(
        name=name,
        version=_version(headers.get("Version") or declared.version or _version_in_code(folder, name)),
        requires=list(dict.fromkeys(requires)),
        extras=sorted({*contents.extras, *map(canonicalize_name, headers.get_all("Provides-Extra", []))}),
        requires_python=",".join(dict.fromkeys(pythons)) or _python_of(headers, folder),
        build_requires=list(dict.fromkeys(declared.build_requires)),
    )


def build_kind(folder: Path, files: Iterable[str] | None = None) -> str:
    """What building it takes: "cuda", "torch", "compiler" or "python". With `files`, only those count."""
    script, tools = _script(folder), _build_tools(folder)
    suffixes = set(_suffixes(_walk(folder) if files is None else files))
    if "torch" in tools or imports("torch", folder):
        return "cuda" if ".cu" in suffixes else "torch"
    has_sources = suffixes & set(_COMPILED) or "cythonize" in script  # which also compiles .py files
    return "compiler" if has_sources and declares_extensions(folder) else "python"


def declares_extensions(folder: Path) -> bool:
    script, document = _script(folder), _document(folder)
    return bool(
        setup_files.has_extensions(script)
        or re.search(r"\b(cythonize|\w*Extension|cffi_modules)\b *[(=]", script)
        or "ext-modules" in table_at(document, "tool", "setuptools")
        or "build" in table_at(document, "tool", "poetry")
        or _build_tools(folder) & _COMPILING_TOOLS
    )


def needs_cuda(folder: Path, files: Iterable[str] | None = None) -> bool:
    """Whether its build fails where there is no CUDA."""
    has_kernels = ".cu" in _suffixes(_walk(folder) if files is None else files)
    return has_kernels and declares_extensions(folder) and cuda_builds.needs_cuda(folder)


def imports(module: str, folder: Path) -> bool:
    """Whether its setup.py does."""
    return bool(re.search(rf"(?m)^[ \t]*(from|import) +([\w.]+, *)*{module}\b", _script(folder)))


def setup_requires(folder: Path) -> list[str]:
    """Empty unless they are written as plain values."""
    given = setup_call.written(_script(folder), str(folder / "setup.py"), ["setup_requires"], ()) or {}
    return list(setup_call.strings(given.get("setup_requires")))


def _script(folder: Path) -> str:
    return read_text(folder / "setup.py") if (folder / "setup.py").is_file() else ""


def _document(folder: Path) -> dict[str, Any]:
    return read_toml(folder / "pyproject.toml") if (folder / "pyproject.toml").is_file() else {}


def _build_tools(folder: Path) -> set[str]:
    required = as_list(table_at(_document(folder), "build-system").get("requires"))
    tools = {lines.name_in(str(line)) for line in required}
    for listed in re.findall(r"setup_requires\s*=\s*\[([^\]]*)\]", _script(folder)):
        tools |= set(map(lines.name_in, re.findall(r"""["']([^"']+)["']""", listed)))
    return tools


def _declared(folder: Path, environ: Mapping[str, str] | None) -> Contents:
    """With no `environ` the requirements are known already, so nothing is run and a broken file doesn't matter."""
    try:
        return package.read(folder, folder, environ, tools=())
    except BadInput:
        if environ is not None:
            raise
        return Contents()


def _walk(folder: Path) -> Iterator[str]:
    for _, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from files


def _suffixes(files: Iterable[str]) -> Iterator[str]:
    return (os.path.splitext(name)[1].lower() for name in files)


def _headers(path: Path) -> Message:
    return HeaderParser().parsestr(read_text(path) if path.is_file() else "")


def _recorded(folder: Path, headers: Message) -> Contents | None:
    """The requirements that were written down when the archive was made."""
    if listed := headers.get_all("Requires-Dist"):
        spot = Spot(folder, folder / "PKG-INFO")
        items = [(line, lines.requirement(" ".join(line.split()), spot)) for line in listed]
        return Contents(items=[item for line, item in items if isinstance(item, Requirement) or "extra ==" not in line])
    if "Name" not in headers:  # in a checkout, an egg-info may be left from an older commit
        return None
    for info in sorted([*folder.glob("*.egg-info"), *folder.glob("*/*.egg-info")]):
        if canonicalize_name(info.stem) == canonicalize_name(headers["Name"]):
            return _egg_requirements(Spot(folder, info / "requires.txt"))
    # Since version 2.2 of the format, a field that may yet change has to be marked.
    is_dynamic = "requires-dist" in map(str.lower, headers.get_all("Dynamic", []))
    is_final = Version(_version(headers.get("Metadata-Version", ""))) >= Version("2.2") and not is_dynamic
    return Contents() if is_final else None


def _egg_requirements(spot: Spot) -> Contents:
    contents, section = Contents(), ""
    for number, line in enumerate(read_text(spot.file).split("\n") if spot.file.is_file() else [], 1):
        if line.startswith("["):
            section = line.strip()[1:-1]
            setup_files.add_extra(contents, section, [])
        elif line.strip() and not line.startswith("#"):
            setup_files.add_extra(contents, section, [lines.requirement(line, spot.at(number))])
    return contents


def _requires(items: list[Item], marker: str, folder: Path) -> Iterator[str]:
    for item in (markers.only_where(each, marker) for each in items):
        if not isinstance(item, Requirement):
            continue
        if item.kind == "pip":
            yield item.text
        elif item.kind in ("url", "git", "path") and item.text != ".":
            address = (folder / item.text).resolve().as_uri() if item.kind == "path" else item.text
            # A line that gives no name is taken to be named after its repository or folder.
            name = item.name or re.split(r"\.git\b|[@#]", address.partition("#")[0].rstrip("/").rpartition("/")[2])[0]
            extras = f"[{','.join(item.extras)}]" if item.extras else ""
            yield f"{name}{extras} @ {address}{item.marker and f' ; {item.marker}'}"


def _python_of(headers: Message, folder: Path) -> str:
    items = lines.python(headers.get("Requires-Python", ""), Spot(folder, folder / "PKG-INFO"))
    return "".join(item.text for item in items if isinstance(item, Requirement))


def _version(text: str) -> str:
    try:
        return str(Version(text))
    except InvalidVersion:
        return "0"


def _version_in_code(folder: Path, name: str) -> str:
    """Nothing is run, and a file that only the build would trip over doesn't matter."""
    files = PackageFolder(folder, None)
    try:
        return own_version.stated(files, layout.read(files, name))
    except BadInput:
        return ""
