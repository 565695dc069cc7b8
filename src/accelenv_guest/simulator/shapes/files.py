"""Sends Python's file operations through the overlay. Libraries that open files in native code are given its paths."""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import operator
import os
import posix
import stat
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from accelenv_guest.hooks import after_import, around
from accelenv_guest.simulator.shapes import overlay, scratch

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_opened_for_real: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def _named(path: Any, follow: bool = True, dir_fd: int | None = None) -> str | None:
    """The overlay's name for a path. None is for a descriptor, an open file, or what the real function will refuse."""
    if not isinstance(path, (str, bytes, os.PathLike)) or not (text := os.fsdecode(path)) or "\0" in text:
        return None
    if dir_fd is not None and not os.path.isabs(text):
        text = os.path.join(_path_of_descriptor(dir_fd), text)
    return overlay.resolved(text, follow)


def _path_of_descriptor(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return posix.readlink(f"/proc/self/fd/{descriptor}")


def for_reading(path: Any, follow: bool = True, dir_fd: int | None = None) -> Any:
    name = _named(path, follow, dir_fd) if overlay.is_in_use() else None
    if name is None or ((found := overlay.to_read(name)) == name and overlay.mode_of(os.fsdecode(path))):
        return path
    return found


def for_writing(path: Any, keep_content: bool = False, follow: bool = True, dir_fd: int | None = None) -> Any:
    name = _named(path, follow, dir_fd)
    return path if name is None or (found := overlay.to_write(name, keep_content)) == name else found


def _open(real: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("opener") or not set(mode) & set("wax+"):  # an opener calls os.open
        return real(file if kwargs.get("opener") else for_reading(file), mode, *args, **kwargs)
    target = for_writing(file, keep_content="w" not in mode)
    opened = real(target, mode, *args, **kwargs)
    if target is file and (name := _named(file)):
        _opened_for_real[opened] = name
    return opened


def _withdraw_open_files() -> None:
    """A new log that is still open would go on to get invented numbers."""
    for file, name in list(_opened_for_real.items()):
        if not (file.closed or overlay.is_free(name)) and overlay.mode_of(name):
            file.flush()
            descriptor = posix.open(overlay.take_over(name), os.O_RDWR)
            os.lseek(descriptor, os.lseek(file.fileno(), 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(descriptor, file.fileno())
            os.close(descriptor)
            posix.unlink(name)


def _open_descriptor(real: Any, path: Any, flags: int, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> Any:
    if flags & _WRITING:
        path = for_writing(path, keep_content=not flags & os.O_TRUNC, dir_fd=dir_fd)
    else:
        path = for_reading(path, dir_fd=dir_fd)
    return real(path, flags, *args, dir_fd=dir_fd, **kwargs)


def _look(follows: bool, real: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
    follow = follows and kwargs.get("follow_symlinks", True)
    return real(for_reading(path, follow, kwargs.get("dir_fd")), *args, **kwargs)


def _change(real: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
    return real(for_writing(path, True, kwargs.get("follow_symlinks", True), kwargs.get("dir_fd")), *args, **kwargs)


def _make_folder(real: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
    if (name := _named(path, False, kwargs.get("dir_fd"))) and overlay.mode_of(overlay.to_read(name)):
        raise _error(errno.EEXIST, path)
    return real(for_writing(path, follow=False, dir_fd=kwargs.get("dir_fd")), *args, **kwargs)


def _remove(real: Any, path: Any, *, dir_fd: int | None = None) -> None:
    name = _named(path, False, dir_fd)
    if name is None or overlay.is_free(name):
        real(path, dir_fd=dir_fd)
        return
    if real is posix.rmdir and overlay.names_in(name):
        raise _error(errno.ENOTEMPTY, path)
    real(overlay.to_write(name))
    overlay.hide(name)


def _move(real: Any, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
    source, target = _named(src, False, src_dir_fd), _named(dst, False, dst_dir_fd)
    if source is None or target is None:
        real(src, dst)
    elif overlay.is_free(source):
        with _across_file_systems(source, written := overlay.to_write(target)):
            real(source, written)
    elif source != target:
        if stat.S_ISDIR(overlay.mode_of(overlay.to_read(target))) and overlay.names_in(target):
            raise _error(errno.ENOTEMPTY, dst)
        with _across_file_systems(copy := overlay.take_over(source), written := overlay.to_write(target)):
            real(copy, written)
        overlay.hide(source)


@contextlib.contextmanager
def _across_file_systems(source: str, target: str) -> Iterator[None]:
    """The scratch folder may be on another disk than the program's."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        import shutil

        is_folder = stat.S_ISDIR(overlay.mode_of(source))
        shutil.copytree(source, target, dirs_exist_ok=True) if is_folder else shutil.copyfile(source, target)
        shutil.rmtree(source) if is_folder else os.unlink(source)


def _symlink(real: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
    real(src, for_writing(dst, follow=False, dir_fd=kwargs.get("dir_fd")), *args, **kwargs)


def _link(real: Any, src: Any, dst: Any, **kwargs: Any) -> None:
    """Through a hard link, the real file could be changed."""
    source = for_writing(src, keep_content=True, dir_fd=kwargs.get("src_dir_fd"))
    real(source, for_writing(dst, follow=False, dir_fd=kwargs.get("dst_dir_fd")), **kwargs)


def _error(number: int, path: Any) -> OSError:
    return OSError(number, os.strerror(number), os.fspath(path))


def _changed_folder(path: Any) -> str | None:
    """Name the folder, if the overlay may have changed what is in it."""
    if not overlay.is_in_use():
        return None
    name = _named(_path_of_descriptor(path) if isinstance(path, int) else "." if path is None else path)
    return name if name and overlay.to_read(name) != name else None


def _list(real: Any, path: Any = None) -> Any:
    if (name := _changed_folder(path)) is None:
        return real(path)
    return [os.fsencode(each) if isinstance(path, bytes) else each for each in overlay.names_in(name)]


class _Entry:
    """Stands in for os.DirEntry."""

    def __init__(self, folder: Any, name: Any, full_name: str) -> None:
        self.name, self._full_name = name, full_name
        self.path = name if isinstance(folder, int) else os.path.join(folder or ".", name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._full_name, follow_symlinks=follow_symlinks)

    def is_symlink(self) -> bool:
        return os.path.islink(self._full_name)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._full_name) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._full_name) and (follow_symlinks or not self.is_symlink())

    def is_junction(self) -> bool:
        return False

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino


class _Entries(contextlib.AbstractContextManager["_Entries"]):
    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def close(self, *error: Any) -> None:
        self._entries = iter(())

    __exit__ = close


def _scan(real: Any, path: Any = None) -> Any:
    if (name := _changed_folder(path)) is None:
        return real(path)
    return _Entries([_Entry(path, each, os.path.join(name, os.fsdecode(each))) for each in _list(None, path)])


def _with_path(position: int, keyword: str, translate: Any) -> Any:
    def call(real: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], translate(args[position]), *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = translate(kwargs[keyword])
        return real(*args, **kwargs)

    return call


def _database(path: Any) -> Any:
    is_file = isinstance(path, os.PathLike) or (isinstance(path, str) and not path.startswith((":memory:", "file:")))
    return for_writing(path, keep_content=True) if is_file else path


def _open_hdf5(real: Any, file: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
    real(file, for_reading(name) if mode == "r" else for_writing(name, mode != "w"), mode, *args, **kwargs)


# The module, the class in it if any, the function, and how it is given a path.
_NATIVE = (
    ("safetensors", "", "serialize_file", _with_path(1, "filename", for_writing)),
    ("torch", "_C.PyTorchFileWriter", "__init__", _with_path(1, "file_name", for_writing)),
    ("torch", "_C.PyTorchFileReader", "__init__", _with_path(1, "file_name", for_reading)),
    ("torch", "_C.ScriptModule", "save", _with_path(1, "filename", for_writing)),
    ("torch", "_C.ScriptModule", "_save_for_mobile", _with_path(1, "filename", for_writing)),
    ("torch", "_C.ScriptFunction", "save", _with_path(1, "filename", for_writing)),
    ("torch.jit._serialization", "", "load", _with_path(0, "f", for_reading)),
    ("h5py", "File", "__init__", _open_hdf5),
    ("sqlite3.dbapi2", "", "connect", _with_path(0, "database", _database)),
    ("cv2", "", "imwrite", _with_path(0, "filename", for_writing)),
    ("tokenizers", "Tokenizer", "save", _with_path(1, "path", for_writing)),
    ("pyarrow.parquet.core", "ParquetWriter", "__init__", _with_path(1, "where", for_writing)),
)


def _change_native(owner: str, name: str, change: Any, module: Any) -> None:
    with contextlib.suppress(AttributeError):  # another version of the library
        around(operator.attrgetter(owner)(module) if owner else module, name)(change)


class _Replaced:
    """Like the built-in function that it replaces, it doesn't become a method when a class keeps it."""

    def __init__(self, real: Any, change: Any, module: str = "os") -> None:
        self._call = functools.partial(change, real)
        functools.update_wrapper(self, real)
        self.__module__ = module  # where pickle looks for it

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])


def install() -> None:
    changes = {
        "open": _open_descriptor,
        "mkdir": _make_folder,
        "symlink": _symlink,
        "link": _link,
        "listdir": _list,
        "scandir": _scan,
        **dict.fromkeys(("stat", "access", "chdir", "listxattr", "getxattr"), functools.partial(_look, True)),
        **dict.fromkeys(("lstat", "readlink"), functools.partial(_look, False)),
        **dict.fromkeys(("chmod", "utime", "truncate", "setxattr"), _change),
        **dict.fromkeys(("remove", "unlink", "rmdir"), _remove),
        **dict.fromkeys(("rename", "replace"), _move),
    }
    for name, change in changes.items():
        if real := getattr(os, name, None):
            setattr(os, name, replaced := _Replaced(real, change))
            for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                if real in abilities:
                    abilities.add(replaced)
    builtins.open = io.open = _Replaced(io.open, _open, "io")
    # In Python 3.10, pathlib keeps the functions that it found, and a .pth file may have imported it already.
    if accessor := getattr(sys.modules.get("pathlib"), "_NormalAccessor", None):
        for name in changes.keys() & vars(accessor).keys():
            setattr(accessor, name, io.open if name == "open" else getattr(os, name))
    for module, owner, name, change in _NATIVE:
        after_import(module, functools.partial(_change_native, owner, name, change))
    scratch.at_first_invention.append(_withdraw_open_files)
    # Temporary files are often read by native code, so they are real, and go when the run ends.
    os.environ["TMPDIR"] = os.path.join(scratch.FOLDER, "tmp")
    os.makedirs(os.environ["TMPDIR"], exist_ok=True)
