"""Finding, among many releases in order, the nearest that passes a test which is slow to make."""

from __future__ import annotations

from collections.abc import Callable, Sequence

_EVENLY_SPACED = 8  # further tries each way, for a name that only a few releases had


def nearest(start: int, directions: Sequence[int], count: int, passes: Callable[[int], bool]) -> int | None:
    """The position nearest to `start`, which fails. `directions` holds 1 for later ones and -1 for earlier."""
    room = {direction: count - 1 - start if direction > 0 else start for direction in directions}
    farthest = max(room.values())
    galloping = [2**power for power in range(farthest.bit_length() + 1)]
    even = [-(-farthest * step // _EVENLY_SPACED) for step in range(1, _EVENLY_SPACED)]
    failed = {start}
    for distance in (*galloping, *even):
        found = []
        for direction in directions:
            position = start + direction * min(distance, room[direction])
            if position not in failed and passes(position):
                before = (each for each in failed if (position - each) * direction > 0)
                found.append(boundary(min(before, key=lambda each: abs(position - each)), position, passes))
            else:
                failed.add(position)
        if found:
            return min(found, key=lambda each: abs(each - start))
    return None


def boundary(failing: int, passing: int, passes: Callable[[int], bool]) -> int:
    """Between the two, a position that passes and whose neighbour towards `failing` doesn't."""
    while abs(passing - failing) > 1:
        middle = (failing + passing) // 2
        failing, passing = (failing, middle) if passes(middle) else (middle, passing)
    return passing
