"""The dispatch mode that stands in for the kernels. It lies below all other modes, so they see every operator."""

from __future__ import annotations

import functools
import threading
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from accelenv_guest.hooks import around
from accelenv_guest.simulator.calls import Arguments, Keywords
from accelenv_guest.simulator.faults import cannot_simulate
from accelenv_guest.simulator.rules import assertions
from accelenv_guest.simulator.rules.declarations import named_arguments
from accelenv_guest.simulator.shapes import decisions, inventing, keeping, planning, values
from accelenv_guest.simulator.tags import storage_of, tensors_in

_IMPLICIT = torch._C.DispatchKey.CompositeImplicitAutograd
_NO_DISPATCH = torch._C._disabled_torch_dispatch_impl
_TRACING_MODES = tuple(torch._C._TorchDispatchModeKey.__members__.values())
_READS_NO_VALUES = ("set_", "_unsafe_view", "lift_fresh", "is_same_size", "is_pinned", "record_stream", "wait_tensor")
_TAKES_ONLY_THE_SHAPE = """empty_like zeros_like ones_like full_like rand_like randn_like randint_like new_empty
    new_empty_strided new_zeros new_ones new_full"""
_OVERWRITES = ("copy_", "fill_", "zero_", "normal_", "uniform_")


class _Traits(NamedTuple):
    passes: bool  # it is run as it is
    is_composite: bool
    written: tuple[str, ...]  # the names of the arguments that it changes
    reads_operands: bool


@functools.cache
def _traits(operator: Any) -> _Traits:
    if not isinstance(operator, torch._ops.OpOverload):
        return _Traits(True, False, (), True)
    name, has_kernel = operator._opname, torch._C._dispatch_has_kernel_for_dispatch_key
    is_known = torch._C._dispatch_has_kernel(operator.name())
    is_composite = is_known and has_kernel(operator.name(), _IMPLICIT) and not has_kernel(operator.name(), "CPU")
    is_view = operator.is_view or (torch.Tag.inplace_view in operator.tags and not name.startswith("resize"))
    passes = not is_known or is_view or name in _READS_NO_VALUES or operator.namespace in ("profiler", "c10d")
    written = tuple(each.name for each in operator._schema.arguments if each.alias_info and each.alias_info.is_write)
    if name in ("native_batch_norm", "_native_batch_norm_legit"):  # the first doesn't declare it
        written = ("running_mean", "running_var")
    return _Traits(passes, is_composite, written, name not in _TAKES_ONLY_THE_SHAPE.split())


