"""A site store: a home that an administrator has filled, and that users only read.

A user gets one of its environments as it is, a layer over one, or else a whole environment of their own. A layer is a
virtual environment over a site environment's Python, which sees only its lock's packages. What the site lacks goes into
the layer's own site-packages, as does whatever `pip install` adds later.
"""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from accelenv.base import lease, leased_processes, messages, progress
from accelenv.base.errors import CheckFailed, MachineCannot
from accelenv.base.home import Home
from accelenv.base.lease import Lease
from accelenv.base.textfiles import read_json, require_format, write_files
from accelenv.environments import fetching, hand_changes, installer, preflight, source_builds
from accelenv.environments.inspection import LAYER_BASE, files, layered, packages
from accelenv.environments.installer import Scrutiny
from accelenv.environments.store import Environment, all_environments
from accelenv.hardware.system import this_system
from accelenv.knowledge.names import is_gpu_runtime
from accelenv.model.lock import Lock
from accelenv.model.packages import Wheel
from accelenv.project.workspace import Workspace
from accelenv.tools.uv import Uv

_OFFER_FORMAT = 1
# These find each other's libraries by relative paths, so they work only side by side in one folder.
_TIED_TO_THEIR_FOLDER = r"torch|tensorflow(-cpu|-gpu)?|jaxlib|intel-.*|mkl|onemkl-.*|oneccl.*"

_VIEW = "site-view"
_HOOK = "_accelenv_site.pth"
# pip's and uv's two ways to start a script: a plain first line, and one through sh for long paths or spaces.
_PYTHON_SCRIPT = re.compile(rb"#![^\n]*/bin/python[\d.]*\n|#!/bin/sh\n'''exec' [^\n]*/bin/python[^\n]*\n(?:' '''\n)?")


class SiteEnvironment(NamedTuple):
    """An environment of the store, with the SHA-256 of each of its packages."""

    environment: Environment
    conda: dict[str, str]
    wheels: dict[str, str]

    def lacking_wheels(self, lock: Lock) -> list[Wheel]:
        return [each for each in lock.wheels if self.wheels.get(each.name) != each.sha256 or each.build]

    def obstacles(self, lock: Lock) -> list[str]:
        """The lock's packages that this environment doesn't have in the same build, and a layer can't supply."""
        conda = [f"{p.name} {p.version}" for p in lock.conda if self.conda.get(p.name) != p.sha256]
        wheels = [
            f"{each.name} {each.version}"
            for each in self.lacking_wheels(lock)
            if is_gpu_runtime(each.name) or re.fullmatch(_TIED_TO_THEIR_FOLDER, each.name)
        ]
        return wheels + conda

    def distance(self, lock: Lock) -> tuple[int, int, int]:
        return len(self.obstacles(lock)), len(self.lacking_wheels(lock)), len(self.conda) + len(self.wheels)


def announce(lock: Lock, environment: Environment) -> None:
    """Users take an environment only once this is written."""
    conda, wheels = ({each.name: each.sha256 for each in kind} for kind in (lock.conda, lock.wheels))
    write_files({environment.offer_path: json.dumps({"format": _OFFER_FORMAT, "conda": conda, "wheels": wheels})})
    environment.offer_path.chmod(0o644)


def offers(store: Home) -> list[SiteEnvironment]:
    found = []
    for environment in all_environments(store):
        if environment.is_offered():
            document = read_json(environment.offer_path, "Tell the site's administrator.")
            match document:
                case {"format": number, "conda": dict(conda), "wheels": dict(wheels)}:
                    require_format(number, _OFFER_FORMAT, environment.offer_path)
                    found.append(SiteEnvironment(environment, conda, wheels))
                case _:
                    messages.warn(f"{environment.offer_path} is damaged, so that environment isn't used.")
    return found


def require_reachable(root: Path) -> None:
    """Installing everything instead would fill the user's quota, over a typing error or a disk that is away."""
    try:
        next(Home(root).environments.iterdir(), None)
    except OSError as error:
        raise MachineCannot(
            f"There is no site store to read in {root}: {error.strerror}.",
            "Check ACCELENV_SITE, and that its disk is mounted. To do without it, unset ACCELENV_SITE, and "
            "`accelenv envs remove` any environment that is layered over it.",
        ) from None


