"""What the dynamic linker would read of a shared object: its libraries, and the symbols it needs and defines.

The file is mapped, and symbols are looked up in its own hash table, so a library of a gigabyte costs a few pages.
Only 64-bit little-endian files are read, which covers every platform that the frameworks have.
"""

from __future__ import annotations

import functools
import mmap
import os
import struct
from collections.abc import Iterator

_MAGIC = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<18xH12xQQ8xH2xHH")  # machine, the two tables' offsets and lengths, the section of names
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # kind, offset, address, size
_SECTION = struct.Struct("<I20xQQ24x")  # name, offset, size
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section (0 if it is undefined)
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RPATH, _DT_RUNPATH, _DT_GNU_HASH = 1, 4, 5, 6, 15, 29, 0x6FFFFEF5
_STB_GLOBAL = 1
_MACHINES = {62: "x86_64", 183: "aarch64"}
# What reading a truncated or damaged file raises.
DAMAGE = (struct.error, LookupError, ValueError, OverflowError, ZeroDivisionError)


def read(path: str) -> SharedObject | None:
    """None for a file that is absent, damaged or of another kind."""
    try:
        with open(path, "rb", buffering=0) as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return SharedObject(path, data) if data[: len(_MAGIC)] == _MAGIC else None
    except (OSError, *DAMAGE):
        return None


class SharedObject:
    """Each one holds a file descriptor for as long as it lives, so don't keep hundreds."""

    def __init__(self, path: str, data: mmap.mmap) -> None:
        self.path, self._data = path, data
        machine, table, _, count, _, _ = _HEADER.unpack_from(data)
        self.machine = _MACHINES.get(machine, "")
        self._segments = list(_SEGMENT.iter_unpack(data[table : table + count * _SEGMENT.size]))
        start, size = {kind: (start, size) for kind, start, _, size in self._segments}[_PT_DYNAMIC]
        entries = list(struct.iter_unpack("<qQ", data[start : start + size]))
        entries = entries[: [tag for tag, _ in entries].index(0)]
        self._tags = dict(entries)
        self._strings = self._table(_DT_STRTAB)
        self.has_runpath = _DT_RUNPATH in self._tags
        self.needed = [os.fsdecode(self._string(value)) for tag, value in entries if tag == _DT_NEEDED]

    def search_path(self) -> list[str]:
        """The folders of its RUNPATH, or else of its RPATH."""
        place = self._tags.get(_DT_RUNPATH, self._tags.get(_DT_RPATH))
        folders, origin = "" if place is None else os.fsdecode(self._string(place)), os.path.dirname(self.path)
        return [each.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for each in folders.split(":") if each]

    def undefined(self) -> list[bytes]:
        """The symbols that another library must supply. Weak ones are left out, because it loads without them."""
        # A GNU hash table leaves out the undefined symbols, which come first. The older kind counts all symbols.
        count = self._word(self._table(_DT_GNU_HASH if _DT_GNU_HASH in self._tags else _DT_HASH) + 4)
        start = self._table(_DT_SYMTAB)
        symbols = _SYMBOL.iter_unpack(self._data[start : start + count * _SYMBOL.size])
        return [self._string(name) for name, info, section in symbols if not section and info >> 4 == _STB_GLOBAL]

    def defines(self, symbol: bytes) -> bool:
        start = self._table(_DT_SYMTAB)
        for index in self._gnu_chain(symbol) if _DT_GNU_HASH in self._tags else self._every_index():
            name, _, section = _SYMBOL.unpack_from(self._data, start + index * _SYMBOL.size)
            if section and self._string(name) == symbol:
                return True
        return False

    def has_constant(self, text: bytes) -> bool:
        """Whether the text is in .rodata, where compilers put string literals."""
        _, _, table, _, count, names = _HEADER.unpack_from(self._data)
        sections = list(_SECTION.iter_unpack(self._data[table : table + count * _SECTION.size]))
        for name, start, size in sections:
            place = sections[names][1] + name
            if self._data[place : place + 8] == b".rodata\0":
                return self._data.find(text, start, start + size) >= 0
        return False

    def _gnu_chain(self, symbol: bytes) -> Iterator[int]:
        """The indexes of the symbols that have this one's hash."""
        table, wanted = self._table(_DT_GNU_HASH), _gnu_hash(symbol)
        bucket_count, first_hashed, filter_words = struct.unpack_from("<III", self._data, table)
        buckets = table + 16 + 8 * filter_words
        index = self._word(buckets + 4 * (wanted % bucket_count))
        while index:
            found = self._word(buckets + 4 * (bucket_count + index - first_hashed))
            if found | 1 == wanted | 1:
                yield index
            index = 0 if found & 1 else index + 1  # the lowest bit marks the end of a chain

    def _every_index(self) -> range:
        """For the rare file that has only the older kind of hash table."""
        return range(self._word(self._table(_DT_HASH) + 4))

    def _table(self, tag: int) -> int:
        """Where in the file a table is. The dynamic section gives its address in memory."""
        address = self._tags[tag]
        for kind, offset, start, size in self._segments:
            if kind == _PT_LOAD and start <= address < start + size:
                return int(offset + address - start)
        raise LookupError(tag)

    def _word(self, offset: int) -> int:
        return int(struct.unpack_from("<I", self._data, offset)[0])

    def _string(self, index: int) -> bytes:
        start = self._strings + index
        return self._data[start : self._data.find(b"\0", start)]


@functools.lru_cache(maxsize=1024)  # a symbol is looked up in several libraries
def _gnu_hash(symbol: bytes) -> int:
    value = 5381
    for byte in symbol:
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value
