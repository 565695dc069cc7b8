"""Operators that check or move their operands in C++ before any kernel runs, where operators.py can't see it."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from accelenv_guest.hooks import around, replace, returning
from accelenv_guest.simulator.calls import Arguments, Keywords, compute, run_on
from accelenv_guest.simulator.faults import refuse
from accelenv_guest.simulator.machine import CPU, KIND, Place
from accelenv_guest.simulator.mode import handles
from accelenv_guest.simulator.tags import MIXED, common_place, mark, place_of, tensors_in


def argument(args: Arguments, kwargs: Keywords, position: int, name: str) -> Any:
    return args[position] if len(args) > position else kwargs.get(name)


def require_together(first: Any, others: Any, problem: str) -> Place:
    """Refuse the call unless `others` are where `first` is. The two places are formatted into `problem`."""
    place = place_of(first)
    for other in tensors_in(others):
        if (found := place_of(other)) is not place:
            refuse("device-mismatch", RuntimeError(problem.format(place, found)), first if place is CPU else other)
            return found if place is CPU else place
    return place


class RecurrentCall(NamedTuple):
    """The arguments of `torch.lstm` and its relatives, which come one place later for a packed sequence."""

    packed: bool
    hidden: Any
    weights: Any
    training: bool

    @classmethod
    def of(cls, args: Arguments) -> RecurrentCall | None:
        if len(args) != 9:
            return None
        if isinstance(args[3], (list, tuple)):
            return cls(True, args[2], args[3], args[7])
        return cls(False, args[1], args[2], args[6])


@handles("lstm", "gru", "rnn_tanh", "rnn_relu")
def _recurrent(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    if not (call := RecurrentCall.of(args)):
        return compute(func, args, kwargs)
    packed, hidden, weights, training = call
    if packed and place_of(args[1]) is not CPU:
        error = RuntimeError(f"batch_sizes tensor should be on CPU, but got {place_of(args[1])}")
        refuse("lengths-on-device", error, args[1], "Move a PackedSequence with its own `.to()`.")
    problem = "Input and {0} tensors are not at the same device, found input tensor at {{}} and {0} tensor at {{}}"
    found = [
        require_together(args[0], hidden, problem.format("hidden")),
        require_together(args[0], weights, problem.format("parameter")),
    ]
    place = next((each for each in found if each is not CPU), CPU)
    if place is CPU:
        return mark(func(*args), CPU)
    result = run_on(place, func, args, kwargs)
    if KIND == "cuda" and not training and torch.backends.cudnn.enabled:
        for output in result:
            if output.grad_fn is not None:
                output.grad_fn.register_prehook(_refuse_backward_in_eval)
    return result


def _refuse_backward_in_eval(gradients: Any) -> None:
    fix = "Call `model.train()` again after validation, or switch cuDNN off with `torch.backends.cudnn.flags()`."
    refuse("rnn-backward-in-eval", RuntimeError("cudnn RNN backward can only be called in training mode"), fix=fix)


@handles("_pack_padded_sequence")
def _pack(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    if (place := place_of(args[1])) is not CPU:
        problem = f"'lengths' argument should be a 1D CPU int64 tensor, but got {args[1].ndim}D {place} Long tensor"
        refuse(
            "lengths-on-device", RuntimeError(problem), args[1], "The lengths stay on the CPU: pass `lengths.cpu()`."
        )
    return _pad(func, args, kwargs)


@handles("_pad_packed_sequence")
def _pad(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    data, sizes = func(*args, **kwargs)
    return mark(data, place_of(args[0])), mark(sizes, CPU)


@handles("pad_sequence", "ctc_loss")
def _follows_first(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """These operators copy their other operands to the device of the first."""
    place = place_of(next(tensors_in((args, kwargs))))
    if place is CPU:
        return mark(func(*args, **kwargs), CPU)
    if common_place((*args, *kwargs.values())) is not MIXED:
        return compute(func, args, kwargs)
    # Copy the operands too, and then treat this as a call whose operands are in one place.
    moved = [_brought(each, place) for each in args]
    return compute(func, tuple(moved), kwargs)


def _brought(value: Any, place: Place) -> Any:
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(_brought(each, place) for each in value)
    return mark(value.clone(), place) if isinstance(value, torch.Tensor) and place_of(value) is not place else value


@handles("__setitem__")
def _assign(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """An assignment moves its indices to the target's device, whichever operator then carries it out."""
    target, index, value = args
    if common_place((target, index)) is MIXED:
        index = _brought(index, place_of(target))
    return compute(func, (target, index, value), kwargs)


