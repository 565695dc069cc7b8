"""Records each error that nobody caught, and what it ended. The host matches these with the faults and limits.

A fault that matches none of them was caught. This module imports no torch: a child's error can end a parent that
never imports it.
"""

from __future__ import annotations

import atexit
import contextlib
import dis
import gc
import os
import re
import sys
from collections.abc import Iterator
from types import TracebackType
from typing import Any

from accelenv_guest.hooks import after_import, around
from accelenv_guest.simulator import frames, journal, settings, tracebacks
from accelenv_guest.simulator.explanation import explanation

LIMIT = "accelenv can't simulate"

_KIND = settings.current().device
# These errors mean that a call bypassed the simulator, and looked for a real driver.
_SLIPPED_THROUGH = (
    r"(?i)Found no NVIDIA driver|CUDA driver version is insufficient|Cannot get CUDA generator|0 active drivers"
    rf"|not linked with support for {_KIND} devices|Torch not compiled with {_KIND} enabled"
    rf"|Cannot initialize {_KIND} without|'torch\._C' has no attribute '_({_KIND}|accelerator)\w*'"
    rf"|Tried to instantiate dummy base class|with arguments from the '{_KIND}' backend\. This could"
    r"|cudaErrorInsufficientDriver|CudaSupportError"
)
# These mean that a library's compiled code wants a real GPU, or the libraries that come with one.
_OWN_KERNEL = (
    r"(?i)lib(cuda|cudart|cublas\w*|cudnn\w*|nvrtc|torch_cuda|c10_cuda)\.so[.\d]*: cannot open shared object"
    r"|No operator found for `|not available in CPU-only version of bitsandbytes"
)
# An extension sees every tensor on the CPU. This is what it then says.
_WANTS_DEVICE = r"(?i)must be (a |on )(the )?(CUDA|GPU)|is_cuda\(\)|not implemented on (the )?CPU|only supports? CUDA"
_seen: set[tuple[Any, ...]] = set()


def chain_of(error: BaseException | None) -> list[BaseException]:
    """List an error and the errors that led to it. Libraries often catch ours and raise one of their own."""
    chain: list[BaseException] = []
    while error is not None and not any(error is each for each in chain):
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def text_of(error: BaseException) -> str:
    texts = []
    for each in chain_of(error):
        with contextlib.suppress(Exception):  # the program's own `__str__` can fail
            texts.append(str(each))
    return "\n".join(texts)


def limit_behind(error: BaseException) -> str | None:
    """If the error was caused by something that can't be simulated, return what that was."""
    text = text_of(error)
    if found := re.search(rf"{LIMIT} (.*?)\. This is a limit", text):
        return found[1]
    library = frames.library_of(step.tb_frame for step in _steps(error))
    if found := re.search(_SLIPPED_THROUGH, text):
        return f"a call {f'of {library} ' if library else ''}that went to the real driver ({found[0].strip()})"
    if re.search(_OWN_KERNEL, text) or (re.search(_WANTS_DEVICE, text) and _extension_got_device_tensors(error)):
        return own_kernel(library)
    return None


def own_kernel(library: str | None) -> str:
    return f"a GPU kernel of {library or 'an extension'}"


def _extension_got_device_tensors(error: BaseException) -> bool:
    """Whether compiled code raised the error, when it was called from a frame whose tensors are all on the device."""
    tags, steps = sys.modules.get("accelenv_guest.simulator.tags"), _innermost_first(error)
    if not (tags and steps) or frames.is_ours(steps[0].tb_frame.f_code.co_filename):
        return False
    frame = steps[0].tb_frame
    if dis.opname[frame.f_code.co_code[steps[0].tb_lasti]].startswith(("RAISE", "RERAISE")):
        return False
    places = {tags.place_of(each) for each in tags.tensors_in(list(frame.f_locals.values()))}
    return bool(places) and tags.CPU not in places