def install(lock: Lock, workspace: Workspace, scrutiny: Scrutiny) -> Environment:
    """As `installer.install`, which does it all where no site store is involved."""
    environment, store = Environment.claimed(lock, workspace), workspace.site_store
    base = environment.base()
    if not (store or base):
        return installer.install(lock, workspace, scrutiny)
    workspace.locks.require_fresh(lock)
    preflight.require_floor(lock, this_system())
    if store and environment.prefix.parent == store.environments:
        _require_sound(environment, _keys(lock), scrutiny)
        return environment
    if environment.saved_receipt() and not base:
        return installer.install(lock, workspace, scrutiny)
    if base and base.receipt() and environment.saved_receipt():
        _require_sound(base, layered.shown(environment.prefix), scrutiny)
        _link_base(environment, base)
        installer.install(lock, workspace, scrutiny)  # which mends the layer's own wheels
        _link_base(environment, base)  # removing a package that pip put over the site's takes its programs along
        _join_split_packages(environment, base)
        return environment
    if base and not base.receipt():
        require_reachable(base.prefix.parent.parent)
        messages.warn(
            f"The site environment {base.prefix} is gone or incomplete, so {environment.name} is made again without it."
        )
        with lease.hold(workspace.home):
            if environment.base() == base:  # unless whoever held the lease has made it again
                hand_changes.discard(environment, workspace.home)
    if store and (offer := _nearest_offer(lock, store, workspace.home)):
        _require_sound(offer.environment, _shown(lock, offer), "contents" if scrutiny == "contents" else "sizes")
        with lease.hold(workspace.home) as held:
            environment = Environment.claimed(lock, workspace)
            if not environment.receipt():  # whoever held the lease may have made it
                _build_layer(lock, offer, environment, held, workspace)
        return environment
    return installer.install(lock, workspace, scrutiny)


def _nearest_offer(lock: Lock, store: Home, home: Home) -> SiteEnvironment | None:
    require_reachable(store.root)
    nearest = min(offers(store), key=lambda offer: offer.distance(lock), default=None)
    if nearest is None:
        reason = "it holds no complete environment"
    elif obstacles := nearest.obstacles(lock):
        reason = (
            f"its nearest environment, {nearest.environment.name}, lacks this build of {messages.some_of(obstacles)}"
        )
    else:
        return nearest
    messages.warn(
        f"{lock.target.name} can't be layered over the site store {store.root}: {reason}. It is installed whole in "
        f"{home.root}, from the site's cache where that has the packages."
    )
    return None


def _keys(lock: Lock) -> set[str]:
    conda = {layered.key("conda", each.name) for each in lock.conda}
    return conda | {layered.key("wheel", each.name) for each in lock.wheels}


def _shown(lock: Lock, offer: SiteEnvironment) -> set[str]:
    return _keys(lock) - {layered.key("wheel", each.name) for each in offer.lacking_wheels(lock)}


def _require_sound(environment: Environment, keys: set[str], scrutiny: Scrutiny) -> None:
    if scrutiny == "receipt":
        return
    found = [each for each in packages.installed(environment.prefix) if layered.key(each.kind, each.name) in keys]
    faulty = {key.split()[1] for key in keys - {layered.key(each.kind, each.name) for each in found}}
    for damage in files.damaged(environment.prefix, found, read_contents=scrutiny == "contents"):
        faulty.update(damage.packages)
    if faulty:
        raise CheckFailed(
            f"The site environment {environment.prefix} is damaged: files of {messages.some_of(sorted(faulty))} are "
            "missing or changed.",
            f"Ask the site's administrator to run `accelenv site install {environment.target_name} "
            "--repair`. For a copy of your own, unset ACCELENV_SITE, `accelenv envs remove` any environment that is "
            "layered over it, and install again.",
        )