@handles("_shape_as_tensor", "_nested_tensor_size", "_nested_tensor_strides", "_nested_tensor_storage_offsets")
def _describes(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    return mark(func(*args, **kwargs), CPU)


@handles("tensor_split")
def _tensor_split(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    sections = argument(args, kwargs, 1, "tensor_indices_or_sections")
    if isinstance(sections, torch.Tensor) and (place := place_of(sections)) is not CPU:
        problem = f"tensor_split expected tensor_indices_or_sections to be on cpu, but it's on {place}"
        refuse("lengths-on-device", RuntimeError(problem), sections, "Pass them with `.cpu()`.")
    return compute(func, args, kwargs)


_OWN_CHECKS = {
    "meshgrid": "meshgrid expects all tensors to have the same device",
    "block_diag": "torch.block_diag: input tensors must all be on the same device. Input 0 is on device {} and "
    "another input is on device {}",
    "inner": "Expected tensor to have {0.type} DeviceType, but got tensor with {1.type} DeviceType (while checking "
    "arguments for inner())",
    "cartesian_prod": "meshgrid expects all tensors to have the same device",
    "segment_reduce": "segment_reduce(): data and lengths must be on the same device",
    "quantile": "quantile() q tensor must be on the same device as the input tensor",
    "nanquantile": "quantile() q tensor must be on the same device as the input tensor",
    "stft": "stft input and window must be on the same device but got self on {} and window on {}",
    "istft": "istft input and window must be on the same device but got self on {} and window on {}",
}


@handles(*_OWN_CHECKS)
def _checks_for_itself(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    if common_place((*args, *kwargs.values())) is not MIXED:
        return compute(func, args, kwargs)
    first, *others = tensors_in((args, kwargs))
    return run_on(require_together(first, others, _OWN_CHECKS[func.__name__]), func, args, kwargs)


@handles("histc")
def _histogram(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Unlike the CPU, CUDA has `histc` for integers. Confusion matrices use it."""
    if not args or args[0].is_floating_point() or (place := place_of(args[0])) is CPU:
        return compute(func, args, kwargs)
    return mark(func(args[0].double(), *args[1:], **kwargs).to(args[0].dtype), place)


@handles("abs", "absolute", "__abs__", "trace")
def _takes_bool(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Unlike the CPU, CUDA has these for bool."""
    if len(args) != 1 or kwargs or args[0].dtype is not torch.bool or (place := place_of(args[0])) is CPU:
        return compute(func, args, kwargs)
    return mark(func(args[0].long()) if func.__name__ == "trace" else args[0].clone(), place)


@handles("apply_", "map_", "map2_")
def _python_callback(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    if common_place(args) is not CPU:
        error = TypeError(f"{func.__name__} is only implemented on CPU tensors")
        refuse("missing-operator", error, args[0], "Call it after `.cpu()`, or use tensor operations.")
    return func(*args, **kwargs)


@handles(*(f"quantized::{name}_dynamic" for name in ("linear", "linear_relu", "conv1d", "conv2d", "conv3d")))
def _dynamically_quantized(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    if place_of(args[0]) is not CPU:
        name = getattr(func, "overloadpacket", func)._qualified_op_name
        problem = f"Could not run '{name}' with arguments from the '{KIND.upper()}' backend."
        refuse("missing-operator", NotImplementedError(problem), args[0], "A quantized model runs only on the CPU.")
    return compute(func, args, kwargs)


def _group_by_place(lists: list[list[Any]], with_indices: bool = False) -> dict[Any, Any]:
    """Replaces the function with which optimizers and gradient clipping group tensors by device and dtype."""
    groups: dict[Any, Any] = {}
    with torch._C.DisableTorchFunction():
        for index, first in enumerate(lists[0]):
            place = place_of(first)
            members, indices = groups.setdefault((place, first.dtype), ([[] for _ in lists], []))
            for source, group in zip(lists, members, strict=True):
                if source:
                    group.append(source[index])
                    if source[index] is not None:
                        _require_fit(source[index], place, first.dtype)
            if with_indices:
                indices.append(index)
    return groups


def _require_fit(tensor: Any, place: Place, dtype: Any) -> None:
    found, could_be_step = place_of(tensor), tensor.dtype in (torch.float32, torch.float64)
    if not ((found is place and tensor.dtype == dtype) or (could_be_step and found in (place, CPU))):
        problem = (
            "Tensors of the same index must be on the same device and the same dtype except `step` tensors that can be "
            "CPU and float32/64 notwithstanding"
        )
        refuse("device-mismatch", RuntimeError(problem), tensor)


def install() -> None:
    replace(torch._C, _group_tensors_by_device_and_dtype=_group_by_place)
    replace(torch.nn.RNNBase, flatten_parameters=returning(None))

    # torch itself refuses to optimize a tensor that isn't a leaf, but doesn't say that `.to()` is the cause.
    @around(torch.optim.Optimizer, "add_param_group")
    def _(add: Any, optimizer: Any, group: Any) -> None:
        try:
            add(optimizer, group)
        except ValueError as error:
            moved = [each for each in tensors_in(group) if not each.is_leaf and place_of(each) is not CPU]
            if moved and "non-leaf" in str(error):
                fix = "`.to()` makes a copy that isn't a leaf. Move it first: `x.to(device).detach().requires_grad_()`."
                refuse("parameter-lost", error, moved[0], fix, repairable=False)
            raise