class _ShapesOnly(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # to skip Dynamo, torch would import it, which takes seconds

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(torch._C._get_dispatch_mode(key) is not None for key in _TRACING_MODES):
            return operator(*args, **kwargs)  # a compiler or DTensor is working on fake tensors
        if types and any(each is not torch.Tensor and each.__torch_dispatch__ is not _NO_DISPATCH for each in types):
            return NotImplemented  # a wrapper such as DTensor comes back with the tensors inside it
        traits = _traits(operator)
        with torch._C.DisableTorchFunction():
            if traits.is_composite or operator.namespace in ("fsdp", "_c10d_functional", "_dtensor"):
                return _in_parts(operator, traits, args, kwargs)
            return operator(*args, **kwargs) if traits.passes else _run(operator, traits, args, kwargs)


MODE = _ShapesOnly()


def _in_parts(operator: Any, traits: _Traits, args: Arguments, kwargs: Keywords) -> Any:
    """Run an operator that only calls others, and stand in for those."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    keys = (_IMPLICIT, torch._C.DispatchKey.CPU, torch._C.DispatchKey.CompositeExplicitAutograd)
    key = next((key for key in keys if has_kernel(operator.name(), key)), None)
    if key is None or any(each.is_meta for each in tensors_in(args) if not traits.is_composite):
        return operator(*args, **kwargs)
    torch._C._push_on_torch_dispatch_stack(MODE)
    try:
        return operator._op_dk(key, *args, **kwargs)
    finally:
        torch._C._pop_torch_dispatch_stack(None)


def _run(operator: Any, traits: _Traits, args: Arguments, kwargs: Keywords) -> Any:
    operands = list(tensors_in((args, kwargs)))
    device = kwargs.get("device")
    reads_meta = (traits.reads_operands or device is None) and any(each.is_meta for each in operands)
    if reads_meta or (device is not None and device.type == "meta"):
        return operator(*args, **kwargs)
    if any(each.layout is not torch.strided or each.is_nested or each.is_quantized for each in operands):
        return _run_unusual(operator, args, kwargs, operands)
    storages = [storage_of(each) for each in operands] if traits.reads_operands else []
    if any(each._invented for each in storages):
        return _run_on_invented(operator, traits, args, kwargs, any(each._hollow for each in storages))
    if keeping.is_too_costly(operator, args, kwargs, operands, traits.reads_operands):
        return _skip(operator, traits, args, kwargs)
    return operator(*args, **kwargs)


def _run_unusual(operator: Any, args: Arguments, kwargs: Keywords, operands: list[Any]) -> Any:
    if any(map(values.is_hollow, operands)):
        cannot_simulate(f"{operator._opname} of a sparse, nested or quantized tensor under --shapes-only")
    result = operator(*args, **kwargs)
    if any(map(values.is_invented, operands)):
        for storage in filter(None, map(storage_of, tensors_in(result))):
            values.mark_invented(storage)
    return result


def _run_on_invented(operator: Any, traits: _Traits, args: Arguments, kwargs: Keywords, any_hollow: bool) -> Any:
    name = operator._opname
    if name == "_local_scalar_dense":
        return decisions.read(args[0], operator)
    if name == "_amp_foreach_non_finite_check_and_unscale_":
        return None  # no gradient overflows, so a loss scaler takes the step
    if name in ("_assert_async", "_linalg_check_errors"):
        return None
    if name in ("equal", "allclose"):
        decisions.note("branch")
        if any_hollow:  # libraries compare weights to learn whether they are tied
            return name == "allclose" or (args[0].shape == args[1].shape and args[0].data_ptr() == args[1].data_ptr())
        return operator(*args, **kwargs)
    if name in ("resize_", "resize_as_") and any_hollow:
        return _resize(args[0], args[1] if name == "resize_" else args[1].shape)
    largest = decisions.largest_result(operator, args, kwargs)
    operands = list(tensors_in((args, kwargs)))
    if any_hollow or largest is not None or keeping.is_too_costly(operator, args, kwargs, operands, True):
        return _skip(operator, traits, args, kwargs, largest)
    try:
        result = operator(*args, **kwargs)
    except (RuntimeError, IndexError) as error:
        if not (assertions.is_about_values(error) or isinstance(error, torch.linalg.LinAlgError)):
            raise
        return _skip(operator, traits, args, kwargs)  # it raises again if real values are to blame
    for tensor in (*tensors_in(result), *_written(operator, traits, args, kwargs)):
        values.mark_invented(storage_of(tensor))
        if tensor.is_floating_point() and tensor.element_size() > 1 and 0 not in tensor.stride():
            tensor.nan_to_num_(0.75, 1, float("-inf"))
    return result


def _skip(operator: Any, traits: _Traits, args: Arguments, kwargs: Keywords, planned: Any = None) -> Any:
    """Give the operator's results without running it."""
    name = operator._opname
    assertions.require_good_values(operator, args, kwargs, values.is_invented)
    if planned is None and not (name.startswith(("_foreach", "_fused")) and not operator._schema.returns):
        try:
            planned = planning.plan(operator, args, kwargs)
        except RuntimeError as error:
            if not planning.needs_values(error):
                raise
            cannot_simulate(
                f"{operator.name()} under --shapes-only: torch can't tell its result's shape without values"
            )
    for tensor in _written(operator, traits, args, kwargs):
        storage = storage_of(tensor)
        if storage._hollow:
            continue
        # A small part of a large tensor on the CPU can be written, and the rest keeps its values.
        is_part_of_data = not (keeping.is_large(tensor) or keeping.is_on_device(tensor))
        values.mark_invented(storage, hollow=storage.nbytes() > values.SMALL_BYTES and not is_part_of_data)
        if not storage._hollow and (name in _OVERWRITES or "out" in kwargs):
            inventing.fill(tensor)
    return inventing.results(planned, operator, args, kwargs)


def _written(operator: Any, traits: _Traits, args: Arguments, kwargs: Keywords) -> list[Any]:
    if not traits.written:
        return []
    given = named_arguments(operator, args, kwargs)
    return list(tensors_in([given.get(name) for name in traits.written]))


def _resize(tensor: Any, size: Any) -> Any:
    layout, storage, start = planning.dense(size, tensor.dtype), storage_of(tensor), tensor.storage_offset()
    if start * tensor.element_size() + layout.nbytes > storage.nbytes():
        tag, storage, start = storage._simulated, values.hollow_storage(layout.nbytes), 0
        storage._simulated = tag
    return tensor.set_(storage, start, layout.size, layout.stride)


def _put_at_bottom() -> None:
    above = [torch._C._pop_torch_dispatch_stack(None) for _ in range(torch._C._len_torch_dispatch_stack())]
    for mode in (MODE, *reversed(above)):
        torch._C._push_on_torch_dispatch_stack(mode)


def install() -> None:
    _put_at_bottom()

    @around(threading.Thread, "_bootstrap_inner")
    def _(start: Any, self: Any) -> None:
        _put_at_bottom()  # modes are per thread
        try:
            start(self)
        finally:
            modes = [torch._C._pop_torch_dispatch_stack(None) for _ in range(torch._C._len_torch_dispatch_stack())]
            for mode in reversed(modes):
                if mode is not MODE:
                    torch._C._push_on_torch_dispatch_stack(mode)