def _build_layer(
    lock: Lock, offer: SiteEnvironment, environment: Environment, held: Lease, workspace: Workspace
) -> None:
    base, sources = offer.environment, workspace.sources
    own = lock._replace(conda=[], wheels=offer.lacking_wheels(lock))

    def fill() -> None:
        with progress.step(f"layering {len(own.wheels)} wheels over the site's {base.name}") as update:
            _start_layer(environment, base, sorted(_shown(lock, offer)), held, sources.environ)
            Uv(held, sources).install(lock, own.wheels, environment.prefix, update)
        _link_base(environment, base)
        source_builds.install_all(lock, own.wheels, environment, held, sources)

    hand_changes.discard(environment, held.home)
    preflight.require_room(own, held, sources.environ)
    with installer.completing(lock, environment, held, sources.environ):
        fetching.until_intact(own, environment.prefix, fill, held, sources, site_store=workspace.site_store)
        _join_split_packages(environment, base)


def _start_layer(
    layer: Environment, base: Environment, shown: list[str], held: Lease, environ: Mapping[str, str]
) -> None:
    """Make the empty virtual environment. `shown` names the packages of the base that it will have."""
    command = [str(base.python), "-I", "-m", "venv", "--without-pip", "--symlinks", str(layer.prefix)]
    status, output = leased_processes.run(command, held, environ)
    if status != 0:
        raise MachineCannot(
            f"The Python of {base.prefix} can't make a layer in {layer.prefix}:\n{messages.quote(output)}",
            "Check that your disk has room. Otherwise tell the site's administrator.",
        )
    for script in layer.prefix.glob("bin/[aA]ctivate*"):  # they would leave out the variables of `run`
        script.unlink()
    (layer.prefix / LAYER_BASE).symlink_to(base.prefix)
    write_files({layer.prefix / layered.RECORD: json.dumps({"format": layered.FORMAT, "shown": shown})})


def _link_base(layer: Environment, base: Environment) -> None:
    """Make the base's packages visible. It adds only what is missing, so it also mends a layer that is in use."""
    names, installed = layered.shown(layer.prefix), packages.installed(base.prefix)
    shown = {file.path for each in installed if layered.key(each.kind, each.name) in names for file in each.files}
    hidden = {file.path for each in installed for file in each.files} - shown
    site, own = packages.site_packages(base.prefix), packages.site_packages(layer.prefix)
    inside = f"{site.relative_to(base.prefix)}/"
    view = site
    if any(path.startswith(inside) for path in hidden):
        view = layer.prefix / _VIEW
        _link_folder(site, view, inside, _with_folders(shown), _with_folders(hidden))
    line = f"import site; site.addsitedir({str(view)!a})\n"  # which also runs the .pth files there
    if not (own / _HOOK).is_file() or (own / _HOOK).read_text() != line:
        write_files({own / _HOOK: line})
    if not os.path.lexists(layer.python):
        layer.python.symlink_to(base.python)
    for path in sorted(shown):
        if os.path.dirname(path) == "bin" and not os.path.lexists(layer.prefix / path):
            _bring_program(base.prefix / path, layer)


def _join_split_packages(layer: Environment, base: Environment) -> None:
    """Some wheels add files to another's package. Python looks in only one folder for it, which will be the layer's."""
    view = layer.prefix / _VIEW if (layer.prefix / _VIEW).exists() else packages.site_packages(base.prefix)
    _join(packages.site_packages(layer.prefix), view, in_package=False)


def _join(own: Path, view: Path, *, in_package: bool) -> None:
    for theirs in view.iterdir():
        ours = own / theirs.name
        if theirs.name == "__pycache__" or ours.is_symlink():
            continue
        if ours.is_dir() and theirs.is_dir():
            is_package = (ours / "__init__.py").exists() or (theirs / "__init__.py").exists()
            _join(ours, theirs, in_package=in_package or is_package)
        elif in_package and not ours.exists():
            ours.symlink_to(theirs)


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


def _bring_program(program: Path, layer: Environment) -> None:
    ours = layer.prefix / "bin" / program.name
    if re.fullmatch(r"python[\d.]*", program.name):
        ours.symlink_to("python")
        return
    first_lines = None
    if program.is_file():
        with program.open("rb") as file:
            first_lines = _PYTHON_SCRIPT.match(file.read(4096))
    if not first_lines:
        ours.symlink_to(program)
        return
    start = f"#!/bin/sh\n'''exec' {shlex.quote(str(layer.python))} \"$0\" \"$@\"\n' '''\n"
    ours.write_bytes(os.fsencode(start) + program.read_bytes()[first_lines.end() :])
    ours.chmod(0o755)
