"""Compiling an environment's Python files. Without bytecode, importing Keras takes over twice as long."""

from __future__ import annotations

import filecmp
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from accelenv.base import leased_processes, processes, resources
from accelenv.base.errors import AccelenvError
from accelenv.base.home import Home
from accelenv.base.lease import Lease
from accelenv.base.messages import quote
from accelenv.environments.store import Environment, complete_environments
from accelenv.tools import failures

_MOST_PROCESSES = 8  # login nodes have many cores, and rules about taking them all
_NEVER_IMPORTED = {"tests", "__pycache__"}

_LIBRARY_FOLDER = re.compile(r"^.*/lib/python3[^/]*/(site-packages/)?")
_STATEMENT = rb"(?:import +([\w., ]+)|from +(\.*)([\w.]*) +import +(\([^)]*|.*))"
_UNINDENTED = re.compile(rb"\n" + _STATEMENT)
# Before a file's first definition, an indented import is under `try` or `if`. After it, most wait for a call.
_INDENTED = re.compile(rb"\n[ \t]+" + _STATEMENT)
_DEFINITION = re.compile(rb"\n(?:def|class) ")
_WORD = re.compile(rb"[\w.]+")


def compile_all(environment: Environment, lease: Lease, environ: Mapping[str, str], everything: bool = False) -> None:
    with _compiling(environment, lease, environ, everything) as errors:
        pass
    if errors:
        raise failures.of_machine(errors[0], lease.home, "", "") or AccelenvError(
            f"The environment's Python can't compile its files:\n{quote(errors[0])}",
            "Empty the cache with `accelenv envs prune --cache`, and run the command again.",
        )


@contextmanager
def head_start(environment: Environment, lease: Lease, environ: Mapping[str, str]) -> Iterator[None]:
    """Compile what is there while the body downloads the rest. `compile_all` reports any trouble later."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(_compiling(environment, lease, environ))
        yield


@contextmanager
def _compiling(
    environment: Environment, lease: Lease, environ: Mapping[str, str], everything: bool = False
) -> Iterator[list[str]]:
    sources = sorted(_sources(environment.prefix))
    _borrow(sources, environment, lease.home)
    # Python compiles the rest when it first needs it. In an image it would do so again for every container.
    if environment.prefix != resources.IMAGE_PREFIX and not everything:
        sources = sorted(loaded_on_import(sources))
    # A file's bytecode depends a little on what its process compiled before, so reproducible builds fix the split.
    cores = 4 if environ.get("SOURCE_DATE_EPOCH") else min(processes.usable_cores(), _MOST_PROCESSES)
    count = min(cores, len(sources))
    variables = {name: value for name, value in environ.items() if not name.startswith("PYTHON")}
    script = resources.GUEST_PACKAGE / "compile_sources.py"
    errors: list[str] = []
    with ExitStack() as stack:
        children = []
        for number in range(count):
            listing = lease.scratch / f"sources-{number}"
            listing.write_bytes(b"\0".join(map(os.fsencode, sources[number::count])))
            command: processes.Command = [environment.python, "-B", "-I", "-S", "-Wignore", script, listing]
            children.append(stack.enter_context(leased_processes.started(command, lease, variables)))
        yield errors
        for child in children:
            finished = processes.finish(child)
            if finished.status != 0:
                errors.append(finished.stdout or f"it ended with status {finished.status}")


def _borrow(sources: list[str], environment: Environment, home: Home) -> None:
    """Links to a sibling's bytecode for the files that they share, which saves a project's relock time and space."""
    siblings = complete_environments(home, environment.target_name)
    if not (sources and siblings):
        return
    sibling = str(max(siblings, key=Environment.last_use).prefix)
    tag = "cpython-" + re.sub(r"\D", "", sources[0].removeprefix(str(environment.prefix)).split("/")[2])
    for source in sources:
        relative = source.removeprefix(str(environment.prefix))
        folder, name = os.path.split(relative)
        cached = f"{folder}/__pycache__/{name[:-3]}.{tag}.pyc"
        with suppress(OSError):  # the sibling lacks the source, or the disk has no hard links
            if (
                os.path.exists(sibling + cached)
                and not os.path.exists(f"{environment.prefix}{cached}")
                and _are_twins(source, sibling + relative)
            ):
                os.makedirs(f"{environment.prefix}{folder}/__pycache__", exist_ok=True)
                os.link(sibling + cached, f"{environment.prefix}{cached}")


def _are_twins(source: str, other: str) -> bool:
    """Bytecode names its source's time, which both copies have from the cache unless one was edited."""
    return os.stat(source).st_mtime_ns == os.stat(other).st_mtime_ns and filecmp.cmp(source, other, shallow=False)


def _sources(prefix: Path) -> Iterator[str]:
    for library in (path for path in prefix.glob("lib/python3*") if not path.is_symlink()):
        for folder, subfolders, names in os.walk(library):
            subfolders[:] = set(subfolders) - _NEVER_IMPORTED
            yield from (f"{folder}/{name}" for name in names if name.endswith(".py"))


def loaded_on_import(sources: Iterable[str]) -> set[str]:
    """The top-level modules among these files of an environment, and all that their imports lead to.

    It is a quick guess, which runs none of them. It only decides which files get bytecode in advance, so a mistake
    costs time and nothing else.
    """
    modules = {_module_name(path): path for path in sources}
    found = {name for name in modules if b"." not in name}
    waiting = list(found)
    while waiting:
        name = waiting.pop()
        new = {name.rpartition(b".")[0], *_imported_by(name, modules[name])} - found
        new = {each for each in new if each in modules}
        waiting += new
        found |= new
    return {modules[name] for name in found}


def _module_name(path: str) -> bytes:
    relative = _LIBRARY_FOLDER.sub("", path)
    return os.fsencode(relative.removesuffix(".py").removesuffix("/__init__").replace("/", "."))


def _imported_by(name: bytes, path: str) -> Iterator[bytes]:
    """Every name that may be a module."""
    try:
        with open(path, "rb") as file:
            text = b"\n" + file.read()
    except OSError:
        return
    definition = _DEFINITION.search(text)
    statements = _UNINDENTED.findall(text) + _INDENTED.findall(text, 0, definition.start() if definition else len(text))
    place = name.split(b".") + [b"__init__"] * path.endswith("/__init__.py")
    for plain, dots, origin, members in statements:
        if plain:
            yield from _WORD.findall(plain)
            continue
        package = b".".join(filter(None, [*place[: -len(dots)], origin])) if dots else origin
        yield package
        for member in _WORD.findall(members):
            yield package + b"." + member
