"""Makes a Python of a `submit --snapshot` job read the project's files as they were at submission.

Only reading is redirected. The working folder, `__file__` and every other path stay real, so nothing that the program
writes can land in the snapshot. A job may start any Python 3, so this keeps to what old versions have.

A program that was given an old copy of a file that has changed would undo that change by writing the file. So what it
writes there is held back in the job's folder, and jobs/step/snapshot.py then fails the job.
"""

import builtins
import errno
import hashlib
import importlib.machinery as machinery
import importlib.util
import io
import json
import os
import sys
from typing import Any

_open = builtins.open
_WRITING = os.O_WRONLY | os.O_RDWR


class _Snapshot:
    def __init__(self, job_folder: str) -> None:
        with _open(os.path.join(job_folder, "snapshot.json"), encoding="utf-8") as file:
            plan = json.load(file)
        self.root, self.copy = os.path.join(plan["root"], ""), plan["copy"]
        self.code = set(plan["code"])
        self.files = self.code.union(plan["others"])
        self.base_names = {os.path.basename(name) for name in self.files}
        self.marks = os.path.join(job_folder, "written")
        self.replaced, self.held_back = (os.path.join(job_folder, each) for each in ("replaced", "held-back"))
        self.links = sorted(plan.get("links", {}).items(), reverse=True)  # the innermost first

    def within(self, folder: str) -> "str | None":
        real = os.path.join(os.path.realpath(folder), "")
        for path in (os.path.join(os.path.abspath(folder), ""), real) if self.links else ():
            for link, name in self.links:
                if path.startswith(link + "/"):
                    return os.path.join(name, path[len(link) + 1 :])
        return real[len(self.root) :] if real.startswith(self.root) else None

    def name_of(self, path: Any) -> "str | None":
        if not isinstance(path, (str, bytes, os.PathLike)):
            return None
        folder, base = os.path.split(os.fsdecode(path))
        inner = self.within(folder) if base in self.base_names else None  # most files are dismissed without a call
        return inner + base if inner is not None and inner + base in self.files else None

    def mark_of(self, name: str, folder: str = "") -> str:
        return os.path.join(folder or self.marks, hashlib.sha256(os.fsencode(name)).hexdigest())

    def copy_of(self, path: Any) -> "str | None":
        """Return None if the real file is to be read: the snapshot lacks it, or the job has written it since."""
        name = self.name_of(path)
        if name is None:
            return None
        if os.path.exists(self.mark_of(name)):
            held_back = self.mark_of(name, self.held_back)
            return held_back if os.path.exists(held_back) and os.path.getsize(held_back) else None
        # A program that isn't Python leaves no mark. What isn't code, and changed after the start, is taken for output.
        is_output = name not in self.code and os.path.exists(path)
        if is_output and os.stat(path).st_ctime > os.stat(os.path.join(self.marks, "started")).st_mtime:
            return None
        self._save_if_changed(name, path)
        return os.path.join(self.copy, name)

    def _save_if_changed(self, name: str, path: Any) -> None:
        """The saved text marks the file as guarded, and outlasts a program that isn't Python."""
        saved = self.mark_of(name, self.replaced)
        if os.path.isfile(path) and os.access(path, os.R_OK) and not os.path.exists(saved):
            with _open(path, "rb") as real, _open(os.path.join(self.copy, name), "rb") as copy:
                today = real.read()
                if today != copy.read():
                    with _open(os.open(saved, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
                        file.write(today)

    def place_to_write(self, path: Any, appends: bool) -> "str | None":
        """Note that the job writes the file. Return None if it may write the real one."""
        name = self.name_of(path)
        if name is None:
            return None
        _touch(self.mark_of(name))
        held_back = self.mark_of(name, self.held_back)
        if not os.path.exists(self.mark_of(name, self.replaced)) or (appends and not os.path.exists(held_back)):
            return None
        _touch(held_back)
        return held_back

    def guard(self, event: str, arguments: "tuple[Any, ...]") -> None:
        """An audit hook, for the ways to write that can't be redirected."""
        # A name that is relative to an open folder, as rmtree gives them, is not the file of that name here.
        if event == "os.rename":
            paths = [path for path, folder in zip(arguments[:2], arguments[2:]) if folder == -1]  # noqa: B905
        elif event == "os.remove":
            paths = [arguments[0]] if arguments[1] == -1 else []
        elif event == "os.truncate" or (event == "open" and arguments[2] & _WRITING):
            paths = [arguments[0]]
        else:
            return
        for path in paths:
            if self.place_to_write(path, event == "open" and bool(arguments[2] & os.O_APPEND)):
                raise PermissionError(errno.EACCES, "The job read an old copy of this file, which has changed", path)


def _touch(path: str) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))


