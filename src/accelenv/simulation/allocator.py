"""A model of torch's caching allocator for CUDA, on one stream. The sizes are those of CUDACachingAllocator.cpp."""

from __future__ import annotations

import bisect
import re
from dataclasses import dataclass

_MIB = 1 << 20
_BLOCK = 512  # every request is rounded up to a multiple of this
_LARGEST_SMALL, _SMALL_SEGMENT = _MIB, 2 * _MIB
_LARGEST_SHARED, _SHARED_SEGMENT = 10 * _MIB, 20 * _MIB  # larger requests get a segment of their own
_OWN_SEGMENT_STEP = 2 * _MIB
_ADDRESS_SPACE = 1 << 62  # of an expandable segment


def _rounded(size: int, step: int) -> int:
    return size + -size % step


@dataclass(eq=False, slots=True)
class Block:
    address: int
    size: int
    is_small: bool
    before: Block | None = None  # its neighbours in the segment
    after: Block | None = None
    is_free: bool = True


class Allocator:
    """`limit` is what the driver can give. Past it, the cache is freed; if that isn't enough, `reserved` exceeds it."""

    def __init__(self, limit: float, settings: str = "") -> None:
        self.limit = limit
        self.allocated = self.reserved = 0
        self._pools: dict[bool, list[tuple[int, int, Block]]] = {True: [], False: []}  # free blocks, smallest first
        self._next_address = 0
        self._is_expandable = bool(re.search(r"expandable_segments: *True", settings))
        largest = re.search(r"max_split_size_mb: *([0-9]{1,12})", settings)
        self._largest_split = int(largest[1]) * _MIB if largest else _ADDRESS_SPACE
        # For each mapped page of the expandable segments, how many blocks use it.
        self._pages: dict[bool, dict[int, int]] = {True: {}, False: {}}

    def allocate(self, size: int) -> Block:
        size = _rounded(size, _BLOCK)
        is_small = size <= _LARGEST_SMALL
        block = self._best_fit(size, is_small) or self._new_segment(size, is_small)
        left = block.size - size
        if left >= _BLOCK if is_small or self._is_expandable else left > _LARGEST_SMALL and size < self._largest_split:
            rest = Block(block.address + size, left, is_small, block, block.after)
            if block.after:
                block.after.before = rest
            block.size, block.after = size, rest
            self._cache(rest)
        block.is_free = False
        self.allocated += block.size
        if self._is_expandable:
            self._use_pages(block, 1)
        return block

    def free(self, block: Block) -> None:
        self.allocated -= block.size
        if self._is_expandable:
            self._use_pages(block, -1)
        block.is_free = True
        if (before := block.before) and before.is_free:
            self._uncache(before)
            block.address, block.size, block.before = before.address, before.size + block.size, before.before
            if block.before:
                block.before.after = block
        if (after := block.after) and after.is_free:
            self._uncache(after)
            block.size, block.after = block.size + after.size, after.after
            if block.after:
                block.after.before = block
        self._cache(block)

    def empty_cache(self) -> None:
        """Give back what the driver can take: whole segments, or the unused pages of expandable ones."""
        for is_small, pool in self._pools.items():
            if self._is_expandable:
                used = {page: users for page, users in self._pages[is_small].items() if users}
                self.reserved -= (len(self._pages[is_small]) - len(used)) * _page_size(is_small)
                self._pages[is_small] = used
            else:
                self.reserved -= sum(size for size, _, block in pool if not (block.before or block.after))
                pool[:] = [each for each in pool if each[2].before or each[2].after]

    def _best_fit(self, size: int, is_small: bool) -> Block | None:
        pool = self._pools[is_small]
        index = bisect.bisect_left(pool, (size,))
        if index == len(pool):
            return None
        found = pool[index][0]
        is_too_large = found >= (self._largest_split if size < self._largest_split else size + _SHARED_SEGMENT)
        return None if is_too_large and not self._is_expandable else pool.pop(index)[2]

    def _new_segment(self, size: int, is_small: bool) -> Block:
        if self._is_expandable:
            return Block(0, _ADDRESS_SPACE, is_small)
        size = _page_size(is_small) if size < _LARGEST_SHARED else _rounded(size, _OWN_SEGMENT_STEP)
        if self.reserved + size > self.limit:
            self.empty_cache()
        self.reserved += size
        self._next_address += size
        return Block(self._next_address - size, size, is_small)

    def _use_pages(self, block: Block, change: int) -> None:
        pages, size = self._pages[block.is_small], _page_size(block.is_small)
        mapped = len(pages)
        for page in range(block.address // size, (block.address + block.size - 1) // size + 1):
            pages[page] = pages.get(page, 0) + change
        self.reserved += (len(pages) - mapped) * size
        if len(pages) > mapped and self.reserved > self.limit:
            self.empty_cache()

    def _cache(self, block: Block) -> None:
        bisect.insort(self._pools[block.is_small], (block.size, block.address, block))

    def _uncache(self, block: Block) -> None:
        pool = self._pools[block.is_small]
        del pool[bisect.bisect_left(pool, (block.size, block.address))]


def _page_size(is_small: bool) -> int:
    return _SMALL_SEGMENT if is_small else _SHARED_SEGMENT
