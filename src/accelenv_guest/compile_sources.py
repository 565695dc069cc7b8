"""Gives each file in a NUL-separated list valid bytecode: `python compile_sources.py LIST`.

compileall would give a syntax error (templates, Python 2 samples) and a full disk the same status. It would also
recompile most of the bytecode that conda ships, which Python rejects only because packing moved the sources'
times by a second.
"""

from __future__ import annotations

import gc
import os
import py_compile
import struct
import sys
from importlib.util import MAGIC_NUMBER, cache_from_source, source_hash

_HEADER = struct.Struct("<4sIII")  # magic, flags, then the source's time and size, or its hash
_CHECKED_BY_HASH = 0b11


def _wanted_header(path: str, status: os.stat_result) -> bytes:
    if os.environ.get("SOURCE_DATE_EPOCH"):  # as py_compile does, for files whose times will be rewritten
        with open(path, "rb") as source:
            return MAGIC_NUMBER + struct.pack("<I", _CHECKED_BY_HASH) + source_hash(source.read())
    return _HEADER.pack(MAGIC_NUMBER, 0, int(status.st_mtime) & 0xFFFFFFFF, status.st_size)


def _reuse_bytecode(path: str) -> bool:
    cached, status = cache_from_source(path), os.stat(path)
    try:
        with open(cached, "rb") as file:
            header = file.read(_HEADER.size)
            wanted = _wanted_header(path, status)
            if header == wanted:
                return True
            magic, flags, time, size = _HEADER.unpack(header)
            if (magic, flags, size) != (MAGIC_NUMBER, 0, status.st_size) or abs(time - int(status.st_mtime)) > 1:
                return False
            code = file.read()
    except (OSError, struct.error):
        return False
    draft = f"{cached}.{os.getpid()}"  # it is a hard link into the cache, and a program may be reading it
    with open(draft, "wb") as renewed:
        renewed.write(wanted + code)
    os.replace(draft, cached)
    return True


def main() -> None:
    gc.disable()
    with open(sys.argv[1], "rb") as listing:
        paths = [os.fsdecode(path) for path in listing.read().split(b"\0")]
    for path in paths:
        try:
            if not _reuse_bytecode(path):
                py_compile.compile(path, doraise=True)
        except py_compile.PyCompileError:
            pass
        except OSError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
