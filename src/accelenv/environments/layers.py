"""A layer's files. It is a virtual environment over a base's Python, which sees only its lock's packages.

What the base lacks goes into the layer's own site-packages, as does whatever `pip install` adds later.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from accelenv.base import resources
from accelenv.base.textfiles import write_files
from accelenv.environments import bytecode, fingerprint, records
from accelenv.environments.bases import Offer, keys_of
from accelenv.environments.inspection import LAYER_BASE, LAYER_VIEW, files, layered, packages, site_packages
from accelenv.environments.inspection.packages import Package
from accelenv.environments.store import Environment
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel

_HOOK, _STARTUP = "_accelenv_site.pth", "_accelenv_layer"
# pip's and uv's two ways to start a script: a plain first line, and one through sh for long paths or spaces.
_PYTHON_SCRIPT = re.compile(rb"#![^\n]*/bin/python[\d.]*\n|#!/bin/sh\n'''exec' [^\n]*/bin/python[^\n]*\n(?:' '''\n)?")
_NOT_MIRRORED = re.compile(r"bin|conda-meta|__clobbers__|site-[a-z]+|lib/python3[^/]*")


def start(layer: Environment, offer: Offer, lock: Lock) -> None:
    """Make the empty virtual environment."""
    base = offer.environment
    (layer.prefix / site_packages(base.prefix).relative_to(base.prefix)).mkdir(parents=True)
    layer.python.parent.mkdir()
    (layer.prefix / LAYER_BASE).symlink_to(base.prefix)
    settings = f"home = {base.python.parent}\ninclude-system-site-packages = false\nversion = {lock.python_version}\n"
    (layer.prefix / "pyvenv.cfg").write_bytes(os.fsencode(settings))
    record = {
        "format": layered.FORMAT,
        "shown": sorted(keys_of(offer.part_of(lock))),
        "wheels": {each.name: each.sha256 for each in offer.lacking_wheels(lock) if not each.build},
    }
    (layer.prefix / layered.RECORD).write_text(json.dumps(record))
    show_base(layer, offer)


def reusable(last: Environment | None, wheels: Sequence[Wheel], lock: Lock) -> list[Package]:
    """Those of the wheels that the project's last layer has, in the same build and untouched."""
    receipt = last.receipt() if last and last.base() else None
    if not (last and receipt and receipt.versions["python"] == lock.python_version):
        return []
    if not fingerprint.is_unchanged(last.prefix):
        return []
    had, installed = layered.own_wheels(last.prefix), packages.installed(last.prefix, with_base=False)
    overwritten = {name for each in files.collisions(installed) for name in each.packages}
    names = {each.name for each in wheels if had.get(each.name) == each.sha256 and not each.build} - overwritten
    return [each for each in installed if each.name in names]


def take_over(reused: list[Package], last: Environment, layer: Environment) -> None:
    """Hard links, which take no room. Only layers of one project are linked, so an edit stays in that project."""
    paths = {file.path for each in reused for file in each.files if not file.path.endswith(".pyc")}
    paths |= {f"{each.record}/{name}" for each in reused for name in ("METADATA", "RECORD")}
    for folder in sorted({path.rpartition("/")[0] for path in paths}):
        os.makedirs(f"{layer.prefix}/{folder}", exist_ok=True)
    scripts = []
    for path in paths:
        if path.startswith("bin/"):
            scripts.append(path)
            _bring_program(last.prefix / path, layer, may_link=False)
        else:
            try:
                os.link(f"{last.prefix}/{path}", f"{layer.prefix}/{path}", follow_symlinks=False)
            except FileExistsError:  # a new wheel has it too
                continue
    bytecode.link_from(last.prefix, layer.prefix, (path for path in paths if path.endswith(".py")))
    records.correct(layer.prefix, reused, records.measured_paths(layer.prefix, scripts))


def show_base(layer: Environment, offer: Offer) -> None:
    """Make the base's packages importable. It adds only what is missing, so it also mends a layer that is in use."""
    base, own = offer.environment, site_packages(layer.prefix)
    shown, hidden = _shown_and_hidden(layer, offer)
    inside = f"{own.relative_to(layer.prefix)}/"
    if any(path.startswith(inside) for path in hidden):
        view = layer.prefix / LAYER_VIEW
        view.parent.mkdir(exist_ok=True)
        _link_folder(site_packages(base.prefix), view, inside, _with_folders(shown), _with_folders(hidden))
    wanted = {
        own / f"{_STARTUP}.py": (resources.GUEST_PACKAGE / "layer_startup.py").read_bytes(),
        own / _HOOK: f"import {_STARTUP}\n".encode(),
    }
    write_files({path: text for path, text in wanted.items() if not path.is_file() or path.read_bytes() != text})
    if not os.path.lexists(layer.python):
        layer.python.symlink_to(base.python)


