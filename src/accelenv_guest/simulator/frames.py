"""Finding the user's own line on the stack."""

from __future__ import annotations

import dis
import linecache
import os
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from accelenv_guest.hooks import after_import, around

# A place in the program: its code and an instruction's offset, which is cheaper to get than a line number.
Site = tuple[CodeType, int]

_GUEST = os.path.dirname(os.path.dirname(__file__))
_OURS = tuple(os.path.join(_GUEST, name) for name in ("simulator", "hooks.py"))
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep

# Code without a file is generated, unless it is the program of `python -c`. multiprocessing starts its children so.
_HAS_INLINE_PROGRAM = "-c" in sys.orig_argv and not any(each.startswith("from multiprocess") for each in sys.orig_argv)


def is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


class _IsUsers(dict[str, bool]):
    """Says whether a source file is the user's own, and not a library's. It remembers each answer."""

    def __missing__(self, path: str) -> bool:
        generated = path.startswith(("<frozen", "<eval_with_key")) or (path == "<string>" and not _HAS_INLINE_PROGRAM)
        self[path] = not (generated or is_installed(path) or path.startswith((*_OURS, _STANDARD_LIBRARY)))
        return self[path]


is_users = _IsUsers()


def is_ours(path: str) -> bool:
    return path.startswith(_OURS)


def library_of(innermost_first: Iterable[FrameType]) -> str | None:
    """Name the installed package, other than torch, that was running below the user's own line."""
    for frame in innermost_first:
        path, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
        if is_users[path]:
            break
        if is_installed(path) and package != "torch" and not is_ours(path):
            return package
    return None


def stack() -> Iterator[FrameType]:
    """Yield the frames of the stack, innermost first, leaving out the simulator's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not is_ours(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def users_site() -> Site | None:
    frame: FrameType | None = sys._getframe(2)
    while frame:
        if is_users[frame.f_code.co_filename]:
            return frame.f_code, frame.f_lasti
        frame = frame.f_back
    return None


def nearest_site() -> Site | None:
    """Find the user's line. If the whole program is an installed package, find the nearest line outside torch."""
    outside = (frame for frame in stack() if frame.f_globals.get("__name__", "").partition(".")[0] != "torch")
    return users_site() or _origin() or next(((frame.f_code, frame.f_lasti) for frame in outside), None)


def _origin() -> Site | None:
    """The user's line that started this thread or task, which has none of its own after `pool.submit(model, x)`."""
    for frame in stack():
        if frame.f_globals.get("__name__") in ("threading", "concurrent.futures.thread"):
            site: Site | None = getattr(frame.f_locals.get("self"), "_simulated_origin", None)
            if site:
                return site
    return None


def _remember_origin(method: Any, work: Any, *args: Any, **kwargs: Any) -> Any:
    work._simulated_origin = users_site()
    return method(work, *args, **kwargs)


def describe(site: Site | None) -> dict[str, Any] | None:
    if site is None:
        return None
    code, offset = site
    line = next((line for start, end, line in code.co_lines() if start <= offset < end and line), code.co_firstlineno)
    return describe_line(code.co_filename, line)


def describe_line(path: str, line: int) -> dict[str, Any]:
    return {"file": path, "line": line, "code": linecache.getline(path, line).strip()}


def result_is_dropped(frame: FrameType) -> bool:
    """Whether the call that `frame` is making is a statement whose result is thrown away."""
    steps = list(dis.get_instructions(frame.f_code))
    current = max(index for index, step in enumerate(steps) if step.offset <= frame.f_lasti)
    # Python 3.11 can make the call from its PRECALL.
    following = current + (2 if steps[current].opname == "PRECALL" else 1)
    return steps[following].opname == "POP_TOP"


def install() -> None:
    after_import("threading", lambda module: around(module.Thread, "start")(_remember_origin))
    after_import("concurrent.futures.thread", lambda module: around(module._WorkItem, "__init__")(_remember_origin))
