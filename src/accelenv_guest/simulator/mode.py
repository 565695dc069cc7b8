"""The one TorchFunctionMode, through which every call of torch passes on its way to a handler.

A handler runs with the mode off, so it sees tensors as what they are: on the CPU.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils._device

from accelenv_guest.hooks import around, returning
from accelenv_guest.simulator.calls import Arguments, Handler, Keywords, compute
from accelenv_guest.simulator.machine import thread

_push, _pop = torch._C._push_on_torch_function_stack, torch._C._pop_torch_function_stack
is_active: Callable[[], bool] = torch._C._is_torch_function_mode_enabled

_BY_NAME: dict[tuple[str, bool], Handler] = {}
_WRAPPERS: dict[str, list[Callable[[Handler], Handler]]] = {}
_NO_KEYWORDS: Keywords = {}
# Nothing in these depends on the place, and they are called often.
_UNCHECKED = frozenset(
    """size dim ndimension numel nelement stride storage_offset element_size item tolist data_ptr untyped_storage
    is_contiguous is_floating_point is_complex requires_grad_ retain_grad result_type copy_ _foreach_copy_ __len__
    __bool__ __int__ __float__ __index__ __hash__ __dir__ __dlpack__ _has_compatible_shallow_copy_type _set_grad_enabled
    _record_function_enter_new _record_function_exit _record_function_exit._RecordFunction""".split()  # noqa: SIM905
)


def handles(*names: str, python: bool = False) -> Callable[[Handler], Handler]:
    """For torch's C functions of these names, or its `python` ones. A property is `name.get` and `name.set`."""

    def register(handler: Handler) -> Handler:
        _BY_NAME.update({(name, python): handler for name in names})
        return handler

    return register


def wrap_handlers(names: str, wrapper: Callable[[Handler], Handler]) -> None:
    for name in names.split():
        _WRAPPERS.setdefault(name, []).append(wrapper)


def unchecked(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    return func(*args, **kwargs)


class _Handlers(dict[Any, Handler]):
    def __missing__(self, func: Any) -> Handler:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__", "__delete__"):
            handler = _BY_NAME.get((f"{getattr(func.__self__, '__name__', '')}.{name.strip('_')}", False), unchecked)
        elif name in _UNCHECKED:
            handler = unchecked
        elif isinstance(func, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
            handler = _BY_NAME.get((getattr(func, "_qualified_op_name", ""), False), compute)
        elif isinstance(func, types.FunctionType):
            handler = _BY_NAME.get((name, True), _enter_python)
        else:
            handler = _by_name(name)
        self[func] = handler
        return handler


@functools.cache
def _by_name(name: str) -> Handler:
    handler = _BY_NAME.get((name, False), compute)
    for wrapper in _WRAPPERS.get(name, ()):
        handler = wrapper(handler)
    return handler


_handlers = _Handlers()


class Simulator(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None) -> Any:
        handler = _handlers[func]
        if handler is _enter_python and any(kind is not torch.Tensor for kind in types):
            handler = _by_name(func.__name__)  # a subclass must see the call that the program made
        return handler(func, args, kwargs or _NO_KEYWORDS)


MODE = Simulator()


def _enter_python(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Runs a function of torch that is written in Python with the mode on, so that the rules see its operators."""
    outer = thread.reentered
    if outer is func:  # it asked for the mode by a way that the copy doesn't cut
        return _by_name(func.__name__)(func, args, kwargs)
    thread.reentered = func
    try:
        return run_inside(func, args, kwargs)
    finally:
        thread.reentered = outer


def run_inside(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    _push(MODE)
    try:
        return _without_dispatch(func)(*args, **kwargs)
    finally:
        _pop()


class _Globals(dict[str, Any]):
    """A module's globals, as they are at each use, but for the names that are set here."""

    def __init__(self, module: dict[str, Any]) -> None:
        names = (f"has_torch_function{ending}" for ending in ("", "_unary", "_variadic"))
        super().__init__(dict.fromkeys(names, returning(False)))
        self.update({name: module[name] for name in ("__name__", "__package__", "__spec__") if name in module})
        self.module = module

    def __missing__(self, name: str) -> Any:
        return self.module[name]


@functools.cache
def _without_dispatch(func: Any) -> Any:
    """A copy that doesn't begin by handing itself to the mode again."""
    copy = types.FunctionType(func.__code__, _Globals(func.__globals__), None, func.__defaults__, func.__closure__)
    copy.__kwdefaults__ = func.__kwdefaults__
    return copy


@contextlib.contextmanager
def switched_on() -> Iterator[None]:
    """For the program's own code, when a handler comes to call it."""
    if is_active():
        yield
        return
    _push(MODE)
    try:
        yield
    finally:
        _pop()


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Takes the mode from the bottom of the stack, and puts it back there."""
    modes = [_pop() for _ in range(torch._C._len_torch_function_stack())]
    was_on = any(mode is MODE for mode in modes)
    _restack([mode for mode in modes if mode is not MODE])
    try:
        yield
    finally:
        if was_on:
            _put_at_bottom()


def _put_at_bottom() -> None:
    _restack([*(_pop() for _ in range(torch._C._len_torch_function_stack())), MODE])


def _restack(top_first: list[Any]) -> None:
    for mode in reversed(top_first):
        _push(mode)


def install() -> None:
    _put_at_bottom()

    @around(threading.Thread, "_bootstrap_inner")
    def _(start: Any, self: Any) -> None:
        _push(MODE)  # modes are per thread
        try:
            start(self)
        finally:
            while torch._C._len_torch_function_stack():
                _pop()

    # The default device is a mode that wants the bottom too, and ours must see the device that it adds.
    for name in ("__enter__", "__exit__"):

        @around(torch.utils._device.DeviceContext, name)
        def _(method: Any, *args: Any) -> Any:
            with suspended():
                return method(*args)
