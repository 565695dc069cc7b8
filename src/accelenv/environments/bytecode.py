"""Compiling an environment's Python files. Without bytecode, importing Keras takes over twice as long."""

from __future__ import annotations

import fcntl
import filecmp
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from accelenv.base import leased_processes, processes, resources
from accelenv.base.errors import AccelenvError
from accelenv.base.home import Home
from accelenv.base.lease import Lease
from accelenv.base.messages import quote
from accelenv.environments import use_marks
from accelenv.environments.inspection import site_packages
from accelenv.environments.store import Environment, environments_in
from accelenv.model.lock import Lock
from accelenv.tools import failures

_AT_WORK = "accelenv-compiling"  # the background process holds a lock on this file
_FEWEST_FILES = 500  # with fewer, the first import hardly waits
_MOST_PROCESSES = 8  # login nodes have many cores, and rules about taking them all
_NEVER_IMPORTED = {"tests", "__pycache__"}

_LIBRARY_FOLDER = re.compile(r"^.*/lib/python3[^/]*/(site-packages/)?")
_STATEMENT = rb"(?:import +([\w., ]+)|from +(\.*)([\w.]*) +import +(\([^)]*|.*))"
_UNINDENTED = re.compile(rb"\n" + _STATEMENT)
# Before a file's first definition, an indented import is under `try` or `if`. After it, most wait for a call.
_INDENTED = re.compile(rb"\n[ \t]+" + _STATEMENT)
_DEFINITION = re.compile(rb"\n(?:def|class) ")
_WORD = re.compile(rb"[\w.]+")


def compile_all(environment: Environment, lease: Lease, environ: Mapping[str, str]) -> None:
    """For an environment that its users can't write in."""
    sources = sorted(_sources(environment.prefix))
    _borrow(sources, environment)
    # A file's bytecode depends a little on what its process compiled before, so reproducible builds fix the split.
    cores = 4 if environ.get("SOURCE_DATE_EPOCH") else processes.usable_cores()
    variables = _without_pythons(environ)
    with _compiling(
        sources, environment, lease.scratch, cores, lambda command: leased_processes.started(command, lease, variables)
    ) as children:
        for finished in map(processes.finish, children):
            if finished.status != 0:
                error = finished.stdout or f"it ended with status {finished.status}"
                raise failures.of_machine(error, lease.home, "", "") or AccelenvError(
                    f"The environment's Python can't compile its files:\n{quote(error)}",
                    "Empty the cache with `accelenv envs prune --cache`, and run the command again.",
                )


def compile_in_background(new: Lock, environment: Environment, environ: Mapping[str, str]) -> None:
    """Nobody waits for it, and nothing is lost if it fails: Python compiles whatever it finds uncompiled."""
    count = sum(each.disk_files for each in new.conda) + sum(each.disk_files for each in new.wheels)
    if count < _FEWEST_FILES or environment.prefix == resources.IMAGE_PREFIX:
        return
    with suppress(OSError), (environment.prefix / _AT_WORK).open("w") as sign:
        fcntl.flock(sign, fcntl.LOCK_EX)  # where that fails, nothing could wait for its end
        command: processes.Command = [sys.executable, "-m", __name__, environment.prefix]
        processes.leave_running(command, environ, pass_fds=[sign.fileno()])


def wait_until_stopped(environment: Environment) -> None:
    """The background process stops once the environment is barred, or has lost its receipt."""
    with suppress(OSError), (environment.prefix / _AT_WORK).open() as sign:
        for _ in range(100):
            with suppress(BlockingIOError):
                fcntl.flock(sign, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return
            time.sleep(0.1)


def _work_in_background(environment: Environment) -> None:
    def is_wanted() -> bool:
        return environment.receipt_path.exists() and not use_marks.is_barred(environment)

    os.nice(10)
    sources = sorted(_sources(environment.prefix))
    if is_wanted():
        _borrow(sources, environment)
    sources = sorted(loaded_on_import(sources))  # Python compiles the rest when it first needs it
    variables = _without_pythons(os.environ)  # noqa: TID251
    if is_wanted():
        with (
            Home(environment.prefix.parent.parent).scratch("bytecode") as scratch,
            _compiling(
                sources, environment, scratch, processes.usable_cores(), lambda each: processes.started(each, variables)
            ) as children,
        ):
            while is_wanted() and any(child.poll() is None for child in children):
                time.sleep(0.05)


@contextmanager
def _compiling(
    sources: list[str],
    environment: Environment,
    scratch: Path,
    cores: int,
    start: Callable[[processes.Command], AbstractContextManager[processes.Child]],
) -> Iterator[list[processes.Child]]:
    count, script = min(cores, _MOST_PROCESSES, len(sources)), resources.GUEST_PACKAGE / "compile_sources.py"
    with ExitStack() as stack:
        children = []
        for number in range(count):
            listing = scratch / f"sources-{number}"
            listing.write_bytes(b"\0".join(map(os.fsencode, sources[number::count])))
            children.append(
                stack.enter_context(start([environment.python, "-B", "-I", "-S", "-Wignore", script, listing]))
            )
        yield children


def _without_pythons(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not name.startswith("PYTHON")}


def _borrow(sources: list[str], environment: Environment) -> None:
    """Links to a sibling's bytecode for the files that they share, which saves time and space."""
    siblings = [each for each in environments_in(environment.prefix.parent) if each != environment and each.receipt()]
    if siblings:
        sibling = max(siblings, key=lambda each: (each.target_name == environment.target_name, each.last_use()))
        inside = [source.removeprefix(f"{environment.prefix}/") for source in sources]
        link_from(sibling.prefix, environment.prefix, inside)


def link_from(other: Path, prefix: Path, sources: Iterable[str]) -> None:
    """Link the bytecode of those sources that are the same in both environments. They are relative to the prefix."""
    tag = "cpython-" + re.sub(r"\D", "", site_packages(prefix).parent.name)
    for source in sources:
        folder, _, name = source.rpartition("/")
        cached = f"{folder}/__pycache__/{name[:-3]}.{tag}.pyc"
        with suppress(OSError):  # the other lacks the source, the bytecode is there, or the disk has no hard links
            if os.path.exists(f"{other}/{cached}") and _are_twins(f"{prefix}/{source}", f"{other}/{source}"):
                with suppress(FileExistsError):
                    os.mkdir(f"{prefix}/{folder}/__pycache__")
                os.link(f"{other}/{cached}", f"{prefix}/{cached}")


def _are_twins(source: str, other: str) -> bool:
    """Bytecode names its source's time, which both copies have from the cache unless one was edited."""
    first, second = os.stat(source), os.stat(other)
    is_same_file = os.path.samestat(first, second)
    return is_same_file or (first.st_mtime_ns == second.st_mtime_ns and filecmp.cmp(source, other, shallow=False))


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


if __name__ == "__main__":
    _work_in_background(Environment(Path(sys.argv[1])))