_snapshot = _Snapshot(os.environ["ACCELENV_SNAPSHOT"])


class _Open:
    """An object, because a function would become a method where a class keeps `open` as an attribute."""

    __name__ = "open"
    __wrapped__ = _open

    def __call__(self, file: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
        if set(mode) & set("wax+"):
            file = _snapshot.place_to_write(file, "a" in mode) or file
        elif len(more) < 6 and _opens_by_name(options.get("opener")):
            copy = _snapshot.copy_of(file)
            if copy:
                options["opener"] = lambda _, flags: os.open(copy, flags)  # so the file keeps its real name
        return _open(file, mode, *more, **options)


def _opens_by_name(opener: Any) -> bool:
    return opener is None or isinstance(getattr(opener, "__self__", None), os.PathLike)  # pathlib's, before 3.10


def _read(path: str) -> bytes:
    with _open(_snapshot.copy_of(path) or path, "rb") as file:
        return bytes(file.read())


def _path_stats(loader: Any, path: str) -> "dict[str, float]":
    if _snapshot.name_of(path):
        raise OSError("__pycache__ belongs to today's code")  # Python then neither reads nor writes bytecode
    status = os.stat(path)
    return {"mtime": status.st_mtime, "size": status.st_size}


class _Finder(machinery.FileFinder):
    """Also finds the modules that have been moved or deleted since."""

    def __init__(self, path: str, copy: str) -> None:
        source = (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES)
        compiled = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)
        super().__init__(path, compiled, source, (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES))
        self._in_copy = machinery.FileFinder(copy, source)

    def find_spec(self, fullname: str, target: Any = None) -> Any:
        today, then = super().find_spec(fullname, target), self._in_copy.find_spec(fullname)
        if then is None or (today and (not then.loader or isinstance(today.loader, machinery.ExtensionFileLoader))):
            return today
        if then.loader and then.origin:
            real = os.path.join(self.path, os.path.relpath(then.origin, self._in_copy.path))
            return importlib.util.spec_from_file_location(fullname, real)
        then.submodule_search_locations = [os.path.join(self.path, fullname.rpartition(".")[2])]
        return then


class _Script:
    """Python reads its script in C. It first asks the path hooks about it, as it might be a zip with a __main__."""

    def __init__(self, path: str) -> None:
        self.path = path

    def find_spec(self, fullname: str, target: Any = None) -> Any:
        return machinery.ModuleSpec(fullname, self, origin=self.path) if fullname == "__main__" else None  # type: ignore[arg-type]

    def get_code(self, fullname: str) -> Any:
        return compile("__loader__.run(globals())", "<snapshot>", "exec")

    def run(self, namespace: "dict[str, Any]") -> None:
        del sys.path_importer_cache[self.path]
        sys.path[:1] = [] if getattr(sys.flags, "safe_path", False) else [os.path.dirname(os.path.realpath(self.path))]
        # As for any script. multiprocessing would otherwise not run it in the processes that it spawns.
        namespace.update(__spec__=None, __package__=None, __loader__=machinery.SourceFileLoader("__main__", self.path))
        exec(compile(_read(self.path), self.path, "exec", dont_inherit=True), namespace)


def _path_hook(path: str) -> Any:
    if sys._getframe().f_back is None and _snapshot.copy_of(path):  # only the interpreter itself has no frame
        return _Script(path)
    inner = _snapshot.within(path)
    if inner is None or not os.path.isdir(os.path.join(_snapshot.copy, inner)):
        raise ImportError("not in the snapshot")
    return _Finder(path, os.path.join(_snapshot.copy, inner))


def serve() -> None:
    replacements = [
        (builtins, "open", _Open()),
        (io, "open", _Open()),
        (io, "open_code", lambda path: io.BytesIO(_read(path))),
        (machinery.SourceFileLoader, "get_data", lambda loader, path: _read(path)),
        (machinery.SourceFileLoader, "path_stats", _path_stats),
    ]
    if "tokenize" in sys.modules:  # it keeps its own, through which tracebacks and `inspect` read
        replacements.append((sys.modules["tokenize"], "_builtin_open", _Open()))
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)
    sys.path_hooks.insert(0, _path_hook)
    sys.path_importer_cache.clear()
    if hasattr(sys, "addaudithook"):
        sys.addaudithook(_snapshot.guard)