def record_limit(what: str, known_by: str | None = None) -> str:
    """Record a limit where there may be no torch, and return its message.

    An error is put down to the limit if its text has that message, or else `known_by`.
    """
    message = f"{LIMIT} {what}. This is a limit of the simulator, not a fault of the program."
    site = frames.users_site()
    if (key := (what, site)) not in _seen:
        _seen.add(key)
        found: dict[str, Any] = {"message": what, "at": frames.describe(site), "tensor": None, "fix": ""}
        catcher = "library" if frames.library_of(frames.stack()) not in (None, "pynvml") else "program"
        found |= {"raised": known_by or message, "caught_by": catcher, "caught_at": None, "number": -len(_seen)}
        journal.record(event="limit", id="cannot-simulate", **found, explanation=explanation(found), where="")
    return message


def _innermost_first(error: BaseException) -> list[TracebackType]:
    steps, step = [], error.__traceback__
    while step:
        steps.append(step)
        step = step.tb_next
    return steps[::-1]


def _users_line(error: BaseException) -> dict[str, Any] | None:
    own = (step for step in _steps(error) if frames.is_users[step.tb_frame.f_code.co_filename])
    return next((frames.describe_line(step.tb_frame.f_code.co_filename, step.tb_lineno) for step in own), None)


def _steps(error: BaseException) -> Iterator[TracebackType]:
    for each in chain_of(error):
        yield from _innermost_first(each)


def _number_of(error: BaseException) -> int | None:
    """The number of the fault or limit behind the error, if this process raised it. It is in the raising frame."""
    passed = (step.tb_frame for step in _steps(error))
    return next((each.f_locals.get("number") for each in passed if each.f_code.co_name == "_raise_recorded"), None)


def _lines_passed(error: BaseException, text: str) -> list[str]:
    """List each `file:line` of the error's tracebacks. One from another process arrives as text."""
    own = {f"{step.tb_frame.f_code.co_filename}:{step.tb_lineno}" for step in _steps(error)}
    return sorted(own.union(map(":".join, re.findall(r'File "(.*)", line (\d+)', text))))


def note(error: BaseException | None, ended: str | None = None, event: str = "uncaught") -> None:
    """Record that `error` ended a program, process, thread, task, callback or test."""
    if sys.is_finalizing() or not (journal.FILE and isinstance(error, Exception)):
        return
    if any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        for each in error.exceptions:  # type: ignore[attr-defined]
            note(each, ended, event)
        return
    text, test = text_of(error), journal.current_test()
    number, lines = _number_of(error), _lines_passed(error, text)
    if (key := (event, ended, test, number, type(error), *lines)) not in _seen:
        _seen.add(key)
        clues = {"number": number, "text": text, "lines": lines, "limit": limit_behind(error)}
        at = _users_line(error)
        told = explanation({"at": at, "tensor": None, "fix": ""})
        journal.record(event=event, ended=ended, test=test, at=at, explanation=told, **clues)


def _this_process() -> str:
    return "program" if journal.is_main_process() else "process"


def _note_crash() -> None:
    # Python keeps the error whichever excepthook is set. pytest and IPython put errors that they caught there too.
    error: Any = getattr(sys, "last_value", None)
    traceback = getattr(error, "__traceback__", None)
    if traceback and traceback.tb_frame.f_back is None:
        note(error, _this_process())


def _at_exit() -> None:
    _note_crash()
    # asyncio complains of a forgotten error when its task is freed, which for a global is too late to be recorded.
    asyncio = sys.modules.get("asyncio")
    if asyncio and any(each["event"] in ("fault", "limit") for each in journal.events):
        for each in gc.get_objects():
            if issubclass(type(each), asyncio.Future) and each._log_traceback:
                note(each._exception, "task")


def _exit_in_handler(leave: Any, *args: Any, **kwargs: Any) -> Any:
    """A handler that exits with a failure hasn't survived its error. Hydra and torch's `spawn` end in this way."""
    _note_crash()  # the caller may be the program's excepthook
    if any(status not in (None, 0) for status in (*args, *kwargs.values())):
        threading = sys.modules.get("threading")
        only_thread = leave.__name__ == "exit" and threading and threading.current_thread() != threading.main_thread()
        note(sys.exc_info()[1], "thread" if only_thread else _this_process(), "exited")
    return leave(*args, **kwargs)