def bring_programs(layer: Environment, offer: Offer) -> None:
    """Call it once the layer's own wheels are in, whose programs come first."""
    _, hidden = _shown_and_hidden(layer, offer)
    for program in offer.environment.python.parent.iterdir():
        if f"bin/{program.name}" not in hidden:
            _bring_program(program, layer, may_link=True)


def _shown_and_hidden(layer: Environment, offer: Offer) -> tuple[set[str], set[str]]:
    """The base's files that belong to the layer's lock, and the others. Both are empty if nothing is hidden."""
    keys = layered.shown(layer.prefix)
    if keys >= offer.keys:  # the usual case, which spares reading the base's records
        return set(), set()
    installed = packages.installed(offer.environment.prefix)
    shown = {file.path for each in installed if layered.key(each.kind, each.name) in keys for file in each.files}
    return shown, {file.path for each in installed for file in each.files} - shown


def mirror(layer: Environment, base: Environment, folder: str = "") -> None:
    """Link the base's libraries, headers and data, which programs look for under sys.prefix or CONDA_PREFIX."""
    (layer.prefix / folder).mkdir(exist_ok=True)
    for entry in os.scandir(base.prefix / folder):
        path = folder + entry.name
        ours, is_folder = f"{layer.prefix}/{path}", entry.is_dir(follow_symlinks=False)
        if _NOT_MIRRORED.fullmatch(path) or not (folder or is_folder) or os.path.islink(ours):
            continue
        # pip would write through a link into the base, so the folders that wheels add to are the layer's own.
        if is_folder and (not folder or "/jupyter" in path or os.path.isdir(ours)):
            mirror(layer, base, f"{path}/")
        else:
            with contextlib.suppress(FileExistsError):  # relative, because a short link takes no block of the disk
                os.symlink(f"{'../' * path.count('/')}{LAYER_BASE}/{path}", ours)


def join_split_packages(layer: Environment, base: Environment) -> bool:
    """Some wheels add files to another's package. Python looks in only one folder for it, which will be the layer's.

    Returns whether both have some file.
    """
    view = layer.prefix / LAYER_VIEW
    return _join(site_packages(layer.prefix), view if view.exists() else site_packages(base.prefix), in_package=False)


def _join(own: Path, view: Path, *, in_package: bool) -> bool:
    overlaps = False
    for theirs in view.iterdir():
        ours = own / theirs.name
        if theirs.name == "__pycache__" or ours.is_symlink():
            continue
        if ours.is_dir() and theirs.is_dir():
            is_package = (ours / "__init__.py").exists() or (theirs / "__init__.py").exists()
            overlaps |= _join(ours, theirs, in_package=in_package or is_package)
        elif ours.exists():
            overlaps = True
        elif in_package:
            ours.symlink_to(theirs)
    return overlaps


def _with_folders(paths: set[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found


def _link_folder(source: Path, view: Path, inside: str, shown: set[str], hidden: set[str]) -> None:
    """One link for each folder, unless it has files of both kinds, as `nvidia/` or `google/` can."""
    view.mkdir(exist_ok=True)
    for entry in source.iterdir():
        path = inside + entry.name
        if path not in hidden or entry.name == "__pycache__":  # bytecode without its source is never imported
            if not os.path.lexists(view / entry.name):
                (view / entry.name).symlink_to(entry)
        elif path in shown:
            _link_folder(entry, view / entry.name, f"{path}/", shown, hidden)


def _bring_program(program: Path, layer: Environment, *, may_link: bool) -> None:
    """A Python script is copied, with a first line that starts the layer's Python."""
    ours = layer.python.with_name(program.name)
    if os.path.lexists(ours):
        return
    if re.fullmatch(r"python[\d.]*", program.name):
        ours.symlink_to("python")
        return
    first_lines = None
    if program.is_file():
        with program.open("rb") as file:
            first_lines = _PYTHON_SCRIPT.match(file.read(4096))
    if first_lines:
        start = f"#!/bin/sh\n'''exec' {shlex.quote(str(layer.python))} \"$0\" \"$@\"\n' '''\n"
        ours.write_bytes(os.fsencode(start) + program.read_bytes()[first_lines.end() :])
        ours.chmod(0o755)
    elif may_link:
        ours.symlink_to(program)
    else:
        os.link(program, ours)