def _watch_threads(threading: Any) -> None:
    # `threading.excepthook` won't do, because programs and pytest replace it.
    def watch(thread: Any) -> None:
        @around(thread, "_invoke_excepthook")
        def _(show: Any, *args: Any) -> None:
            note(sys.exc_info()[1], "thread")
            with tracebacks.hidden(chain_of(sys.exc_info()[1])):
                show(*args)

    @around(threading.Thread, "start")
    def _(start: Any, thread: Any) -> None:
        watch(thread)
        start(thread)


def _watch_processes(module: Any) -> None:
    @around(module.BaseProcess, "_bootstrap")
    def _(bootstrap: Any, process: Any, *args: Any, **kwargs: Any) -> Any:
        @around(process, "run")
        def _(run: Any) -> None:
            try:
                run()
            except Exception as error:
                note(error, "process")
                raise

        return bootstrap(process, *args, **kwargs)


# A pool stores a task's error. If the program never collects it, nobody has caught it.


def _collect(get: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return get(*args, **kwargs)
    except Exception as error:
        note(error, event="collected")
        raise


def _watch_futures(module: Any) -> None:
    around(module.Future, "result")(_collect)

    @around(module.Future, "set_exception")
    def _(store: Any, future: Any, exception: Any) -> None:
        note(exception, "task", "stored")
        store(future, exception)

    @around(module.Future, "exception")
    def _(get: Any, *args: Any, **kwargs: Any) -> Any:
        error = get(*args, **kwargs)
        if sys._getframe(2).f_globals is not vars(module):  # `wait` only looks whether there is one
            note(error, event="collected")
        return error


def _watch_pools(module: Any) -> None:
    for kind in (module.ApplyResult, module.MapResult, module.IMapIterator, module.IMapUnorderedIterator):

        @around(kind, "_set")
        def _(store: Any, result: Any, index: int, outcome: tuple[bool, Any]) -> None:
            # `map` passes on only the first of its errors.
            if not outcome[0] and getattr(result, "_success", True):
                note(outcome[1], "task", "collected" if getattr(result, "_error_callback", None) else "stored")
            store(result, index, outcome)

    for kind, name in ((module.ApplyResult, "get"), (module.IMapIterator, "next"), (module.IMapIterator, "__next__")):
        around(kind, name)(_collect)


def _watch_event_loops(module: Any) -> None:
    @around(module.BaseEventLoop, "call_exception_handler")
    def _(show: Any, loop: Any, context: dict[str, Any]) -> None:
        note(context.get("exception"), "task")
        show(loop, context)


def _watch_unittest(module: Any) -> None:
    @around(module.TestResult, "addError")
    def _(add: Any, result: Any, test: Any, err: Any) -> None:
        note(err[1], "test")
        add(result, test, err)

    @around(module.TestResult, "addSubTest")
    def _(add: Any, result: Any, test: Any, subtest: Any, err: Any) -> None:
        note(err and err[1], "test")
        add(result, test, subtest, err)


def install() -> None:
    if not journal.FILE:
        return
    journal.start()
    atexit.register(_at_exit)
    os.register_at_fork(after_in_child=_seen.clear)
    around(sys, "exit")(_exit_in_handler)
    around(os, "_exit")(_exit_in_handler)
    os._exit.__module__ = "os"  # where pickle looks for it

    @around(sys, "excepthook")
    def _(show: Any, kind: Any, error: BaseException, traceback: Any) -> None:
        # accelenv prints its own message for what can't be simulated. A traceback would suggest a bug in the program.
        if kind is None or kind.__name__ != "CannotSimulate":
            with tracebacks.hidden(chain_of(error)):
                show(kind, error, getattr(error, "__traceback__", None) or traceback)

    @around(sys, "unraisablehook")  # errors in atexit handlers and finalizers
    def _(show: Any, failure: Any) -> None:
        note(failure.exc_value, "callback")
        show(failure)

    after_import("traceback", tracebacks.hide_in_module)
    after_import("threading", _watch_threads)
    after_import("concurrent.futures._base", _watch_futures)
    after_import("asyncio.base_events", _watch_event_loops)
    after_import("unittest.result", _watch_unittest)
    for package in ("multiprocessing", "multiprocess"):  # the second is the copy that `datasets` uses
        after_import(f"{package}.process", _watch_processes)
        after_import(f"{package}.pool", _watch_pools)
